//! Messages that Apache's 5.x broker has accepted, and that only it can still deliver.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use ogive_core::message::Record;
use ogive_core::storage::{Bounds, QueueName};
use ogive_core::wire::json;
use serde::Deserialize;

use crate::directory::{Directory, if_exists};
use crate::documents::Document;
use crate::error::Result;
use crate::log::Log;
use crate::queues::{self, QueueFiles};

/// Holds each timer, with its due time. A popped message's check point, and its acknowledgement, are timers too.
const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
/// Where those two go when they are due. The cluster's name follows.
const REVIVE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
const RETRY_PREFIX: &str = "%RETRY%";

/// Messages that Apache's 5.x broker has left undelivered, in forms that Ogive does not serve.
///
/// They stay in the directory until they expire, and Apache's broker delivers them if it runs there again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leftovers {
    /// Timer messages that have not been delivered.
    pub timers: u64,
    /// Messages that were popped and not acknowledged. Their groups' offsets have passed them.
    pub popped: u64,
}

impl Leftovers {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Goes by the queue files, as Apache's broker left them. `log` is the part of the log that can be read.
    pub(crate) fn count(directory: &Directory, log: Range<u64>) -> Result<Self> {
        let mut reader = Reader { directory, log: Log::new(directory, log) };
        let offsets = ConsumerOffsets::read(directory)?;
        let mut timers = Timers::new(directory)?;
        let mut pops = Pops::default();
        let mut retries = 0;
        for queue in queues::list(directory)? {
            if *queue.topic == *TIMER_TOPIC {
                reader.each_record(&queue, 0, |record| {
                    let is_pending = timers.is_pending(record);
                    if record.properties.get("REAL_TOPIC").is_some_and(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX)) {
                        pops.note(record, is_pending);
                    } else if is_pending {
                        timers.note(record);
                    }
                })?;
            } else if queue.topic.starts_with(REVIVE_TOPIC_PREFIX) {
                // This offset names the last record that was handled, not the next.
                let next = offsets.get(&queue, REVIVE_GROUP).map_or(0, |last| last + 1);
                reader.each_record(&queue, next, |record| pops.note(record, true))?;
            } else if let Some(next) = offsets.of_pop_retries(&queue) {
                let Bounds { min, max } = reader.bounds(&queue)?;
                retries += max.saturating_sub(next.max(min));
            }
        }
        Ok(Self { timers: timers.count(), popped: pops.count() + retries })
    }
}

impl fmt::Display for Leftovers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Apache's broker has left messages that Ogive will not deliver (pending timers: {}; popped and not \
            acknowledged: {}). Run Apache's broker on this directory again, before they expire, until they are consumed",
            self.timers, self.popped
        )
    }
}

struct Reader<'a> {
    directory: &'a Directory,
    log: Log,
}

impl Reader<'_> {
    fn bounds(&self, queue: &QueueName) -> Result<Bounds> {
        let mut files = QueueFiles::new(self.directory, &queue.topic, queue.id);
        Ok(if_exists(files.find_bounds(self.log.start()..self.log.end()))?.unwrap_or_default())
    }

    /// Shows the queue's sound records, from position `from` on, to `visit`.
    fn each_record(&mut self, queue: &QueueName, from: u64, mut visit: impl FnMut(&Record<'_>)) -> Result<()> {
        const ENTRIES_PER_READ: u64 = 4096;
        let Bounds { min, max } = self.bounds(queue)?;
        let mut files = QueueFiles::new(self.directory, &queue.topic, queue.id);
        for start in (from.max(min)..max).step_by(ENTRIES_PER_READ as usize) {
            for entry in if_exists(files.read(start..max.min(start + ENTRIES_PER_READ)))?.unwrap_or_default() {
                if let Ok((record, _)) = Record::parse(&self.log.read_entry(entry)?.unwrap_or_default()) {
                    visit(&record);
                }
            }
        }
        Ok(())
    }
}

/// The offsets in `consumerOffset.json`, by `topic@group` and queue id.
#[derive(Default, Deserialize)]
struct ConsumerOffsets {
    #[serde(rename = "offsetTable", default)]
    table: BTreeMap<String, BTreeMap<u32, i64>>,
}

impl ConsumerOffsets {
    fn read(directory: &Directory) -> Result<Self> {
        let document = Document::read(directory, directory.path("config/consumerOffset.json"))?;
        Ok(document.content().and_then(|content| json::from_slice(content).ok()).unwrap_or_default())
    }

