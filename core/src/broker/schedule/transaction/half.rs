//! Reading the half message of one open transaction.

use crate::Now;
use crate::broker::schedule::delivery::{self, Destination};
use crate::broker::schedule::reader::{Blocked, Head, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::ReaderId;
use crate::message::name::HALF_TOPIC;
use crate::storage::{Error, Page, QueueName};

/// Reads a transaction's newest copy. If that is damaged, the first stands in.
pub(super) struct HalfReader {
    id: ReaderId,
    reader: Reader,
    /// The offset of the first copy, if that is yet to be tried.
    fallback: Option<u64>,
}

impl HalfReader {
    pub(super) fn new(id: ReaderId, first: u64, newest: u64) -> Self {
        Self { id, reader: reader_at(id, newest), fallback: (first != newest).then_some(first) }
    }

    /// The half message, or `None` if it has expired or every copy that was tried is damaged.
    pub(super) fn poll(&mut self, services: &mut Services<'_>) -> Result<Option<Head>, Blocked> {
        loop {
            let head = self.reader.head(services.env.now, services.log)?;
            let is_sound =
                |half: &Head| !matches!(delivery::destination(services, half.record()), Destination::Damaged(_));
            match (head.filter(is_sound), self.fallback.take()) {
                (None, Some(first)) => self.reader = reader_at(self.id, first),
                (half, _) => return Ok(half),
            }
        }
    }

    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) -> Result<(), Error> {
        self.reader.handle_page(now, page)
    }
}

fn reader_at(id: ReaderId, offset: u64) -> Reader {
    Reader::new(id, QueueName::new(HALF_TOPIC, 0), offset..offset.saturating_add(1))
}
