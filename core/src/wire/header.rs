//! Declares a command's fields once, and derives its reader and its writer for both encodings.

/// Declares a typed header.
///
/// Each line is `name: Type = "key",` or `name: Type = "longKey" | "letter",`. Text is `&'a str`, and an `Option`
/// makes a field optional. A reader takes either key; a writer uses the letter only inside `ShortKeys`.
macro_rules! header {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $key:literal $(| $short:literal)?,)+
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $visibility struct $name $(<$lifetime>)? {
            $(
                #[doc = concat!("`", $key, "`." )]
                $(#[$field_meta])*
                pub $field: $type,
            )+
        }

        impl<'a> $crate::wire::ReadFields<'a> for $name $(<$lifetime>)? {
            fn read_fields(fields: &'a $crate::wire::Fields) -> Result<Self, $crate::wire::FieldError> {
                // Constants can be patterns, and those compile to a tree of tests in place of a comparison per key.
                $(mod $field {
                    pub(super) const LONG: &[u8] = $key.as_bytes();
                    pub(super) const SHORT: &[u8] = [$($short,)? $key][0].as_bytes();
                })+
                $(let mut $field: &[u8] = &[];)+
                for (key, value) in fields.entries() {
                    #[allow(unreachable_patterns, reason = "without a letter, both are the long key")]
                    match key {
                        $($field::LONG | $field::SHORT => $field = value,)+
                        _ => {}
                    }
                }
                Ok(Self { $($field: $crate::wire::FieldValue::read($key, $field)?,)+ })
            }
        }

        impl $(<$lifetime>)? $crate::wire::WriteFields for $name $(<$lifetime>)? {
            fn write_fields(&self, writer: &mut $crate::wire::FieldWriter<'_>) {
                $(
                    $(if writer.short_keys {
                        $crate::wire::FieldValue::write(&self.$field, $short, writer);
                    } else)? {
                        $crate::wire::FieldValue::write(&self.$field, $key, writer);
                    }
                )+
            }
        }
    )+};
}
pub(crate) use header;
