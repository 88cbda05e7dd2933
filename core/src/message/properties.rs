//! A message's properties, kept as the one string in which they travel.
//!
//! The byte 0x01 separates a name from its value, and 0x02 separates the pairs. There is no escaping.

use alloc::borrow::Cow;
use alloc::string::String;
use core::ops::Range;
use core::{fmt, iter, mem, str};

use crate::wire::{EncodeError, length_while, text};

/// The most bytes that a message's properties may take, separators included.
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;

const NAME_END: u8 = 0x01;
const PAIR_END: u8 = 0x02;

/// A view of encoded properties.
///
/// It reads as Java does: a pair with an empty name or value does not count, and of two with one name the last does.
///
/// The properties of a message are always UTF-8. Those of a raw [`Record`](super::Record) may not be, because Apache
/// stores a batch's entries as they came. A view cannot lend such a pair as text and passes over it, so read a
/// record's properties through [`to_text`](Self::to_text) or a [`PropertiesBuf`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Views `encoded`, which may or may not end in a separator.
    pub fn new(encoded: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(encoded.as_ref())
    }

    /// The value of `name`.
    pub fn get(self, name: &str) -> Option<&'a str> {
        let value_of = |pair: &'a [u8]| match pair.strip_prefix(name.as_bytes())? {
            [NAME_END, value @ ..] if !value.is_empty() => str::from_utf8(value).ok(),
            _ => None,
        };
        self.pairs().filter_map(|pair| value_of(&self.0[pair])).last()
    }

    /// Each name with its value, in the order written. A name may come more than once.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        // One check of the whole costs about as much as that of one pair.
        let whole = str::from_utf8(self.0).ok();
        let text = move |pair: Range<usize>| {
            whole.map_or_else(|| str::from_utf8(&self.0[pair.clone()]).ok(), |whole| whole.get(pair.clone()))
        };
        self.pairs().filter_map(move |pair| split_pair(text(pair)?))
    }

    /// The encoded form.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The encoded form as Java reads it, with U+FFFD for whatever is not UTF-8. Valid text is not copied.
    ///
    /// ```
    /// use ogive_core::message::Properties;
    ///
    /// let text = Properties::new(b"KEYS\x01order-\xB6\xA9").to_text();
    /// assert_eq!(Properties::new(&*text).get("KEYS"), Some("order-\u{FFFD}\u{FFFD}"));
    /// ```
    pub fn to_text(self) -> Cow<'a, str> {
        text(self.0)
    }

    /// Like [`iter`](Self::iter), with the bytes of every pair, UTF-8 or not.
    #[inline]
    pub(crate) fn iter_bytes(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.pairs().filter_map(move |pair| {
            let pair = &self.0[pair];
            let name_end = name_end(pair)?;
            Some((&pair[..name_end], &pair[name_end + 1..]))
        })
    }

    pub(crate) fn check_length(self) -> Result<(), EncodeError> {
        EncodeError::check_length("the string of properties", self.0.len(), MAX_PROPERTIES_BYTES)
    }

    #[inline]
    fn pairs(self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        iter::from_fn(move || {
            let rest = self.0.get(start..)?;
            let end = start + pair_length(rest);
            Some(mem::replace(&mut start, end + 1)..end)
        })
    }
}

/// Like [`Properties::iter`], for text that needs no check.
#[inline]
pub(crate) fn text_properties(encoded: &str) -> impl Iterator<Item = (&str, &str)> {
    Properties::new(encoded).pairs().filter_map(|pair| split_pair(&encoded[pair]))
}

/// How many bytes come before the first [`PAIR_END`]. Pairs are so short that `memchr` spends most of its time setting up.
#[inline]
fn pair_length(encoded: &[u8]) -> usize {
    length_while(encoded, |byte| byte != PAIR_END)
}

#[inline]
fn split_pair(pair: &str) -> Option<(&str, &str)> {
    let name_end = name_end(pair.as_bytes())?;
    Some((&pair[..name_end], &pair[name_end + 1..]))
}

/// Where a pair's name ends, if it has both a name and a value.
#[inline]
fn name_end(pair: &[u8]) -> Option<usize> {
    pair.iter().position(|&byte| byte == NAME_END).filter(|&end| end > 0 && end + 1 < pair.len())
}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(Properties::new(&*self.to_text()).iter()).finish()
    }
}

/// Encoded properties that can be changed.
///
/// [`try_set`](Self::try_set) checks its input. For the other methods, names and values must be
/// [`encodable`](Self::encodable).
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PropertiesBuf(String);

