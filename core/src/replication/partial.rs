//! Collects a value that may arrive in several reads.

use alloc::vec::Vec;

/// Moves the start of `bytes` into `partial`, and gives the whole once `N` bytes have come.
pub(super) fn gather<const N: usize>(partial: &mut Vec<u8>, bytes: &mut &[u8]) -> Option<[u8; N]> {
    let whole = *fill(partial, bytes, N)?.first_chunk()?;
    partial.clear();
    Some(whole)
}

/// Moves the start of `bytes` into `partial` until that has `count` bytes. Then it shows those, and leaves them there.
pub(super) fn fill<'a>(partial: &'a mut Vec<u8>, bytes: &mut &[u8], count: usize) -> Option<&'a [u8]> {
    let (taken, rest) = bytes.split_at(bytes.len().min(count.saturating_sub(partial.len())));
    *bytes = rest;
    partial.extend_from_slice(taken);
    partial.get(..count)
}
