//! The one way in which values are generated, for both libraries, and the values that all others are made of.
//!
//! Input is only ever taken from its front, and reads as zeros once it is used up. A zero gives the simplest choice.
//! So a shorter input, or one with smaller bytes, gives a simpler value, which is what shrinking relies on.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use arbitrary::Unstructured;

const MAX_ITEMS: u8 = 4;
const MAX_TEXT_BYTES: u8 = 32;
/// Text that random bytes would hardly ever spell: names, which then match each other, and what needs escapes.
const WORDS: [&str; 12] = [
    "orders",
    "shop",
    "broker-a",
    "127.0.0.1:10911",
    "*",
    "TAG",
    "%RETRY%shop",
    "7F00000100002A9F00000000000001F0",
    "TAGS\u{1}paid\u{2}KEYS\u{1}a b",
    "订单 😀",
    "\"\\/\n\0\u{7F}\u{2028}",
    "null",
];

/// Makes a valid value from any input.
pub(super) trait Generate<'a>: Sized {
    fn generate(input: &mut Unstructured<'a>) -> Self;
}

pub(super) fn any<'a, T: Generate<'a>>(input: &mut Unstructured<'a>) -> T {
    T::generate(input)
}

/// A number from 0 to `max`.
pub(super) fn up_to(max: u8, input: &mut Unstructured<'_>) -> u8 {
    let [byte] = array(input);
    byte.checked_rem(max.wrapping_add(1)).unwrap_or(byte)
}

/// One of at most 256 `choices`, of which the first is the simplest.
pub(super) fn one_of<T: Copy>(choices: &[T], input: &mut Unstructured<'_>) -> T {
    let [byte] = array(input);
    choices[usize::from(byte) % choices.len()]
}

pub(super) fn array<const N: usize>(input: &mut Unstructured<'_>) -> [u8; N] {
    let mut bytes = [0; N];
    let taken = take(N, input);
    bytes[..taken.len()].copy_from_slice(taken);
    bytes
}

/// Takes `count` bytes, or as many as are left.
fn take<'a>(count: usize, input: &mut Unstructured<'a>) -> &'a [u8] {
    input.bytes(count.min(input.len())).unwrap_or_default()
}

/// Implements the trait of `arbitrary` for types that implement [`Generate`]. They may borrow for `'a`.
macro_rules! implement_arbitrary {
    ($($type:ty),+ $(,)?) => {$(
        impl<'a> arbitrary::Arbitrary<'a> for $type {
            fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                Ok($crate::generate::value::any(input))
            }
        }
    )+};
}
pub(super) use implement_arbitrary;

/// Implements the traits of both libraries for types that implement [`Generate`] and own their data.
macro_rules! implement_both {
    ($($type:ty),+ $(,)?) => {$(
        $crate::generate::value::implement_arbitrary!($type);

        #[cfg(any(feature = "proptest", test))]
        impl proptest::arbitrary::Arbitrary for $type {
            type Parameters = ();
            type Strategy = proptest::strategy::BoxedStrategy<Self>;

            fn arbitrary_with((): ()) -> Self::Strategy {
                proptest::strategy::Strategy::boxed($crate::generate::strategy(|input| input.arbitrary()))
            }
        }
    )+};
}
pub(super) use implement_both;

impl Generate<'_> for bool {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        up_to(1, input) == 1
    }
}

/// Half of the numbers are small, and a quarter are at the edge of their range.
macro_rules! integers {
    ($($integer:ty: $edges:expr,)+) => {$(
        impl Generate<'_> for $integer {
            fn generate(input: &mut Unstructured<'_>) -> Self {
                match up_to(3, input) {
                    0 => up_to(7, input).into(),
                    1 => up_to(u8::MAX, input).into(),
                    2 => one_of(&$edges, input),
                    _ => Self::from_le_bytes(array(input)),
                }
            }
        }
    )+};
}

integers! {
    u8: [u8::MAX],
    i16: [-1, i16::MIN, i16::MAX],
    i32: [-1, i32::MIN, i32::MAX],
    i64: [-1, i64::MIN, i64::MAX],
    u32: [i32::MAX as u32, u32::MAX],
}

/// The protocol's numbers are signed, so this one stays within an `i64`.
impl Generate<'_> for u64 {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        (any::<i64>(input) & i64::MAX).cast_unsigned()
    }
}

impl Generate<'_> for usize {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        any::<u32>(input) as Self
    }
}

/// Quarters, which JSON carries exactly.
impl Generate<'_> for f64 {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self::from(any::<i32>(input)) / 4.0
    }
}

impl<'a> Generate<'a> for &'a [u8] {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        let max_length = one_of(&[15, u8::MAX], input);
        take(up_to(max_length, input).into(), input)
    }
}

/// Never empty, since an empty value reads as an absent one.
impl<'a> Generate<'a> for &'a str {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        if !any::<bool>(input) {
            return one_of(&WORDS, input);
        }
        let bytes = take((1 + up_to(MAX_TEXT_BYTES - 1, input)).into(), input);
        bytes.utf8_chunks().map(|chunk| chunk.valid()).find(|text| !text.is_empty()).unwrap_or(WORDS[0])
    }
}

impl Generate<'_> for String {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        any::<&str>(input).into()
    }
}

impl Generate<'_> for Arc<str> {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        any::<&str>(input).into()
    }
}

impl Generate<'_> for SocketAddr {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let ip = if any(input) { IpAddr::from(array::<16>(input)) } else { IpAddr::from(array::<4>(input)) };
        Self::new(ip, u16::from_le_bytes(array(input)))
    }
}

impl<'a, T: Generate<'a>> Generate<'a> for Option<T> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        any::<bool>(input).then(|| any(input))
    }
}

impl<'a, A: Generate<'a>, B: Generate<'a>> Generate<'a> for (A, B) {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        (any(input), any(input))
    }
}

impl<'a, T: Generate<'a>> Generate<'a> for Vec<T> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        (0..up_to(MAX_ITEMS, input)).map(|_| any(input)).collect()
    }
}

impl<'a, T: Generate<'a> + Ord> Generate<'a> for BTreeSet<T> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        Self::from_iter(any::<Vec<T>>(input))
    }
}

impl<'a, K: Generate<'a> + Ord, V: Generate<'a>> Generate<'a> for BTreeMap<K, V> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        Self::from_iter(any::<Vec<(K, V)>>(input))
    }
}
