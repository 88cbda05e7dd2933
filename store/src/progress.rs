//! Log lines that show how far a pass over the log has come.

use std::ops::Range;

/// A pass over less of the log than this is too quick to need progress lines.
const MIN_STEP: u64 = 16 << 20;

/// Logs a line at each tenth of the way.
#[derive(Debug)]
pub(crate) struct Progress {
    activity: &'static str,
    range: Range<u64>,
    next_line: u64,
}

impl Progress {
    pub(crate) fn new(activity: &'static str, range: Range<u64>) -> Self {
        let mut progress = Self { activity, next_line: range.start, range };
        progress.next_line += progress.step();
        progress
    }

    /// Also logs a line now, however short the pass is.
    pub(crate) fn announced(self) -> Self {
        self.log(self.range.start);
        self
    }

    pub(crate) fn reach(&mut self, offset: u64) {
        if offset >= self.next_line && offset < self.range.end {
            self.next_line = offset + self.step();
            self.log(offset);
        }
    }

    fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    fn step(&self) -> u64 {
        MIN_STEP.max(self.size() / 10)
    }

    fn log(&self, offset: u64) {
        let percent = u128::from(offset - self.range.start) * 100 / u128::from(self.size().max(1));
        tracing::info!("{}: {percent}% of {} MiB", self.activity, self.size().div_ceil(1 << 20));
    }
}
