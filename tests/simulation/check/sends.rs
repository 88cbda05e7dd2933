//! What has become of each message that was sent, and what a broker promises by its answer.

use std::fmt;
use std::time::Duration;

use super::Checker;
use super::format::{Entry, Frame, QueueName, Send};
use super::log::{Log, Promise};
use ogive_sim::network::{NodeId, Path};

const SYSTEM_ERROR: i32 = 1;
/// Success, and the three codes for "stored, but not as safely as asked".
const STORED: [i32; 4] = [0, 10, 11, 12];

/// What an application wants sent.
pub(crate) struct Intent {
    pub(crate) number: i32,
    pub(crate) producer: NodeId,
    pub(crate) topic: &'static str,
    pub(crate) body: Vec<u8>,
    pub(crate) kind: Kind,
    pub(crate) key: Option<i32>,
    pub(crate) skips_disk: bool,
    /// Whether every fault was over when it was made.
    pub(crate) is_in_quiet_phase: bool,
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} to {}, key {:?}", self.kind, self.topic, self.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Oneway,
    Delayed(Duration),
    Transactional,
}

/// All that is known of one message.
pub(super) struct SendHistory {
    pub(super) intent: Intent,
    /// The broker and the log offset in its receipt.
    receipt: Option<(NodeId, u64)>,
    /// As its first attempt had it.
    pub(super) sent: Option<Entry>,
    pub(super) attempts: Vec<Attempt>,
    /// The brokers to which a consumer has sent a copy of it.
    pub(super) copied_to: Vec<NodeId>,
}

pub(super) struct Attempt {
    /// Its connection and its opaque.
    request: (usize, i32),
    pub(super) broker: NodeId,
    pub(super) queue: QueueName,
    /// By the time that has [passed](super::log::Clock::passed_ms) for its broker.
    pub(super) arrived_ms: Option<i64>,
    is_refused: bool,
}

impl Attempt {
    pub(super) fn may_be_stored(&self) -> bool {
        self.arrived_ms.is_some() && !self.is_refused
    }
}

impl Log {
    /// Whether the broker promises to keep a message for which it answers `code`.
    pub(super) fn is_promise(&self, code: i32) -> bool {
        if self.settings.is_replica_set { code == 0 } else { STORED.contains(&code) }
    }
}

impl SendHistory {
    fn shares_key_with(&self, other: &Self) -> bool {
        let order_of = |Intent { producer, topic, key, .. }: &Intent| key.map(|key| (*producer, *topic, key));
        self.intent.key.is_some() && order_of(&self.intent) == order_of(&other.intent)
    }

    fn attempt_mut(&mut self, path: Path, opaque: i32) -> &mut Attempt {
        self.attempts.iter_mut().find(|it| it.request == (path.connection, opaque)).expect("what arrives has left")
    }
}

/// What the applications tell.
impl Checker {
    pub(crate) fn next_number(&self) -> i32 {
        self.sends.len() as i32 + 1
    }

    pub(crate) fn add_send(&mut self, intent: Intent) {
        self.sends.push(SendHistory { intent, receipt: None, sent: None, attempts: Vec::new(), copied_to: Vec::new() });
    }

    pub(crate) fn intent(&self, number: i32) -> &Intent {
        &self.history(number).intent
    }

    pub(crate) fn got_receipt(&mut self, number: i32, broker: NodeId, log_offset: u64) {
        self.history_mut(number).receipt = Some((broker, log_offset));
    }

    pub(crate) fn check_body(&self, number: i32, body: &[u8]) {
        assert!(self.history(number).intent.body == body, "#{number} reaches an application with another body");
    }

