//! Declares a command's fields once, and derives its reader and its writer for both encodings.

/// Declares typed headers. Those of [`commands`](crate::wire::commands) are declared with it too.
///
/// Each line is `name: Type = "key",` or `name: Type = "longKey" | "letter",`. The type is any
/// [`FieldValue`](crate::wire::FieldValue): text is `&'a str`, and an `Option` makes a field optional. A reader takes
/// either key; a writer uses the letter only inside [`ShortKeys`](crate::wire::ShortKeys). No two fields may
/// share a key or a letter. That is not checked, and such a header does not read back as it was written.
///
/// The struct has public fields, a setter named after each, and `Default`. It is `#[non_exhaustive]`, so that it can
/// gain a field without breaking another crate. It implements [`ReadFields`](crate::wire::ReadFields) and
/// [`WriteFields`](crate::wire::WriteFields), and neither allocates.
///
/// ```
/// use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
///
/// ogive_core::header! {
///     /// Asks a broker's plug-in for a tenant's quota.
///     pub struct QuotaRequest<'a> {
///         tenant: &'a str = "tenant",
///         /// Absent for today's.
///         day: Option<u32> = "day",
///     }
/// }
///
/// let header = QuotaRequest::default().tenant("shop").day(Some(7));
/// let frame = Frame::new(Head::request(Encoding::Json, RequestCode(9001), 1), &header);
/// assert_eq!(frame.fields.get("day"), Some("7"));
/// assert_eq!(frame.fields.parse(), Ok(header));
/// ```
///
/// A key is visible ASCII with no quote or backslash:
///
/// ```compile_fail,E0080
/// ogive_core::header! {
///     struct Quoted {
///         count: u32 = "\"count\"",
///     }
/// }
/// ogive_core::wire::Fields::new(&Quoted::default());
/// ```
#[macro_export]
macro_rules! header {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $key:literal $(| $short:literal)?),+ $(,)?
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        $visibility struct $name $(<$lifetime>)? {
            $(
                #[doc = ::core::concat!("`", $key, "`", $(", or `", $short, "` for short",)? ".")]
                $(#[$field_meta])*
                pub $field: $type,
            )+
        }

        #[allow(dead_code, reason = "a private header need not use every setter")]
        #[allow(clippy::wrong_self_convention, reason = "a setter has its field's name")]
        impl $(<$lifetime>)? $name $(<$lifetime>)? {
            $(
                #[doc = ::core::concat!("Sets `", $key, "`.")]
                #[must_use]
                $visibility const fn $field(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self
                }
            )+
        }

        impl<'fields $(: $lifetime, $lifetime)?> $crate::wire::ReadFields<'fields> for $name $(<$lifetime>)? {
            fn read_fields(
                fields: &'fields $crate::wire::Fields,
            ) -> ::core::result::Result<Self, $crate::wire::FieldError> {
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
                ::core::result::Result::Ok(Self { $($field: $crate::wire::FieldValue::read($key, $field)?,)+ })
            }
        }

        impl $(<$lifetime>)? $crate::wire::WriteFields for $name $(<$lifetime>)? {
            fn write_fields(&self, writer: &mut $crate::wire::FieldWriter<'_>) {
                $(
                    let key = const { $crate::wire::FieldKey::new($key) $(.with_short($short))? };
                    $crate::wire::FieldValue::write(&self.$field, key, writer);
                )+
            }
        }
    )+};
}
