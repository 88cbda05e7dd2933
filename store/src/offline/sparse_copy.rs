//! Copying files that are mostly zeros.

use std::ops::Range;

use crate::directory::OpenFile;
use crate::error::Result;

/// Copies `range` of a file to the start of another, in which runs of zeros take no space. `copied` is told each
/// position reached.
pub(super) fn copy_sparse(
    original: &OpenFile,
    copy: &OpenFile,
    range: Range<u64>,
    mut copied: impl FnMut(u64),
) -> Result<()> {
    const CHUNK_SIZE: u64 = 256 << 10;
    let zeros = vec![0; CHUNK_SIZE.min(range.end - range.start) as usize];
    let mut chunk = zeros.clone();
    for position in range.clone().step_by(CHUNK_SIZE as usize) {
        chunk.truncate(CHUNK_SIZE.min(range.end - position) as usize);
        original.read(position, &mut chunk)?;
        if !zeros.starts_with(&chunk) {
            copy.write(position - range.start, &chunk)?;
        }
        copied(position + chunk.len() as u64);
    }
    Ok(())
}
