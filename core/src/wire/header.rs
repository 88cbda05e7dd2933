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
                $(let mut $field: &[u8] = &[];)+
                for (key, value) in fields.entries() {
                    $(
                        if key == $key.as_bytes() $(|| key == $short.as_bytes())? {
                            $field = value;
                            continue;
                        }
                    )+
                }
                Ok(Self { $($field: $crate::wire::FieldValue::read($key, $field)?,)+ })
            }
        }

        impl $(<$lifetime>)? $crate::wire::WriteFields for $name $(<$lifetime>)? {
            fn write_fields(&self, writer: &mut $crate::wire::FieldWriter<'_>) {
                $(
                    let key = $key;
                    $(let key = writer.key(key, $short);)?
                    $crate::wire::FieldValue::write(&self.$field, key, writer);
                )+
            }
        }
    )+};
}
pub(crate) use header;
