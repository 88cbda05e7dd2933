//! How far the lanes have come, as records in the log.
//!
//! Whenever the documents are saved, the lanes' offsets are also appended to a queue of their own, and a start goes on
//! from the later of the two. So the loss of a document delivers nothing again. The documents are still needed:
//! Apache's broker and earlier releases know only them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Lanes, TIMER_LANE_COUNT, TIMER_TOPIC};
use crate::broker::Broker;
use crate::broker::queues::Queues;
use crate::message::Record;
use crate::storage::{Error, Page, QueueName, Read, Request};

/// The queue of [`TIMER_TOPIC`] that follows the timers' lanes.
pub(super) const QUEUE_ID: u32 = TIMER_LANE_COUNT as u32;

/// What the broker knows of the progress in the log. The lanes stand still until it has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Logged {
    Unread,
    Reading,
    Current,
    Outdated,
}

/// The body of a record: each lane's offset, by topic and queue id.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Progress(BTreeMap<Arc<str>, BTreeMap<u32, u64>>);

impl Lanes {
    pub(in crate::broker) fn has_unlogged_progress(&self) -> bool {
        self.logged == Logged::Outdated
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        for lane in self.lanes.iter().filter(|lane| lane.offset > 0) {
            progress.0.entry(lane.queue.topic.clone()).or_default().insert(lane.queue.id, lane.offset);
        }
        progress
    }
}

/// Whether `topic` has lanes with records, of whose progress the log says nothing.
pub(in crate::broker) fn lacks_logged_progress(queues: &Queues, topic: &str) -> bool {
    queues.bounds(TIMER_TOPIC, QUEUE_ID).max == 0
        && queues.iter().any(|(other, _, bounds)| other == topic && bounds.min < bounds.max)
}

impl Broker {
    pub(in crate::broker) fn log_lane_progress(&mut self) {
        self.lanes.logged = Logged::Current;
        let body = serde_json::to_vec(&self.lanes.progress()).expect("the keys are strings and numbers");
        self.append(self.own_record(TIMER_TOPIC, QUEUE_ID, &body), |broker, appended| {
            // A broker that is closing would try for ever.
            if appended.is_err() && broker.is_serving() {
                broker.lanes.logged = Logged::Outdated;
            }
        });
    }

    /// Reads the last sound record before `end`. After a failed read, the next timeout starts again.
    pub(super) fn read_lane_progress(&mut self, end: u64) {
        if end <= self.queues.bounds(TIMER_TOPIC, QUEUE_ID).min {
            return self.resume_lanes(&Progress::default());
        }
        self.lanes.logged = Logged::Reading;
        let read = Read::one(QueueName::new(TIMER_TOPIC, QUEUE_ID), end - 1);
        self.fetch(Request::Read(read), move |broker, page: Result<Page, Error>| {
            let Ok(page) = page else {
                broker.lanes.logged = Logged::Unread;
                return;
            };
            let record = Record::parse_unchecked(&page.records).ok();
            match record.and_then(|(record, _)| serde_json::from_slice(record.body).ok()) {
                Some(progress) => broker.resume_lanes(&progress),
                None => broker.read_lane_progress(end - 1),
            }
        });
    }

    fn resume_lanes(&mut self, logged: &Progress) {
        for index in 0..self.lanes.lanes.len() {
            let lane = &self.lanes.lanes[index];
            let QueueName { topic, id } = &lane.queue;
            if let Some(&offset) = logged.0.get(topic).and_then(|offsets| offsets.get(id)) {
                self.advance_lane(index, offset.min(self.queues.bounds(topic, *id).max).max(lane.offset));
            }
        }
        self.lanes.logged = if self.lanes.progress() == *logged { Logged::Current } else { Logged::Outdated };
        self.wake_lanes();
    }
}
