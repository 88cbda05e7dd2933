//! A header's `extFields`: text keys with text values.

use alloc::string::String;
use core::{fmt, str};

use bytes::{BufMut, Bytes, BytesMut};

use super::{Encoding, Permissions, SysFlag, TransactionState, binary, json};

/// The named fields of one header, in the order in which they came.
///
/// Whatever the frame's encoding, they are held as the entries of a binary header, in one piece. Reading them builds
/// no map and no strings.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields(pub(super) Bytes);

impl Fields {
    /// Collects what `source` writes.
    pub fn new(source: &dyn WriteFields) -> Self {
        let mut entries = BytesMut::new();
        source.write_fields(&mut FieldWriter::new(Encoding::Binary, &mut entries));
        Self(entries.freeze())
    }

    /// Reads the fields as a typed header that borrows from them. Unknown keys are ignored.
    pub fn parse<'a, H: ReadFields<'a>>(&'a self) -> Result<H, FieldError> {
        H::read_fields(self)
    }

    /// The value of `key`. Of several, the last counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.entries().filter(|(candidate, _)| *candidate == key.as_bytes()).last()?;
        str::from_utf8(value).ok()
    }

    /// Every key with its value, as sent. Peers write UTF-8, but nothing makes them.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[..];
        core::iter::from_fn(move || {
            let entry;
            (rest, entry) = binary::entry(rest).ok()?;
            Some(entry)
        })
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.entries().map(|(key, value)| (text(key), text(value)))).finish()
    }
}

/// A typed header that can be read from [`Fields`].
pub trait ReadFields<'a>: Sized {
    /// Reads it. An empty value counts as absent, as it does in Java's binary header.
    fn read_fields(fields: &'a Fields) -> Result<Self, FieldError>;
}

/// Anything that can be written as a header's fields: a typed header, a list of pairs, `()`, or two of these.
pub trait WriteFields {
    /// Writes each field.
    fn write_fields(&self, writer: &mut FieldWriter<'_>);
}

impl WriteFields for () {
    fn write_fields(&self, _: &mut FieldWriter<'_>) {}
}

impl<A: WriteFields, B: WriteFields> WriteFields for (A, B) {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.0.write_fields(writer);
        self.1.write_fields(writer);
    }
}

impl<T: WriteFields + ?Sized> WriteFields for &T {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        (**self).write_fields(writer);
    }
}

impl<const N: usize> WriteFields for [(&str, &str); N] {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        for (key, value) in self {
            writer.text(key, value);
        }
    }
}

impl WriteFields for Fields {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        for (key, value) in self.entries() {
            writer.entry(key, value);
        }
    }
}

/// Writes a header under its one-letter keys, where it has them.
#[derive(Clone, Copy, Debug)]
pub struct ShortKeys<H>(pub H);

impl<H: WriteFields> WriteFields for ShortKeys<H> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        writer.short_keys = true;
        self.0.write_fields(writer);
        writer.short_keys = false;
    }
}

/// Writes fields straight into a frame, in either encoding.
#[derive(Debug)]
pub struct FieldWriter<'a> {
    out: &'a mut BytesMut,
    encoding: Encoding,
    short_keys: bool,
}

impl<'a> FieldWriter<'a> {
    pub(super) fn new(encoding: Encoding, out: &'a mut BytesMut) -> Self {
        Self { out, encoding, short_keys: false }
    }

    /// Writes one field. An empty value is left out: Java reads it from a binary header as null, and would then sign
    /// the word `null`. A key is at most 32,767 bytes.
    #[inline]
    pub fn text(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            self.entry(key.as_bytes(), value.as_bytes());
        }
    }

    pub(crate) fn key(&self, long: &'static str, short: &'static str) -> &'static str {
        if self.short_keys { short } else { long }
    }

    fn entry(&mut self, key: &[u8], value: &[u8]) {
        match self.encoding {
            Encoding::Json => json::header::write_field(key, value, self.out),
            Encoding::Binary => {
                self.out.put_u16(key.len() as u16);
                self.out.extend_from_slice(key);
                self.out.put_u32(value.len() as u32);
                self.out.extend_from_slice(value);
            }
        }
    }
}

