//! Java's hash of a string.

use crate::wire::text;

/// Java's `String.hashCode`, by which Apache's programs filter tags, index keys and choose a key's queue.
pub fn java_hash(text: &str) -> i32 {
    extend_java_hash(0, text.as_bytes())
}

/// The [`java_hash`] of the [`text`] of `bytes`, appended to a string whose hash is `hash`.
pub(crate) fn extend_java_hash(hash: i32, bytes: &[u8]) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if bytes.is_ascii() {
        bytes.iter().map(|&byte| byte.into()).fold(hash, step)
    } else {
        text(bytes).encode_utf16().fold(hash, step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_agree_with_java() {
        assert_eq!(java_hash(""), 0);
        assert_eq!(java_hash("hello"), 99_162_322);
        assert_eq!(java_hash("polygenelubricants"), i32::MIN);
        assert_eq!(java_hash("😀"), 0xD83D * 31 + 0xDE00);
    }
}
