//! Reading a large table a slice at a time, so that requests are served in between.

use alloc::string::String;

/// Reading this many entries takes well under a millisecond.
const SLICE_ENTRIES: usize = 2048;

/// Where a scan of the broker's queues or offsets goes on. The default is their start.
///
/// The broker may change between two slices. An entry that is there all the time is seen exactly once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanPosition {
    name: String,
    queue_id: u32,
}

impl ScanPosition {
    /// The first name that is still to be read.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The first queue under `name` that is still to be read.
    pub(crate) fn first_queue_id(&self, name: &str) -> u32 {
        if name == self.name { self.queue_id } else { 0 }
    }

    /// Shows `visit` one slice of `entries`, which are sorted by name and queue id. Returns where the next one starts.
    pub(crate) fn after_slice<'a, T>(
        mut entries: impl Iterator<Item = (&'a str, u32, T)>,
        visit: impl FnMut((&'a str, u32, T)),
    ) -> Option<Self> {
        entries.by_ref().take(SLICE_ENTRIES).for_each(visit);
        entries.next().map(|(name, queue_id, _)| Self { name: name.into(), queue_id })
    }
}
