//! Java's hash of a string.

/// Java's `String.hashCode`, by which Apache's programs filter tags, index keys and choose a key's queue.
pub fn java_hash(text: &str) -> i32 {
    extend_java_hash(0, text)
}

/// The [`java_hash`] of `text` appended to a string whose hash is `hash`.
pub(crate) fn extend_java_hash(hash: i32, text: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if text.is_ascii() { text.bytes().map(u16::from).fold(hash, step) } else { text.encode_utf16().fold(hash, step) }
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
