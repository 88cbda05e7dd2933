//! How far the delay queues have come, as records in the log.
//!
//! Whenever the documents are saved, the queues' offsets are also appended to a queue of their own, and a start goes on
//! from the later of the two. So the loss of a document delivers nothing again. The documents are still needed:
//! Apache's broker and earlier releases know only them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use super::queue::DelayQueue;
use crate::broker::catalog::TIMER_QUEUE_COUNT;
use crate::broker::log::{Origin, Queues};
use crate::broker::schedule::delivery;
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::{Log, ReaderId, Task};
use crate::message::name::TIMER_TOPIC;
use crate::storage::{Error, Page, QueueName};
use crate::{Instant, Now};

/// The queue of [`TIMER_TOPIC`] that follows those of the timers.
const QUEUE_ID: u32 = TIMER_QUEUE_COUNT;

pub(super) enum ProgressLog {
    /// The last sound record is being looked for, from the end backwards. The delay queues stand still meanwhile.
    Reading { reader: Reader, offset: u64 },
    /// What the last record says, unless its append has failed.
    Logged(Option<Progress>),
}

/// The body of a record: each delay queue's offset, by topic and queue id.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress(BTreeMap<Arc<str>, BTreeMap<u32, u64>>);

/// Whether `topic` has delay queues with records, of whose progress the log says nothing.
pub(crate) fn lacks_logged_progress(queues: &Queues, topic: &str) -> bool {
    queues.bounds(TIMER_TOPIC, QUEUE_ID).max == 0 && queues.of_topic(topic).any(|(_, bounds)| bounds.min < bounds.max)
}

impl ProgressLog {
    pub(super) fn new(log: &Log) -> Self {
        Self::reading(log.queues().bounds(TIMER_TOPIC, QUEUE_ID).max.saturating_sub(1))
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        if let Self::Reading { reader, .. } = self { reader.retry_at() } else { None }
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) {
        if let Self::Reading { reader, .. } = self {
            drop(reader.handle_page(now, page));
        }
    }

    /// Moves `queues` up to the logged progress once that has been read, and returns whether it has.
    pub(super) fn restore(&mut self, services: &mut Services<'_>, queues: &mut [DelayQueue]) -> bool {
        let logged = match self.read(services.env.now, services.log) {
            Ok(Some(logged)) => logged,
            Ok(None) => return true,
            Err(_) => return false,
        };
        for queue in queues {
            let QueueName { topic, id } = queue.name();
            if let Some(&offset) = logged.0.get(topic).and_then(|offsets| offsets.get(id)) {
                let end = services.log.queues().bounds(topic, *id).max;
                queue.restart_at(services.env.now, services.catalog, offset.min(end).max(queue.offset()));
            }
        }
        *self = Self::Logged(Some(logged));
        true
    }

    /// Appends the progress of `queues` unless the log has it, and returns whether it has appended.
    pub(super) fn append_if_changed(&mut self, services: &mut Services<'_>, queues: &[DelayQueue]) -> bool {
        let Self::Logged(logged) = self else { return false };
        let mut progress = Progress::default();
        for queue in queues.iter().filter(|queue| queue.offset() > 0) {
            progress.0.entry(queue.name().topic.clone()).or_default().insert(queue.name().id, queue.offset());
        }
        if logged.as_ref() == Some(&progress) {
            return false;
        }
        let body = serde_json::to_vec(&progress).expect("the keys are strings and numbers");
        *logged = Some(progress);
        let record = services.env.new_record(TIMER_TOPIC, QUEUE_ID, &body);
        delivery::append(services, record, Origin::Schedule, Task::DelayProgress);
        true
    }

    /// Notes that the last append has failed.
    pub(super) fn forget_logged(&mut self) {
        *self = Self::Logged(None);
    }

    fn reading(offset: u64) -> Self {
        let reader = Reader::new(ReaderId::DelayProgress, QueueName::new(TIMER_TOPIC, QUEUE_ID), offset..offset + 1);
        Self::Reading { reader, offset }
    }

    /// What the last sound record says, or `None` if that was read before.
    fn read(&mut self, now: Now, log: &mut Log) -> Result<Option<Progress>, Blocked> {
        while let Self::Reading { reader, offset } = self {
            let head = reader.head(now, log)?;
            if let Some(progress) = head.and_then(|head| serde_json::from_slice(head.record().body).ok()) {
                return Ok(Some(progress));
            }
            if *offset <= log.queues().bounds(TIMER_TOPIC, QUEUE_ID).min {
                return Ok(Some(Progress::default()));
            }
            *self = Self::reading(*offset - 1);
        }
        Ok(None)
    }
}
