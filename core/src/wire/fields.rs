//! A header's `extFields`: text keys with text values.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, str};

use bytes::{BufMut, Bytes, BytesMut};
use nom::IResult;

use super::{EncodeError, Encoding, MAX_KEY_BYTES, json};

pub(super) const EMPTY_VALUE: &str = "an empty value reads as an absent one";

/// The named fields of one header, in the order in which they came.
///
/// Whatever the frame's encoding, they are held as the entries of a binary header, in one piece. Reading them builds
/// no map and no strings.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields(pub(super) Bytes);

impl Fields {
    /// Collects what `source` writes, and leaves out empty values.
    ///
    /// A key of more than [`MAX_KEY_BYTES`] is cut short, but stays over that limit. So it is an error when its frame is
    /// encoded, and no other key is sent in its place.
    pub fn new(source: &dyn WriteFields) -> Self {
        let mut entries = BytesMut::new();
        source.write_fields(&mut FieldWriter::new(Encoding::Binary, &mut entries));
        Self(entries.freeze())
    }

    /// Collects what `source` writes, if every value can be read back.
    ///
    /// ```
    /// use ogive_core::wire::Fields;
    /// use ogive_core::wire::commands::RouteRequest;
    ///
    /// let header = RouteRequest::default().topic("orders");
    /// assert_eq!(Fields::try_new(&header)?.parse(), Ok(header));
    ///
    /// let error = Fields::try_new(&header.topic("")).unwrap_err();
    /// assert_eq!(error.to_string(), r#"cannot encode "topic": an empty value reads as an absent one"#);
    /// # Ok::<(), ogive_core::wire::EncodeError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a key or a value is outside the [domain](super#what-survives-encoding).
    pub fn try_new(source: &dyn WriteFields) -> Result<Self, EncodeError> {
        let mut entries = BytesMut::new();
        let mut writer = FieldWriter::new(Encoding::Binary, &mut entries);
        writer.checks_values = true;
        source.write_fields(&mut writer);
        writer.finish()?;
        Ok(Self(entries.freeze()))
    }

    /// Reads the fields as a typed header that borrows from them: one of [`commands`](super::commands), or one that
    /// [`header!`](crate::header) declares. Unknown keys are ignored.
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
            let (after, key_and_value) = entry(rest).ok()?;
            rest = after;
            Some(key_and_value)
        })
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.entries().map(|(key, value)| (text(key), text(value)))).finish()
    }
}

/// Reads one key with its value, each after its length. This runs for every field of every frame, so it
/// does without combinators.
#[inline(always)]
pub(super) fn entry(input: &[u8]) -> IResult<&[u8], (&[u8], &[u8]), ()> {
    let split = || {
        let (length, rest) = input.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let (length, rest) = rest.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some((rest, (key, value)))
    };
    split().ok_or(nom::Err::Error(()))
}

/// A typed header that can be read from [`Fields`]. [`header!`](crate::header) implements it.
pub trait ReadFields<'a>: Sized {
    /// Reads it. An empty value counts as absent, as it does in Java's binary header.
    fn read_fields(fields: &'a Fields) -> Result<Self, FieldError>;
}

/// Anything that can be written as a header's fields: a typed header, pairs of text in an array, slice, `Vec` or map,
/// [`Fields`], `()`, or a tuple of two of these.
///
/// ```
/// use std::collections::BTreeMap;
/// use ogive_core::wire::Fields;
///
/// let map = BTreeMap::from([("topic".to_string(), "orders".to_string())]);
/// let slice: &[(&str, &str)] = &[("topic", "orders")];
/// assert_eq!(Fields::new(&map), Fields::new(&slice));
/// ```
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
        self.as_slice().write_fields(writer);
    }
}

impl<K: AsRef<str>, V: AsRef<str>> WriteFields for [(K, V)] {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.iter().for_each(|(key, value)| writer.text(key.as_ref(), value.as_ref()));
    }
}

impl<K: AsRef<str>, V: AsRef<str>> WriteFields for Vec<(K, V)> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.as_slice().write_fields(writer);
    }
}

impl<K: AsRef<str>, V: AsRef<str>> WriteFields for BTreeMap<K, V> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.iter().for_each(|(key, value)| writer.text(key.as_ref(), value.as_ref()));
    }
}

#[cfg(feature = "std")]
impl<K: AsRef<str>, V: AsRef<str>, S> WriteFields for std::collections::HashMap<K, V, S> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.iter().for_each(|(key, value)| writer.text(key.as_ref(), value.as_ref()));
    }
}

impl WriteFields for Fields {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        for (key, value) in self.entries() {
            writer.entry(key, value);
        }
    }
}

/// Writes a typed header under its one-letter keys, where it has them, as request 310 does.
#[derive(Clone, Copy, Debug)]
pub struct ShortKeys<H>(pub H);

