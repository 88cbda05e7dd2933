//! Collects a value of fixed size that may arrive in several reads.

use alloc::vec::Vec;

/// Moves the start of `bytes` into `partial`, and gives the whole once `N` bytes have come.
pub(super) fn gather<const N: usize>(partial: &mut Vec<u8>, bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_at(bytes.len().min(N - partial.len()));
    *bytes = rest;
    partial.extend_from_slice(taken);
    let whole = *partial.first_chunk()?;
    partial.clear();
    Some(whole)
}
