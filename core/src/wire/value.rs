//! The types that a header's field can have.

use core::str;

use super::fields::EMPTY_VALUE;
use super::{FieldError, FieldKey, FieldWriter, Permissions, SysFlag, TransactionState};

/// A type that a typed header's field can have: `&str`, `bool`, a 32- or 64-bit integer, one of the protocol's flags,
/// or an `Option` of these.
///
/// A type of your own is read and written as one of those:
///
/// ```
/// use ogive_core::wire::{FieldKey, FieldValue, FieldWriter};
///
/// #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
/// struct Percent(u32);
///
/// impl FieldValue<'_> for Percent {
///     const EXPECTED: &'static str = "a number from 0 to 100";
///
///     fn parse(value: &[u8]) -> Option<Self> {
///         u32::parse(value).filter(|&number| number <= 100).map(Self)
///     }
///
///     fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
///         self.0.write(key, writer);
///     }
/// }
/// ```
pub trait FieldValue<'a>: Sized {
    /// What a value must look like, for errors.
    const EXPECTED: &'static str;

    /// Reads a value that is not empty.
    fn parse(value: &'a [u8]) -> Option<Self>;

    /// Writes the value under `key`.
    fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>);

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

    #[inline(always)]
    fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
        if let Some(value) = self {
            value.write(key, writer);
        }
    }

    #[inline]
    fn read(key: &'static str, value: &'a [u8]) -> Result<Self, FieldError> {
        if value.is_empty() { Ok(None) } else { T::read(key, value).map(Some) }
    }
}

impl<'a> FieldValue<'a> for &'a str {
    const EXPECTED: &'static str = "UTF-8 text";

    fn parse(value: &'a [u8]) -> Option<Self> {
        str::from_utf8(value).ok()
    }

    #[inline(always)]
    fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
        if self.is_empty() {
            writer.note_unreadable_field(key, EMPTY_VALUE);
        } else {
            writer.declared_key(key).text(self.as_bytes());
        }
    }
}

impl FieldValue<'_> for bool {
    const EXPECTED: &'static str = "true or false";

    /// The C++ client writes `0` and `1`.
    fn parse(value: &[u8]) -> Option<Self> {
        let is = |word: &[u8], digit: &[u8]| value == digit || value.eq_ignore_ascii_case(word);
        if is(b"false", b"0") { Some(false) } else { is(b"true", b"1").then_some(true) }
    }

    #[inline(always)]
    fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
        writer.declared_key(key).text(if *self { b"true" } else { b"false" });
    }
}

macro_rules! integer_fields {
    ($($integer:ty => $expected:literal,)*) => {$(
        impl FieldValue<'_> for $integer {
            const EXPECTED: &'static str = $expected;

            #[inline]
            fn parse(value: &[u8]) -> Option<Self> {
                let (number, rest) = leading_integer(value)?;
                Self::try_from(number).ok().filter(|_| rest.is_empty())
            }

            #[inline(always)]
            fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
                if i128::from(*self) > i64::MAX.into() {
                    writer.note_unreadable_field(key, "a header's numbers are signed and have 64 bits");
                }
                writer.declared_key(key).number(*self);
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

/// Implements [`FieldValue`] for types that wrap the bits of an `i32`.
macro_rules! bit_fields {
    ($($bits:ty),*) => {$(
        impl FieldValue<'_> for $bits {
            const EXPECTED: &'static str = i32::EXPECTED;

            fn parse(value: &[u8]) -> Option<Self> {
                i32::parse(value).map(Self)
            }

            #[inline(always)]
            fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
                self.0.write(key, writer);
            }
        }
    )*};
}

pub(super) use bit_fields;

bit_fields!(Permissions, SysFlag);

impl FieldValue<'_> for TransactionState {
    const EXPECTED: &'static str = "0, 8 or 12";

    fn parse(value: &[u8]) -> Option<Self> {
        let number = i32::parse(value)?;
        [Self::None, Self::Commit, Self::Rollback].into_iter().find(|&state| state as i32 == number)
    }

    #[inline(always)]
    fn write(&self, key: FieldKey, writer: &mut FieldWriter<'_>) {
        if *self == Self::Prepared {
            writer.note_unreadable_field(key, "`Prepared` is no decision");
        }
        (*self as i32).write(key, writer);
    }
}

/// The decimal number that `text` starts with, and what follows it. Most are short and have no sign, and need none of
/// the checks that make nom's parser slow.
#[inline(always)]
pub(super) fn leading_integer(text: &[u8]) -> Option<(i64, &[u8])> {
    /// So many digits cannot overflow.
    const SAFE_DIGITS: usize = 18;

    let mut number = 0;
    let mut length = 0;
    while let Some(digit @ b'0'..=b'9') = text.get(length) {
        number = i64::wrapping_mul(number, 10).wrapping_add((digit - b'0').into());
        length += 1;
    }
    if (1..=SAFE_DIGITS).contains(&length) { Some((number, &text[length..])) } else { signed_or_long_integer(text) }
}

fn signed_or_long_integer(text: &[u8]) -> Option<(i64, &[u8])> {
    nom::character::complete::i64::<_, ()>(text).ok().map(|(rest, number)| (number, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn integers_are_read_as_the_standard_library_reads_them(
            text in "[-+]?(92233720368547758)?[0-9]{0,3}[-+ x]?"
        ) {
            prop_assert_eq!(<i64 as FieldValue>::parse(text.as_bytes()), text.parse().ok());
        }
    }
}
