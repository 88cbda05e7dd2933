//! Which master has written which part of a log, and the file that says so.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::storage::MAX_OFFSET;

/// Apache's master cannot list more to a slave.
pub(super) const MAX_EPOCHS: usize = 1000;

/// One master's term of office. It ends where the next starts, and the last at the log's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) number: u32,
    pub(crate) start: u64,
}

/// The epochs of a log, oldest first. Their numbers rise, and their starts never fall.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs(Vec<Epoch>);

/// What is wrong with an epoch file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadEpochFile {
    #[error("it does not start with a count and a checksum")]
    Heading,
    #[error("entry {0} is not of the form EPOCH-OFFSET")]
    Entry(usize),
    #[error("it announces {announced} epochs, but lists {listed}")]
    Count { announced: usize, listed: usize },
    #[error("its checksum does not match its entries")]
    Checksum,
    #[error("its epochs are out of order or out of range")]
    Order,
}

impl Epoch {
    /// Stands on the wire for the part of a log that is older than its first epoch. The controller counts from 1, and
    /// two logs that both have such a part need not have the same, so this is never recorded.
    pub(super) const UNKNOWN: Self = Self { number: 0, start: 0 };

    pub(super) fn is_in_range(self) -> bool {
        i32::try_from(self.number).is_ok() && self.start < MAX_OFFSET
    }

    pub(super) fn may_follow(self, earlier: Self) -> bool {
        self.number > earlier.number && self.start >= earlier.start
    }
}

impl Epochs {
    /// Reads Apache's `epochFileCheckpoint`: a count, a checksum, and a line for each epoch.
    pub(crate) fn parse(file: &[u8]) -> Result<Self, BadEpochFile> {
        let text = String::from_utf8_lossy(file);
        let mut lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim).filter(|line| !line.is_empty());
        let announced = lines.next().and_then(|line| line.parse().ok()).ok_or(BadEpochFile::Heading)?;
        let expected: u32 = lines.next().and_then(|line| line.parse().ok()).ok_or(BadEpochFile::Heading)?;
        let entries = lines.enumerate().map(|(index, line)| parse_entry(line).ok_or(BadEpochFile::Entry(index + 1)));
        let list = entries.collect::<Result<Vec<_>, _>>()?;
        if list.len() != announced {
            return Err(BadEpochFile::Count { announced, listed: list.len() });
        }
        // 0 asks for no check. Apache's checksum includes the line ends of the system that it runs on.
        if expected != 0 && ["\n", "\r\n"].iter().all(|end| checksum(&render_entries(&list, end)) != expected) {
            return Err(BadEpochFile::Checksum);
        }
        Self::from_list(list).ok_or(BadEpochFile::Order)
    }

    /// The content of the file.
    pub(crate) fn render(&self) -> Bytes {
        let entries = render_entries(&self.0, "\n");
        format!("{}\n{}\n{entries}", self.0.len(), checksum(&entries)).into()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Epoch> + ExactSizeIterator {
        self.0.iter().copied()
    }

    pub(crate) fn last(&self) -> Option<Epoch> {
        self.0.last().copied()
    }

    /// Drops the epochs that start past the log's end, as some may after a cut or a power loss.
    pub(crate) fn forget_beyond(&mut self, log_end: u64) {
        self.0.retain(|epoch| epoch.start <= log_end);
    }

    /// Starts a master's epoch at the end of its log, unless it is in that epoch already.
    pub(crate) fn begin(&mut self, number: u32, log_end: u64) {
        self.forget_beyond(log_end);
        if self.last().is_none_or(|last| last.number != number) {
            self.record(Epoch { number, start: log_end });
        }
    }

    /// `None` unless `list` is in order.
    pub(super) fn from_list(mut list: Vec<Epoch>) -> Option<Self> {
        if !list.iter().all(|epoch| epoch.is_in_range()) || !list.is_sorted_by(|a, b| b.may_follow(*a)) {
            return None;
        }
        list.retain(|epoch| epoch.number != Epoch::UNKNOWN.number);
        list.drain(..list.len().saturating_sub(MAX_EPOCHS));
        Some(Self(list))
    }

    pub(super) fn first(&self) -> Option<Epoch> {
        self.0.first().copied()
    }

    /// Makes `epoch` the last, in place of any that it cannot follow.
    pub(super) fn record(&mut self, epoch: Epoch) {
        self.0.retain(|&earlier| epoch.may_follow(earlier));
        self.0.push(epoch);
        self.0.drain(..self.0.len().saturating_sub(MAX_EPOCHS));
    }

    pub(super) fn forget_after(&mut self, last: Epoch) {
        self.0.retain(|epoch| epoch.number <= last.number);
    }

    /// The newest epoch that both have with the same start.
    pub(super) fn newest_common(&self, other: &Self) -> Option<Epoch> {
        self.iter().rev().find(|epoch| other.0.contains(epoch))
    }

    /// The epoch of the byte at `offset`. Of several with the same start, all but the last are empty.
    pub(super) fn at(&self, offset: u64) -> Epoch {
        self.iter().rev().find(|epoch| epoch.start <= offset).unwrap_or(Epoch::UNKNOWN)
    }

    /// Where `epoch` ends in a log that ends at `log_end`.
    pub(super) fn end_of(&self, epoch: Epoch, log_end: u64) -> u64 {
        let next = self.0.partition_point(|it| it.number <= epoch.number);
        self.0.get(next).map_or(log_end, |next| next.start.min(log_end))
    }
}

fn parse_entry(line: &str) -> Option<Epoch> {
    let (number, start) = line.split_once('-')?;
    Some(Epoch { number: number.parse().ok()?, start: start.parse().ok()? })
}

fn render_entries(list: &[Epoch], line_end: &str) -> String {
    list.iter().map(|Epoch { number, start }| format!("{number}-{start}{line_end}")).collect()
}

fn checksum(entries: &str) -> u32 {
    crc32fast::hash(entries.as_bytes()) & 0x7FFF_FFFF
}
