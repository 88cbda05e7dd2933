//! How many messages each topic has stored, and how many of them each group has been given.
//!
//! This is on the path of every send and pull. It allocates when it first counts for a topic, a group or a queue, and
//! never again.

mod series;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::time::Duration;

use series::Series;
pub(crate) use series::{Count, Period};

use crate::storage::{Appended, QueueName};
use crate::{HashMap, Instant};

/// The most pairs of a topic and a group that are counted. A [`Series`] takes under 1 KiB.
const MAX_READERS: usize = 100_000;
/// The most ends of pulls that are kept, which is as many as there may be consumer offsets.
const MAX_PULL_ENDS: usize = 1_000_000;

pub(crate) struct Traffic {
    started: Instant,
    received: Series,
    delivered: Series,
    /// It has only topics that the broker has, so `maxTopicNums` limits it.
    topics: HashMap<Box<str>, Topic>,
    reader_count: usize,
    pull_end_count: usize,
}

/// What a series counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject<'a> {
    /// All that producers have sent.
    Received,
    /// All that consumers have been given.
    Delivered,
    /// What has been stored in a topic. A message that waits counts for its system topic first.
    Stored {
        topic: &'a str,
    },
    DeliveredTo {
        topic: &'a str,
        group: &'a str,
    },
    SentBack {
        topic: &'a str,
        group: &'a str,
    },
}

#[derive(Default)]
struct Topic {
    stored: Option<Box<Series>>,
    /// By group.
    readers: HashMap<Arc<str>, Reader>,
}

/// One group in one topic.
#[derive(Default)]
struct Reader {
    delivered: Option<Box<Series>>,
    sent_back: Option<Box<Series>>,
    /// By queue id, the offset after the last pull.
    pull_ends: BTreeMap<u32, u64>,
}

/// Counting.
impl Traffic {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            started: now,
            received: Series::default(),
            delivered: Series::default(),
            topics: HashMap::default(),
            reader_count: 0,
            pull_end_count: 0,
        }
    }

    pub(crate) fn count_received(&mut self, now: Instant, count: Count) {
        self.received.add(self.uptime(now), count);
    }

    pub(crate) fn count_stored(&mut self, now: Instant, appended: &Appended) {
        let mut records = appended.records();
        let Some(Ok(topic)) = records.next().map(|first| str::from_utf8(first.topic())) else { return };
        let (uptime, count) = (self.uptime(now), Count::once(1 + records.count(), appended.size()));
        let topic = match self.topics.get_mut(topic) {
            Some(known) => known,
            None => self.topics.entry(topic.into()).or_default(),
        };
        topic.stored.get_or_insert_default().add(uptime, count);
    }

    /// Has a group counted in a topic from now on, if there is room. Both must exist. It returns the group's name, which
    /// a pull can keep without a copy.
    pub(crate) fn add_reader(&mut self, topic: &str, group: &str) -> Option<Arc<str>> {
        if let Some((name, _)) = self.topics.get(topic).and_then(|topic| topic.readers.get_key_value(group)) {
            return Some(name.clone());
        }
        if self.reader_count == MAX_READERS {
            return None;
        }
        self.reader_count += 1;
        let name = Arc::<str>::from(group);
        self.topics.entry(topic.into()).or_default().readers.insert(name.clone(), Reader::default());
        Some(name)
    }

    /// Counts messages that have been handed out. They count for `group` too if it has been [added](Self::add_reader).
    pub(crate) fn count_delivered(&mut self, now: Instant, topic: &str, group: Option<&str>, count: Count) {
        let uptime = self.uptime(now);
        self.delivered.add(uptime, count);
        if let Some(reader) = group.and_then(|group| self.reader_mut(topic, group)) {
            reader.delivered.get_or_insert_default().add(uptime, count);
        }
    }

    /// The topic and the group must exist.
    pub(crate) fn count_sent_back(&mut self, now: Instant, topic: &str, group: &str, count: Count) {
        let uptime = self.uptime(now);
        self.add_reader(topic, group);
        if let Some(reader) = self.reader_mut(topic, group) {
            reader.sent_back.get_or_insert_default().add(uptime, count);
        }
    }

    /// Notes that a pull has read up to `end`.
    pub(crate) fn note_pull_end(&mut self, queue: &QueueName, group: &str, end: u64) {
        let has_room = self.pull_end_count < MAX_PULL_ENDS;
        let Some(Reader { pull_ends, .. }) = self.reader_mut(&queue.topic, group) else { return };
        if has_room || pull_ends.contains_key(&queue.id) {
            let is_new = pull_ends.insert(queue.id, end).is_none();
            self.pull_end_count += usize::from(is_new);
        }
    }

    fn uptime(&self, now: Instant) -> Duration {
        now.duration_since(self.started)
    }

    fn reader_mut(&mut self, topic: &str, group: &str) -> Option<&mut Reader> {
        self.topics.get_mut(topic)?.readers.get_mut(group)
    }
}