impl PropertiesBuf {
    /// No properties, with room for `bytes` of them as they are encoded.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// Whether `text` can be a name or a value: it holds no separator, and no NUL, which is how a lost write reads.
    pub fn encodable(text: &str) -> bool {
        text.bytes().min().is_none_or(|lowest| lowest > PAIR_END)
    }

    /// Sets `name`, in place of any value that it had.
    pub fn set(&mut self, name: &str, value: &str) {
        self.remove(name);
        self.push(name, value);
    }

    /// Like [`set`](Self::set), but only if the value can be read back.
    ///
    /// # Errors
    ///
    /// If the name or the value is empty or not [`encodable`](Self::encodable), or the properties would take more than
    /// [`MAX_PROPERTIES_BYTES`]. Nothing has changed then.
    pub fn try_set(&mut self, name: &str, value: &str) -> Result<(), EncodeError> {
        if name.is_empty() || value.is_empty() {
            return Err(EncodeError::value(name, "a property with an empty name or value reads as an absent one"));
        }
        if !Self::encodable(name) || !Self::encodable(value) {
            return Err(EncodeError::value(name, "a property cannot hold the byte 0x00, 0x01 or 0x02"));
        }
        let mut changed = self.clone();
        changed.set(name, value);
        changed.view().check_length()?;
        *self = changed;
        Ok(())
    }

    /// Appends a pair without looking for an older one, which it then hides.
    #[inline(always)]
    pub fn push(&mut self, name: &str, value: &str) {
        self.0.reserve(name.len() + value.len() + 2);
        if !self.0.is_empty() {
            self.0.push(PAIR_END.into());
        }
        self.0.push_str(name);
        self.0.push(NAME_END.into());
        self.0.push_str(value);
    }

    /// Removes `name`.
    pub fn remove(&mut self, name: &str) {
        if !self.0.is_empty() && self.view().get(name).is_some() {
            *self = self.view().iter().filter(|&(other, _)| other != name).collect();
        }
    }

    /// Removes every pair, and keeps the memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Appends a separator after the last pair, unless that would pass the limit. No pair may follow.
    pub(crate) fn end_with_separator(&mut self) {
        if self.0.len() < MAX_PROPERTIES_BYTES {
            self.0.push(PAIR_END.into());
        }
    }

    /// Becomes a copy of `source` in the memory that it has.
    pub(crate) fn copy_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        text_properties(&self.0)
    }

    /// The properties, for reading.
    pub fn view(&self) -> Properties<'_> {
        Properties::new(&self.0)
    }

    /// The encoded form, with no separator at its end.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<'a> Extend<(&'a str, &'a str)> for PropertiesBuf {
    fn extend<I: IntoIterator<Item = (&'a str, &'a str)>>(&mut self, pairs: I) {
        for (name, value) in pairs {
            self.push(name, value);
        }
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for PropertiesBuf {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut properties = Self::default();
        properties.extend(pairs);
        properties
    }
}

impl From<Properties<'_>> for PropertiesBuf {
    fn from(properties: Properties<'_>) -> Self {
        Properties::new(&*properties.to_text()).iter().collect()
    }
}

impl fmt::Debug for PropertiesBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn odd_pairs_are_read_as_java_reads_them() {
        let properties = Properties::new("a\x011\x02\x02b\x01\x02\x01c\x02d\x02e\x01x\x01y\x02a\x012\x02a\x01\x02");
        assert_eq!(properties.iter().collect::<Vec<_>>(), [("a", "1"), ("e", "x\x01y"), ("a", "2")]);
        assert_eq!([properties.get("a"), properties.get("b"), properties.get("d")], [Some("2"), None, None]);
    }

    proptest! {
        #[test]
        fn edits_agree_with_a_map(edits in prop::collection::vec(("[ab城]{1,2}", prop::option::of("[^\0-\x02]{1,4}")), 0..12)) {
            let mut properties = PropertiesBuf::default();
            let mut model = BTreeMap::new();
            for (name, value) in &edits {
                match value {
                    Some(value) => (properties.set(name, value), model.insert(name.as_str(), value.as_str())),
                    None => (properties.remove(name), model.remove(name.as_str())),
                };
                prop_assert_eq!(properties.view().get(name), value.as_deref());
            }
            prop_assert_eq!(properties.view().iter().count(), model.len());
            prop_assert_eq!(properties.view().iter().collect::<BTreeMap<_, _>>(), model);
        }
    }
}
