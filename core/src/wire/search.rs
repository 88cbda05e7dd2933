//! Searching short text a block at a time.

/// So many bytes are tested at once.
pub(super) const BLOCK_BYTES: usize = 16;

/// How many bytes at the start of `text` pass `test`, which is fastest without a branch.
#[inline(always)]
pub(crate) fn length_while(text: &[u8], test: impl Fn(u8) -> bool + Copy) -> usize {
    let (blocks, tail) = text.as_chunks();
    for (index, block) in blocks.iter().enumerate() {
        let length = length_in_block(block, test);
        if length < BLOCK_BYTES {
            return index * BLOCK_BYTES + length;
        }
    }
    blocks.len() * BLOCK_BYTES + tail.iter().take_while(|&&byte| test(byte)).count()
}

/// [`length_while`] for one block. The compiler makes a few vector instructions of it.
#[inline(always)]
pub(super) fn length_in_block(block: &[u8; BLOCK_BYTES], test: impl Fn(u8) -> bool) -> usize {
    let mut failures = *block;
    for byte in &mut failures {
        *byte = if test(*byte) { 0 } else { u8::MAX };
    }
    u128::from_le_bytes(failures).trailing_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_byte_that_fails_ends_the_search() {
        for length in 0..=3 * BLOCK_BYTES {
            for first in 0..=length {
                let text = [b"a".repeat(first), b",".repeat(length - first)].concat();
                assert_eq!(length_while(&text, |byte| byte != b','), first, "of {length}");
            }
        }
    }
}
