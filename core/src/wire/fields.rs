//! A header's `extFields`: text keys with text values.

use alloc::string::String;
use core::{fmt, str};

use bytes::{BufMut, Bytes, BytesMut};

use super::{Encoding, binary, json};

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
    #[doc(hidden)]
    pub fn parse<'a, H: ReadFields<'a>>(&'a self) -> Result<H, FieldError> {
        H::read_fields(self)
    }

    /// The value of `key`. Of several, the last counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.entries().filter(|(candidate, _)| *candidate == key.as_bytes()).last()?;
        str::from_utf8(value).ok()
    }

    /// Every key with its value, in the order sent. Both are UTF-8, with U+FFFD for any bytes that were not.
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

/// Anything that can be written as a header's fields: an array of pairs, [`Fields`], `()`, or two of these.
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
    pub(crate) short_keys: bool,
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

    /// Begins a field whose key needs no escapes.
    #[inline(always)]
    pub(super) fn declared_key(&mut self, key: &str) -> ValueWriter<'_> {
        self.key(key.as_bytes(), |key, out| out.extend_from_slice(key))
    }

    pub(super) fn entry(&mut self, key: &[u8], value: &[u8]) {
        self.key(key, json::escape).text(value);
    }

    #[inline(always)]
    fn key(&mut self, key: &[u8], put_in_json: impl FnOnce(&[u8], &mut BytesMut)) -> ValueWriter<'_> {
        match self.encoding {
            Encoding::Json => {
                self.out.put_u8(b'"');
                put_in_json(key, self.out);
                self.out.extend_from_slice(b"\":\"");
            }
            Encoding::Binary => {
                self.out.put_u16(key.len() as u16);
                self.out.extend_from_slice(key);
            }
        }
        ValueWriter { out: self.out, encoding: self.encoding }
    }
}

/// Ends a field whose key is written. In JSON, a comma follows each.
#[must_use]
pub(super) struct ValueWriter<'a> {
    out: &'a mut BytesMut,
    encoding: Encoding,
}

impl ValueWriter<'_> {
    pub(super) fn text(self, value: &[u8]) {
        self.value(value, json::escape);
    }

    pub(super) fn number(self, number: impl itoa::Integer + TryInto<u8>) {
        let put = |digits: &[u8], out: &mut BytesMut| out.extend_from_slice(digits);
        match number.try_into() {
            // Most are one digit, and a known length saves a call.
            Ok(digit @ ..10) => self.value(&[b'0' + digit], put),
            _ => self.value(itoa::Buffer::new().format(number).as_bytes(), put),
        }
    }

    #[inline(always)]
    fn value(self, value: &[u8], put_in_json: impl FnOnce(&[u8], &mut BytesMut)) {
        match self.encoding {
            Encoding::Json => {
                put_in_json(value, self.out);
                self.out.extend_from_slice(b"\",");
            }
            Encoding::Binary => {
                self.out.put_u32(value.len() as u32);
                self.out.extend_from_slice(value);
            }
        }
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