    /// Of the acknowledged sends with one key that share a queue, the first copies lie in the order of the calls.
    pub(crate) fn check_order(&self) {
        let first_copy = |history: &SendHistory| {
            let (broker, log_offset) = history.receipt?;
            let log = &self.logs[&broker];
            log.at(log_offset).filter(|stored| stored.entry.number == history.intent.number)?;
            log.copies(history.intent.number).next().map(|first| ((broker, &first.queue), first.queue_offset))
        };
        let keyed = self.sends.iter().filter(|history| history.intent.key.is_some());
        let placed: Vec<_> = keyed.filter_map(|history| Some((history, first_copy(history)?))).collect();
        for (index, (history, (queue, offset))) in placed.iter().enumerate() {
            let mut earlier = placed[..index].iter().filter(|(it, (of, _))| it.shares_key_with(history) && of == queue);
            if let Some((before, (_, before_offset))) = earlier.next_back() {
                let numbers = (history.intent.number, before.intent.number);
                assert!(before_offset < offset, "ordered: #{} is stored before #{}", numbers.0, numbers.1);
                self.report.count("sends: pairs in order");
            }
        }
    }

    pub(super) fn history(&self, number: i32) -> &SendHistory {
        self.sends.get((number - 1) as usize).unwrap_or_else(|| panic!("nobody has sent #{number}"))
    }

    pub(super) fn history_mut(&mut self, number: i32) -> &mut SendHistory {
        &mut self.sends[(number - 1) as usize]
    }
}

/// What the wire tells.
impl Checker {
    pub(super) fn attempt_left(&mut self, path: Path, opaque: i32, send: Send) {
        for entry in send.entries {
            let history = self.history(entry.number);
            assert_eq!(send.queue.0, history.intent.topic, "#{} goes to another topic", entry.number);
            if !history.attempts.is_empty() {
                self.report.count("sends: retries");
            }
            let history = self.history_mut(entry.number);
            history.attempts.push(Attempt {
                request: (path.connection, opaque),
                broker: path.to,
                queue: send.queue.clone(),
                arrived_ms: None,
                is_refused: false,
            });
            history.sent.get_or_insert(entry);
        }
    }

    pub(super) fn attempt_arrived(&mut self, path: Path, opaque: i32, send: &Send) {
        let passed_ms = self.logs[&path.to].clock.passed_ms;
        for entry in &send.entries {
            self.history_mut(entry.number).attempt_mut(path, opaque).arrived_ms = Some(passed_ms);
        }
    }

    pub(super) fn attempt_answered(&mut self, path: Path, send: &Send, answer: &Frame) {
        let broker = path.from;
        for (index, &Entry { number, .. }) in send.entries.iter().enumerate() {
            // A replica set promises nothing for a message that it was not asked to wait for.
            let is_unawaited = self.logs[&broker].settings.is_replica_set && self.history(number).intent.skips_disk;
            if self.logs[&broker].is_promise(answer.code) && !is_unawaited {
                self.take_promise(broker, number, index, answer);
            } else if !STORED.contains(&answer.code) && answer.code != SYSTEM_ERROR {
                self.history_mut(number).attempt_mut(path, answer.opaque).is_refused = true;
            }
            self.check_accounted_for(broker, number, None);
        }
    }

    fn take_promise(&mut self, broker: NodeId, number: i32, index: usize, answer: &Frame) {
        let log_offset = answer.log_offset(index);
        let queue_offset = answer.number::<u64>("queueOffset") + index as u64;
        let wants_disk = answer.code == 0 && !self.history(number).intent.skips_disk;

        let log = self.log_mut(broker);
        let promise = if wants_disk && log.settings.syncs_sends { Promise::PowerLoss } else { Promise::Crash };
        let stored = log.at_mut(log_offset).filter(|it| (it.entry.number, it.queue_offset) == (number, queue_offset));
        stored
            .unwrap_or_else(|| panic!("lost: #{number} is acknowledged at {log_offset}, where it is not"))
            .promise(promise);
        if answer.code == 0 {
            log.acknowledged.insert(number);
        }
        if !self.history(number).intent.skips_disk {
            self.check_replicated(broker, log_offset, answer.code);
        }
    }
}
