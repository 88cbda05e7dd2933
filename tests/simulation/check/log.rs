//! A copy of a broker's commit log, kept by reading its disk, with what has been promised about each record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use bytes::{Buf, Bytes};
use ogive_store::disk::{Disk, FakeDisk};

use super::Checker;
use super::deliveries::Deliveries;
use super::format::{QueueName, Record};
use super::transactions::Decision;
use ogive_sim::network::NodeId;

const END_OF_FILE_MAGIC: u32 = 0xCBD4_3194;

pub(crate) struct BrokerSettings {
    pub(crate) files: LogFiles,
    pub(crate) syncs_sends: bool,
    /// Otherwise a crash may take a new topic, though not one with an acknowledged message.
    pub(crate) has_every_topic: bool,
    pub(crate) waits_for_slave: bool,
    /// For a slave, the broker that it copies.
    pub(crate) master: Option<NodeId>,
    /// Whether it stands for all members of a replica set. Then only code 0 is a promise, and no fault excuses it.
    pub(crate) is_replica_set: bool,
}

#[derive(Clone)]
pub(crate) struct LogFiles {
    pub(crate) disk: FakeDisk,
    pub(crate) folder: PathBuf,
    pub(crate) file_size: u64,
}

pub(super) struct Log {
    pub(super) settings: BrokerSettings,
    pub(super) records: Vec<Stored>,
    pub(super) clock: Clock,
    /// The first final decision that has reached each transaction.
    pub(super) decisions: BTreeMap<u64, Decision>,
    /// Every final decision that has reached any member of a replica set. Which of them counts depends on the faults.
    pub(super) decisions_at_members: BTreeSet<(u64, Decision)>,
    /// Positions whose record was served, and then lost in a power loss. A consumer may be past them.
    pub(super) served_and_lost: BTreeSet<(QueueName, u64)>,
    /// The messages that the broker has answered with code 0.
    pub(super) acknowledged: BTreeSet<i32>,
    pub(super) has_lost_records: bool,
    /// Whether a fault may have taken a note of how far its delays and timers had come.
    pub(super) may_repeat_delays: bool,
    /// Whether a fault may have taken its note of which messages are in flight.
    pub(super) may_lose_journal: bool,
    has_lost_power: bool,
    /// Whether it is a replica set whose first master has been replaced or restarted.
    pub(super) has_changed_master: bool,
}

/// A broker's Unix clock. A jump forward makes delays due, and a jump back does not make them wait.
#[derive(Default)]
pub(super) struct Clock {
    /// The true time, plus all of its jumps forward.
    pub(super) passed_ms: i64,
    error_ms: i64,
    skipped_ms: i64,
}

pub(super) struct Stored {
    record: Record,
    pub(super) promise: Promise,
    pub(super) is_served: bool,
    /// The group has acknowledged it, or the broker has taken it back.
    pub(super) is_finished: bool,
    /// To the POP group.
    pub(super) deliveries: Deliveries,
    /// What the disk holds in its place, if a byte of it has been flipped.
    damaged: Option<Bytes>,
}

/// What a record must survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Promise {
    Nothing,
    Crash,
    PowerLoss,
}

impl Checker {
    pub(crate) fn add_broker(&mut self, broker: NodeId, settings: BrokerSettings) {
        let (records, decisions, served_and_lost, acknowledged) = Default::default();
        let log = Log {
            // What is in flight in a new topic goes with that topic.
            may_lose_journal: !settings.has_every_topic,
            settings,
            records,
            clock: Clock::default(),
            decisions,
            decisions_at_members: BTreeSet::new(),
            served_and_lost,
            acknowledged,
            has_lost_records: false,
            may_repeat_delays: false,
            has_lost_power: false,
            has_changed_master: false,
        };
        self.logs.insert(broker, log);
    }

    /// A node's turn begins at the true time `now`, with a Unix clock that is off by `error_ms`.
    pub(crate) fn note_clock(&mut self, node: NodeId, now: Duration, error_ms: i64) {
        if let Some(Log { clock, .. }) = self.logs.get_mut(&self.broker_of(node)) {
            clock.skipped_ms += (error_ms - clock.error_ms).max(0);
            clock.error_ms = error_ms;
            clock.passed_ms = now.as_millis() as i64 + clock.skipped_ms;
        }
    }

    pub(crate) fn may_repeat_delays(&mut self, broker: NodeId) {
        self.log_mut(broker).may_repeat_delays = true;
    }

    pub(crate) fn lost_power(&mut self, broker: NodeId) {
        self.log_mut(broker).has_lost_power = true;
        self.may_lose_journal(broker);
    }

    /// A store that has closed, or has opened, has synced all that it holds.
    pub(crate) fn closed_cleanly(&mut self, broker: NodeId) {
        self.read_log(broker);
        self.log_mut(broker).records.iter_mut().for_each(|stored| stored.promise = Promise::PowerLoss);
    }

    /// Reads the whole log again.
    pub(crate) fn recovered(&mut self, broker: NodeId) {
        let Log { records, settings, .. } = &self.logs[&broker];
        self.cut(broker, records.iter().take_while(|stored| settings.files.holds(stored)).count());
        self.closed_cleanly(broker);
        let log = self.log_mut(broker);
        log.has_lost_power = false;
        log.forget_unstored_decisions();
    }

