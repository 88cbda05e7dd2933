//! Reading records that lie near each other in the log with one call.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Backend, Entry, Error};

/// Copying about this many unwanted bytes from the page cache takes as long as one more system call.
const MAX_GAP_BYTES: u64 = 6 << 10;
/// A span stays in the processor's cache until its records are copied out.
const MAX_SPAN_BYTES: u64 = 64 << 10;

/// The part of the log that was read last, with the records of other queues that lie in it.
pub(super) struct Span {
    log_offset: u64,
    bytes: Vec<u8>,
    may_read_ahead: bool,
}

impl Span {
    pub(super) fn new(store: &impl Backend) -> Self {
        Self { log_offset: 0, bytes: Vec::new(), may_read_ahead: store.is_log_contiguous() }
    }

    /// Adds the bytes that `entry` points at to `out`, and returns whether the log has them. `later` are the entries
    /// that will be asked for next.
    pub(super) fn copy_record(
        &mut self,
        store: &mut impl Backend,
        entry: Entry,
        later: impl Iterator<Item = Entry>,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        if self.may_read_ahead
            && self.get(entry).is_none()
            && let Some(range) = shared_range(entry, later)
        {
            self.fill(store, range);
        }
        if let Some(record) = self.get(entry) {
            out.extend_from_slice(record);
            return Ok(true);
        }
        let start = out.len();
        out.resize(start + entry.size as usize, 0);
        store.read_log(entry.log_offset, &mut out[start..])
    }

    fn get(&self, entry: Entry) -> Option<&[u8]> {
        let start = usize::try_from(entry.log_offset.checked_sub(self.log_offset)?).ok()?;
        self.bytes.get(start..)?.get(..entry.size as usize).filter(|record| !record.is_empty())
    }

    fn fill(&mut self, store: &mut impl Backend, range: Range<u64>) {
        self.log_offset = range.start;
        self.bytes.resize((range.end - range.start) as usize, 0);
        // The span may cross the end of a file, or a bad sector. Each record may still be readable on its own.
        if store.read_log(range.start, &mut self.bytes) != Ok(true) {
            self.bytes.clear();
            self.may_read_ahead = false;
        }
    }
}

/// The part of the log from `first` to the last of the `later` entries that are worth reading with it, if any is.
fn shared_range(first: Entry, later: impl Iterator<Item = Entry>) -> Option<Range<u64>> {
    let end_of = |entry: Entry| entry.log_offset.saturating_add(entry.size.into());
    let mut end = end_of(first);
    for next in later {
        let is_near = next.log_offset.checked_sub(end).is_some_and(|gap| gap <= MAX_GAP_BYTES);
        if !is_near || end_of(next) - first.log_offset > MAX_SPAN_BYTES {
            break;
        }
        end = end_of(next);
    }
    (end > end_of(first)).then_some(first.log_offset..end)
}
