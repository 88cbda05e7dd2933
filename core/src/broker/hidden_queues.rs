//! Tells of messages that the broker delivers to a queue beyond its topic's read queues.
//!
//! A delayed or half message keeps the queue that it was sent to, even if by the time it is due the topic has fewer, or
//! has been deleted or lost.

use alloc::collections::BTreeSet;
use alloc::string::String;
use core::time::Duration;

use super::{Event, topics::Topics};
use crate::Instant;
use crate::message::{Record, name};

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_REPORTS_PER_INTERVAL: usize = 1000;

/// The topics that have been reported in the present interval.
#[derive(Debug, Default)]
pub(super) struct HiddenQueues {
    reported: BTreeSet<String>,
    interval_end: Instant,
}

impl HiddenQueues {
    /// What to report of the broker's own append of `record`, if anything.
    pub(super) fn check(&mut self, now: Instant, topics: &Topics, record: &Record<'_>) -> Option<Event> {
        let &Record { topic, queue_id, .. } = record;
        let read_count = topics.get(topic).map_or(0, |known| known.read_count);
        // The broker reads its own topics whatever their settings say.
        if name::is_system_topic(topic) || i64::from(queue_id) < read_count.into() {
            return None;
        }
        if self.interval_end <= now {
            *self = Self { reported: BTreeSet::new(), interval_end: now + REPORT_INTERVAL };
        }
        let is_to_report = self.reported.len() < MAX_REPORTS_PER_INTERVAL && self.reported.insert(topic.into());
        is_to_report.then(|| Event::DeliveredToHiddenQueue { topic: topic.into(), queue_id })
    }
}