    /// Catches up with the end of the log. A failed write may have left records there that are erased again.
    pub(crate) fn read_log(&mut self, node: NodeId) {
        if !self.writes_log(node) {
            return;
        }
        let broker = self.broker_of(node);
        let Log { records, settings, .. } = &self.logs[&broker];
        self.cut(broker, records.iter().rposition(|stored| settings.files.holds(stored)).map_or(0, |last| last + 1));
        while let Log { records, settings, .. } = &self.logs[&broker]
            && let Some(record) = settings.files.next_record(records.last().map_or(0, |last| last.end()))
        {
            self.report.trace(format_args!("stores {record}"));
            if settings.master.is_none() {
                self.check_new_record(broker, &record);
            }
            let log = self.log_mut(broker);
            let is_finished =
                !log.settings.syncs_sends && log.served_and_lost.contains(&(record.queue.clone(), record.queue_offset));
            log.records.push(Stored {
                record,
                promise: Promise::Nothing,
                is_served: false,
                is_finished,
                deliveries: Deliveries::default(),
                damaged: None,
            });
        }
    }

    pub(super) fn log_mut(&mut self, broker: NodeId) -> &mut Log {
        self.logs.get_mut(&self.broker_of(broker)).expect("it is a broker")
    }

    fn cut(&mut self, broker: NodeId, count: usize) {
        let log = self.logs.get_mut(&broker).expect("it is a broker");
        for Stored { record, promise, is_served, .. } in log.records.split_off(count) {
            self.report.trace(format_args!("no longer has {record}"));
            self.report.count("store: records lost without a promise");
            log.has_lost_records |= log.has_lost_power;
            let allowed = if log.has_lost_power { Promise::Crash } else { Promise::Nothing };
            assert!(promise <= allowed, "lost: {record} was to survive a {promise:?}");
            if is_served {
                log.served_and_lost.insert((record.queue, record.queue_offset));
            }
        }
    }
}

impl Clock {
    pub(super) fn true_ms(&self) -> i64 {
        self.passed_ms - self.skipped_ms
    }
}

impl Log {
    /// Whether consumers must get a message that is stored.
    pub(super) fn is_owed(&self, number: i32) -> bool {
        self.settings.has_every_topic || self.acknowledged.contains(&number)
    }

    pub(super) fn at(&self, log_offset: u64) -> Option<&Stored> {
        self.records.get(self.records.binary_search_by_key(&log_offset, |stored| stored.log_offset).ok()?)
    }

    pub(super) fn at_mut(&mut self, log_offset: u64) -> Option<&mut Stored> {
        let index = self.records.binary_search_by_key(&log_offset, |stored| stored.log_offset).ok()?;
        self.records.get_mut(index)
    }

    pub(super) fn queue(&self, name: &QueueName) -> impl DoubleEndedIterator<Item = &Stored> {
        self.records.iter().filter(move |stored| stored.queue == *name)
    }

    pub(super) fn copies(&self, number: i32) -> impl Iterator<Item = &Stored> {
        self.records.iter().filter(move |stored| stored.entry.number == number)
    }
}

impl Stored {
    pub(super) fn promise(&mut self, promise: Promise) {
        self.promise = self.promise.max(promise);
    }

    /// No consumer is owed it any more.
    pub(super) fn damage(&mut self, position: usize, bits: u8) {
        let mut bytes = self.bytes.to_vec();
        bytes[position] ^= bits;
        self.damaged = Some(bytes.into());
        self.is_finished = true;
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.damaged.is_some()
    }
}

impl Deref for Stored {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl LogFiles {
    /// The file that holds a log offset, and the position there.
    pub(super) fn locate(&self, offset: u64) -> (PathBuf, u64) {
        let within = offset % self.file_size;
        (self.folder.join(format!("{:020}", offset - within)), within)
    }

    pub(super) fn holds(&self, stored: &Stored) -> bool {
        let expected = stored.damaged.as_ref().unwrap_or(&stored.bytes);
        self.read(stored.log_offset, expected.len() as u64).is_some_and(|bytes| bytes == expected)
    }

    pub(super) fn next_record(&self, offset: u64) -> Option<Record> {
        let mut prefix = self.read(offset, 8)?;
        match (u64::from(prefix.get_u32()), prefix.get_u32()) {
            (size, END_OF_FILE_MAGIC) if size == self.room(offset) => self.next_record(offset + size),
            (size, Record::MAGIC) => Record::take(&mut self.read(offset, size)?).filter(|it| it.log_offset == offset),
            _ => None,
        }
    }

    fn read(&self, offset: u64, size: u64) -> Option<Bytes> {
        let (file, within) = self.locate(offset);
        let mut bytes = (size <= self.room(offset)).then(|| vec![0; size as usize])?;
        self.disk.open(&file).ok()?.read(within, &mut bytes).ok()?;
        Some(bytes.into())
    }

    fn room(&self, offset: u64) -> u64 {
        self.file_size - offset % self.file_size
    }
}