impl<H: WriteFields> WriteFields for ShortKeys<H> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        writer.short_keys = true;
        self.0.write_fields(writer);
        writer.short_keys = false;
    }
}

/// The key of a typed header's field. It is checked once, so that writing it needs no check and no escapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldKey {
    long: &'static str,
    short: Option<&'static str>,
}

impl FieldKey {
    /// A key that has no short form.
    ///
    /// # Panics
    ///
    /// Unless `key` is 1 to 255 visible ASCII characters other than `"` and `\`. In [`header!`](crate::header), that is
    /// an error at compile time.
    pub const fn new(key: &'static str) -> Self {
        Self { long: checked_key(key), short: None }
    }

    /// Adds the key that [`ShortKeys`] writes in its place.
    ///
    /// # Panics
    ///
    /// As [`new`](Self::new) does.
    #[must_use]
    pub const fn with_short(self, key: &'static str) -> Self {
        Self { short: Some(checked_key(key)), ..self }
    }
}

const fn checked_key(key: &'static str) -> &'static str {
    assert!(matches!(key.len(), 1..=255), "a declared key has 1 to 255 characters");
    let mut unchecked = key.as_bytes();
    while let [byte, rest @ ..] = unchecked {
        let is_plain = byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
        assert!(is_plain, "a declared key is visible ASCII, with no quote or backslash");
        unchecked = rest;
    }
    key
}

/// Writes fields straight into a frame, in either encoding.
#[derive(Debug)]
pub struct FieldWriter<'a> {
    out: &'a mut BytesMut,
    encoding: Encoding,
    short_keys: bool,
    /// Whether a value that cannot be read back is an error. A key that is too long always is.
    checks_values: bool,
    first_error: Option<EncodeError>,
}

impl<'a> FieldWriter<'a> {
    /// Writes one field. An empty value is left out: Java reads it from a binary header as null, and would then sign
    /// the word `null`. A key of more than [`MAX_KEY_BYTES`] makes the encoding of the frame fail.
    #[inline]
    pub fn text(&mut self, key: &str, value: &str) {
        if value.is_empty() {
            self.note_unreadable(key, EMPTY_VALUE);
        } else {
            self.entry(key.as_bytes(), value.as_bytes());
        }
    }

    pub(super) fn new(encoding: Encoding, out: &'a mut BytesMut) -> Self {
        Self { out, encoding, short_keys: false, checks_values: false, first_error: None }
    }

    /// Appends all of `fields` to `out`.
    #[inline]
    pub(super) fn write_all(
        encoding: Encoding,
        fields: &dyn WriteFields,
        out: &'a mut BytesMut,
    ) -> Result<(), EncodeError> {
        let mut writer = Self::new(encoding, out);
        fields.write_fields(&mut writer);
        writer.finish()
    }

    pub(super) fn finish(self) -> Result<(), EncodeError> {
        self.first_error.map_or(Ok(()), Err)
    }

    /// Begins a field of a typed header. Each arm writes a constant, which needs no call once this is inlined.
    #[inline(always)]
    pub(super) fn declared_key(&mut self, key: FieldKey) -> ValueWriter<'_> {
        let unescaped = |key: &[u8], out: &mut BytesMut| out.extend_from_slice(key);
        match key.short {
            Some(short) if self.short_keys => self.key(short.as_bytes(), unescaped),
            _ => self.key(key.long.as_bytes(), unescaped),
        }
    }

    /// Writes whole fields, which `encoded` gives in this writer's encoding.
    #[inline]
    pub(super) fn copy_encoded<'f>(&mut self, encoded: impl FnOnce(Encoding) -> &'f [u8]) {
        self.out.extend_from_slice(encoded(self.encoding));
    }

    /// Notes that the value of a typed header's field will not be read back.
    pub(super) fn note_unreadable_field(&mut self, key: FieldKey, reason: &'static str) {
        self.note_unreadable(key.long, reason);
    }

    /// Writes a key and a value that are UTF-8.
    pub(super) fn entry(&mut self, mut key: &[u8], value: &[u8]) {
        if key.len() > MAX_KEY_BYTES {
            key = self.refuse_key(key);
        }
        self.key(key, json::escape).text(value);
    }

    /// Notes a key that is too long, and gives a start of it that is still too long, but fits a length field.
    #[cold]
    fn refuse_key<'k>(&mut self, key: &'k [u8]) -> &'k [u8] {
        self.first_error.get_or_insert(EncodeError::TooLong { part: "a header key", limit_bytes: MAX_KEY_BYTES });
        let start = &key[..key.len().min(u16::MAX.into())];
        start.utf8_chunks().next().map_or(start, |chunk| chunk.valid().as_bytes())
    }

    fn note_unreadable(&mut self, key: &str, reason: &'static str) {
        if self.checks_values {
            self.first_error.get_or_insert_with(|| EncodeError::value(key, reason));
        }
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