    fn get(&self, queue: &QueueName, group: &str) -> Option<u64> {
        (*self.table.get(&format!("{}@{group}", queue.topic))?.get(&queue.id)?).try_into().ok()
    }

    /// The group's offset, if `queue` is in a POP retry topic: the prefix, the group, `_` or `+`, and a topic.
    fn of_pop_retries(&self, queue: &QueueName) -> Option<u64> {
        let name = queue.topic.strip_prefix(RETRY_PREFIX)?;
        name.match_indices(['_', '+']).find_map(|(end, _)| self.get(queue, &name[..end]))
    }
}

/// The timers that are pending, by unique key: a long one is stored again and again until it is due.
struct Timers {
    /// Those due before this time have been delivered, if the timer wheel had taken them in.
    read_time: i64,
    /// The wheel has taken in the timers before this position of their queue.
    taken_in: u64,
    pending: BTreeSet<String>,
    cancelled: BTreeSet<String>,
}

impl Timers {
    fn new(directory: &Directory) -> Result<Self> {
        let mut read_time = 0;
        let mut taken_in = 0;
        if let Some(file) = if_exists(directory.open(directory.path("config/timercheck")))? {
            read_time = i64::from_be_bytes(file.read_array(0)?);
            taken_in = u64::from_be_bytes(file.read_array(16)?);
        }
        Ok(Self { read_time, taken_in, pending: BTreeSet::new(), cancelled: BTreeSet::new() })
    }

    fn is_pending(&self, record: &Record<'_>) -> bool {
        let due = record.properties.get("TIMER_OUT_MS").and_then(|time| time.parse::<i64>().ok());
        record.queue_offset >= self.taken_in || due.is_some_and(|due| due >= self.read_time)
    }

    fn note(&mut self, record: &Record<'_>) {
        if let Some(cancelled) = record.properties.get("TIMER_DEL_UNIQKEY") {
            // Later releases put the topic and a `+` before the key.
            self.cancelled.extend(cancelled.rsplit('+').next().map(Into::into));
        } else {
            let key = record.properties.get("UNIQ_KEY");
            self.pending.insert(key.map_or_else(|| record.log_offset.to_string(), Into::into));
        }
    }

    fn count(&self) -> u64 {
        self.pending.difference(&self.cancelled).count() as u64
    }
}

/// The messages that check points name, each with its POP. An acknowledgement may come before its check point.
#[derive(Default)]
struct Pops {
    popped: BTreeSet<(Pop, u64)>,
    acknowledged: BTreeSet<(Pop, u64)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Pop {
    #[serde(rename = "t")]
    topic: String,
    #[serde(rename = "c")]
    group: String,
    #[serde(rename = "q")]
    queue_id: u32,
    #[serde(rename = "pt")]
    time: i64,
}

/// The offsets in the body of a check point, an acknowledgement or a batch of acknowledgements.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PopOffsets {
    #[serde(rename = "so")]
    start: u64,
    #[serde(rename = "n")]
    count: u8,
    /// Each message's distance from `start`, if they do not simply follow each other.
    #[serde(rename = "d")]
    distances: Vec<u32>,
    /// One bit for each message that was acknowledged before the check point was stored.
    #[serde(rename = "bm")]
    acknowledged_bits: i32,
    #[serde(rename = "ao")]
    acknowledged: u64,
    #[serde(rename = "aol")]
    all_acknowledged: Vec<u64>,
}

impl Pops {
    fn note(&mut self, record: &Record<'_>, is_pending: bool) {
        let (Ok(pop), Ok(offsets)) =
            (json::from_slice::<Pop>(record.body), json::from_slice::<PopOffsets>(record.body))
        else {
            return;
        };
        let of_pop = |offset| (pop.clone(), offset);
        match record.properties.get("TAGS") {
            Some("ck") if is_pending => self.popped.extend(offsets.unacknowledged().map(of_pop)),
            Some("ack") => self.acknowledged.extend([of_pop(offsets.acknowledged)]),
            Some("bAck") => self.acknowledged.extend(offsets.all_acknowledged.into_iter().map(of_pop)),
            _ => {}
        }
    }

    fn count(&self) -> u64 {
        self.popped.difference(&self.acknowledged).count() as u64
    }
}

impl PopOffsets {
    fn unacknowledged(&self) -> impl Iterator<Item = u64> {
        let numbers = (0..u32::from(self.count).min(32)).filter(|number| self.acknowledged_bits >> number & 1 == 0);
        numbers.map(|number| {
            self.start.saturating_add(self.distances.get(number as usize).map_or(number, |&it| it).into())
        })
    }
}