/// Looking up.
impl Traffic {
    /// What was counted in `period`, and how long that is. `None` if nothing was ever counted.
    pub(crate) fn within(&self, now: Instant, subject: Subject<'_>, period: Period) -> Option<(Count, Duration)> {
        let series = match subject {
            Subject::Received => &self.received,
            Subject::Delivered => &self.delivered,
            Subject::Stored { topic } => self.topics.get(topic)?.stored.as_deref()?,
            Subject::DeliveredTo { topic, group } => self.reader(topic, group)?.delivered.as_deref()?,
            Subject::SentBack { topic, group } => self.reader(topic, group)?.sent_back.as_deref()?,
        };
        Some((series.within(period, self.uptime(now)), period.length(self.uptime(now))))
    }

    /// Messages per second in the last minute.
    pub(crate) fn rate(&self, now: Instant, subject: Subject<'_>) -> f64 {
        let counted = self.within(now, subject, Period::Minute);
        counted.map_or(0.0, |(count, length)| count.messages as f64 / length.as_secs_f64())
    }

    pub(crate) fn pull_end(&self, topic: &str, group: &str, queue_id: u32) -> Option<u64> {
        self.reader(topic, group)?.pull_ends.get(&queue_id).copied()
    }

    fn reader(&self, topic: &str, group: &str) -> Option<&Reader> {
        self.topics.get(topic)?.readers.get(group)
    }
}

/// Forgetting.
impl Traffic {
    pub(crate) fn forget_topics(&mut self, is_gone: impl Fn(&str) -> bool) {
        for (_, topic) in self.topics.extract_if(|topic, _| is_gone(topic)) {
            self.reader_count -= topic.readers.len();
            self.pull_end_count -= topic.readers.values().map(|reader| reader.pull_ends.len()).sum::<usize>();
        }
    }

    pub(crate) fn forget_groups(&mut self, is_gone: impl Fn(&str) -> bool) {
        for topic in self.topics.values_mut() {
            for (_, reader) in topic.readers.extract_if(|group, _| is_gone(group)) {
                self.reader_count -= 1;
                self.pull_end_count -= reader.pull_ends.len();
            }
        }
    }

    /// For a queue in which an operator has moved the group.
    pub(crate) fn forget_pull_end(&mut self, topic: &str, group: &str, queue_id: u32) {
        let removed = self.reader_mut(topic, group).and_then(|reader| reader.pull_ends.remove(&queue_id));
        self.pull_end_count -= usize::from(removed.is_some());
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    const NOW: Instant = Instant::START;

    #[test]
    fn a_reader_beyond_the_limit_counts_only_for_the_broker_until_others_are_forgotten() {
        let mut traffic = Traffic::new(NOW);
        for group in 0..MAX_READERS {
            traffic.add_reader("T", &group.to_string()).unwrap();
        }
        assert_eq!((traffic.add_reader("U", "late"), traffic.add_reader("T", "7")), (None, Some("7".into())));
        traffic.count_delivered(NOW, "U", Some("late"), Count::once(3, 300));
        assert_eq!(traffic.rate(NOW, Subject::DeliveredTo { topic: "U", group: "late" }), 0.0);
        assert_eq!(traffic.rate(NOW, Subject::Delivered), 3.0);
        traffic.forget_groups(|group| group == "7");
        assert!(traffic.add_reader("U", "late").is_some());
    }

    #[test]
    fn what_is_forgotten_gives_its_room_back() {
        let mut traffic = Traffic::new(NOW);
        for (topic, group, queue_id) in [("T", "g", 0), ("T", "g", 0), ("T", "g", 1), ("T", "h", 0), ("U", "g", 0)] {
            traffic.add_reader(topic, group);
            traffic.note_pull_end(&QueueName::new(topic, queue_id), group, 5);
        }
        let counts = |traffic: &Traffic| (traffic.reader_count, traffic.pull_end_count);
        assert_eq!(counts(&traffic), (3, 4));
        traffic.forget_pull_end("T", "g", 1);
        traffic.forget_groups(|group| group == "h");
        assert_eq!(counts(&traffic), (2, 2));
        traffic.forget_topics(|_| true);
        assert_eq!((counts(&traffic), traffic.topics.len()), ((0, 0), 0));
    }
}
