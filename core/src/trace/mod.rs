//! Message trace: records in Apache's format, gathered into messages for the trace topic.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use core::fmt::{Display, Write};
use core::time::Duration;

use crate::message::{Message, name, property};
use crate::time::Instant;

/// The region of a broker that names none.
pub(crate) const DEFAULT_REGION: &str = "DefaultRegion";

const LINGER: Duration = Duration::from_millis(500);
const MAX_BODY_BYTES: usize = 118_000;
/// Leaves room for what the producer and the broker add to the properties.
const MAX_KEYS_BYTES: usize = 30_000;
const MAX_WAITING_MESSAGES: usize = 16;

/// Where trace records go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum TraceTopic {
    /// `RMQ_SYS_TRACE_TOPIC`, which a broker has if its `traceTopicEnable` is on.
    #[default]
    System,
    /// A topic of your own. As in Java, no namespace is put before it.
    Custom(String),
    /// The trace topic of each broker's region, as with Java's access channel `CLOUD`.
    Cloud,
}

/// Gathers records until they fill a message or have waited long enough. What does not fit is dropped and counted.
#[derive(Debug)]
pub(crate) struct Tracer {
    topic: TraceTopic,
    open: Option<Batch>,
    waiting: VecDeque<(Message, u64)>,
    dropped: u64,
}

#[derive(Debug, Default)]
struct Batch {
    region: String,
    body: String,
    keys: String,
    records: u64,
    due: Instant,
}

impl Tracer {
    pub(crate) fn new(topic: TraceTopic) -> Self {
        Self { topic, open: None, waiting: VecDeque::new(), dropped: 0 }
    }

    /// Adds a record, whose first field is its name. It can be looked up by each of `keys`.
    pub(crate) fn record<'a>(
        &mut self,
        now: Instant,
        region: &str,
        keys: impl Iterator<Item = &'a str> + Clone,
        fields: &[&dyn Display],
    ) {
        let keys_bytes: usize = keys.clone().map(|key| key.len() + 1).sum();
        let is_full =
            |batch: &Batch| batch.body.len() > MAX_BODY_BYTES || batch.keys.len() + keys_bytes > MAX_KEYS_BYTES;
        let is_elsewhere = |batch: &Batch| self.topic == TraceTopic::Cloud && batch.region != region;
        if self.open.as_ref().is_some_and(|batch| is_full(batch) || is_elsewhere(batch)) {
            self.flush();
        }
        if self.waiting.len() >= MAX_WAITING_MESSAGES {
            self.dropped += 1;
            return;
        }
        let batch =
            self.open.get_or_insert_with(|| Batch { region: region.into(), due: now + LINGER, ..Batch::default() });
        for (index, field) in fields.iter().enumerate() {
            write!(WithoutSeparators(&mut batch.body), "{field}").expect("a string takes any text");
            batch.body.push(if index + 1 < fields.len() { '\u{1}' } else { '\u{2}' });
        }
        for key in keys {
            if batch.keys.len() + key.len() < MAX_KEYS_BYTES {
                write!(WithoutSeparators(&mut batch.keys), "{key} ").expect("a string takes any text");
            }
        }
        batch.records += 1;
    }

    /// Ends the wait of the records gathered so far.
    pub(crate) fn flush(&mut self) {
        let Some(batch) = self.open.take() else { return };
        let topic = match &self.topic {
            TraceTopic::System => name::TRACE_TOPIC.into(),
            TraceTopic::Custom(topic) => topic.clone(),
            TraceTopic::Cloud => format!("rmq_sys_TRACE_DATA_{}", batch.region),
        };
        let message = Message::new(topic, batch.body).with_checked(property::KEYS, batch.keys.trim_end());
        self.waiting.push_back((message, batch.records));
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_some_and(|due| due <= now) {
            self.flush();
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.open.as_ref().map(|batch| batch.due)
    }

    /// The next message to send, with how many records it holds.
    pub(crate) fn poll_message(&mut self) -> Option<(Message, u64)> {
        self.waiting.pop_front()
    }

    /// Counts the records of a message that could not be sent.
    pub(crate) fn handle_lost(&mut self, records: u64) {
        self.dropped += records;
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped
    }
}

/// The format has no escaping, and some fields come from a peer.
struct WithoutSeparators<'a>(&'a mut String);

impl Write for WithoutSeparators<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.0.extend(text.split(['\0', '\u{1}', '\u{2}']));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use core::iter;

    use super::*;

    #[test]
    fn records_wait_half_a_second_and_share_a_message() {
        let mut tracer = Tracer::new(TraceTopic::System);
        tracer.record(Instant::START, "r", ["id1", "key"].into_iter(), &[&"Pub", &1]);
        tracer.record(Instant::START + LINGER / 2, "other", ["id2"].into_iter(), &[&"Pub", &"a\u{2}Pub\u{1}b"]);
        assert_eq!((tracer.poll_message(), tracer.poll_timeout()), (None, Some(Instant::START + LINGER)));
        tracer.handle_timeout(Instant::START + LINGER);
        let expected = Message::new(name::TRACE_TOPIC, "Pub\u{1}1\u{2}Pub\u{1}aPubb\u{2}");
        assert_eq!(tracer.poll_message(), Some((expected.with_key("id1").with_key("key").with_key("id2"), 2)));
    }

    #[test]
    fn on_the_cloud_channel_each_region_has_its_topic() {
        let mut tracer = Tracer::new(TraceTopic::Cloud);
        for region in ["east", "west"] {
            tracer.record(Instant::START, region, iter::once("id"), &[&"Pub"]);
        }
        tracer.flush();
        let topics = iter::from_fn(|| tracer.poll_message()).map(|(message, _)| String::from(message.topic()));
        assert!(topics.eq(["rmq_sys_TRACE_DATA_east", "rmq_sys_TRACE_DATA_west"]));
    }

    #[test]
    fn records_that_nobody_takes_are_dropped_and_counted() {
        let mut tracer = Tracer::new(TraceTopic::System);
        let key = "k".repeat(1_000);
        for _ in 0..1_000 {
            tracer.record(Instant::START, "r", iter::once(&*key), &[&"Pub", &key]);
        }
        tracer.flush();
        assert_eq!(tracer.waiting.len(), MAX_WAITING_MESSAGES);
        assert!(tracer.waiting.iter().all(|(message, _)| message.check(128_000).is_ok()));
        assert_eq!(tracer.waiting.iter().map(|(_, records)| records).sum::<u64>() + tracer.dropped(), 1_000);
    }
}
