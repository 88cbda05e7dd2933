//! Text from a peer, which should be UTF-8 and may not be.

use alloc::borrow::Cow;
use alloc::string::String;

/// Reads `bytes` as Java does: U+FFFD takes the place of whatever is not UTF-8. Valid text is not copied.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    // `from_utf8_lossy` alone gives the same result, but takes ten times as long over a valid header.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
