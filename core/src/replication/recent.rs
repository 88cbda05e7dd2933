//! A master's newest records, which it can send without waking the store's thread to read them back.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::storage::LogPiece;

const MAX_BYTES: usize = 1 << 20;
const MAX_PIECES: usize = 64;

#[derive(Default)]
pub(super) struct Recent {
    /// Oldest first. An end marker is in none of them, so none reaches across files.
    pieces: VecDeque<LogPiece>,
    bytes: usize,
}

impl Recent {
    /// Copies the appends of one batch, so that those that adjoin make one frame and the batch can reuse its buffer.
    pub(super) fn extend(&mut self, appends: impl Iterator<Item = LogPiece>) {
        let mut adjoining = Vec::new();
        let mut range = 0..0;
        for LogPiece { offset, bytes } in appends {
            if offset != range.end {
                self.push(range.start, &adjoining);
                adjoining.clear();
                range = offset..offset;
            }
            range.end += bytes.len() as u64;
            adjoining.push(bytes);
        }
        self.push(range.start, &adjoining);
    }

    /// The log from `offset` to the end of a piece, if it is here.
    pub(super) fn get(&self, offset: u64) -> Option<Bytes> {
        let piece = self.pieces.iter().rev().find(|piece| piece.offset <= offset)?;
        let skipped = usize::try_from(offset - piece.offset).ok().filter(|&count| count < piece.bytes.len())?;
        Some(piece.bytes.slice(skipped..))
    }

    fn push(&mut self, offset: u64, parts: &[Bytes]) {
        let size = parts.iter().map(Bytes::len).sum();
        if !(1..=MAX_BYTES).contains(&size) {
            return;
        }
        while (self.pieces.len() == MAX_PIECES || self.bytes + size > MAX_BYTES)
            && let Some(oldest) = self.pieces.pop_front()
        {
            self.bytes -= oldest.bytes.len();
        }
        self.bytes += size;
        self.pieces.push_back(LogPiece { offset, bytes: parts.concat().into() });
    }
}