/// A type that a header field can have.
pub trait FieldValue<'a>: Sized {
    /// What a value must look like, for errors.
    const EXPECTED: &'static str;

    /// Reads a value that is not empty.
    fn parse(value: &'a [u8]) -> Option<Self>;

    /// Writes the value under `key`.
    fn write(&self, key: &str, writer: &mut FieldWriter<'_>);

    /// Reads the field `key`, whose `value` is empty if it was absent.
    #[inline]
    fn read(key: &'static str, value: &'a [u8]) -> Result<Self, FieldError> {
        if value.is_empty() {
            return Err(FieldError::Missing { key });
        }
        Self::parse(value).ok_or(FieldError::Invalid { key, expected: Self::EXPECTED })
    }
}

impl<'a, T: FieldValue<'a>> FieldValue<'a> for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn parse(value: &'a [u8]) -> Option<Self> {
        T::parse(value).map(Some)
    }

    fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
        if let Some(value) = self {
            value.write(key, writer);
        }
    }

    fn read(key: &'static str, value: &'a [u8]) -> Result<Self, FieldError> {
        if value.is_empty() { Ok(None) } else { T::read(key, value).map(Some) }
    }
}

impl<'a> FieldValue<'a> for &'a str {
    const EXPECTED: &'static str = "UTF-8 text";

    fn parse(value: &'a [u8]) -> Option<Self> {
        str::from_utf8(value).ok()
    }

    fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
        writer.text(key, self);
    }
}

impl FieldValue<'_> for bool {
    const EXPECTED: &'static str = "true or false";

    /// The C++ client writes `0` and `1`.
    fn parse(value: &[u8]) -> Option<Self> {
        let is = |word: &[u8], digit: &[u8]| value == digit || value.eq_ignore_ascii_case(word);
        if is(b"false", b"0") { Some(false) } else { is(b"true", b"1").then_some(true) }
    }

    fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
        writer.text(key, if *self { "true" } else { "false" });
    }
}

macro_rules! integer_fields {
    ($($integer:ty => $expected:literal,)*) => {$(
        impl FieldValue<'_> for $integer {
            const EXPECTED: &'static str = $expected;

            fn parse(value: &[u8]) -> Option<Self> {
                let (rest, number) = nom::character::complete::i64::<_, ()>(value).ok()?;
                Self::try_from(number).ok().filter(|_| rest.is_empty())
            }

            fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
                writer.text(key, itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

integer_fields! {
    i32 => "a 32-bit integer",
    i64 => "a 64-bit integer",
    u32 => "a 32-bit integer that is not negative",
    u64 => "a 64-bit integer that is not negative",
}

macro_rules! bit_fields {
    ($($bits:ty),*) => {$(
        impl FieldValue<'_> for $bits {
            const EXPECTED: &'static str = i32::EXPECTED;

            fn parse(value: &[u8]) -> Option<Self> {
                i32::parse(value).map(Self)
            }

            fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
                self.0.write(key, writer);
            }
        }
    )*};
}

bit_fields!(Permissions, SysFlag);

impl FieldValue<'_> for TransactionState {
    const EXPECTED: &'static str = "0, 8 or 12";

    fn parse(value: &[u8]) -> Option<Self> {
        let number = i32::parse(value)?;
        [Self::None, Self::Commit, Self::Rollback].into_iter().find(|&state| state as i32 == number)
    }

    fn write(&self, key: &str, writer: &mut FieldWriter<'_>) {
        (*self as i32).write(key, writer);
    }
}

/// Why [`Fields`] are not the header that their code calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldError {
    /// A required field is absent or empty.
    #[error("the header field `{key}` is missing")]
    Missing {
        /// The field's long key.
        key: &'static str,
    },
    /// A value is not of its field's type.
    #[error("the header field `{key}` must be {expected}")]
    Invalid {
        /// The field's long key.
        key: &'static str,
        /// What the value must look like.
        expected: &'static str,
    },
}
