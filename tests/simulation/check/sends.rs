//! The producer's promises, and the broker's answers to it.

use std::time::Duration;

use super::format::{Entry, Frame, QueueName, Send};
use super::log::Promise;
use super::{Hop, Ledger};
use crate::network::NodeId;

const SYSTEM_ERROR: i32 = 1;
/// Success, and the three codes for "stored, but not as safely as asked".
pub(super) const STORED: [i32; 4] = [0, 10, 11, 12];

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
    pub(crate) is_in_calm: bool,
    pub(crate) timeout: Duration,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Oneway,
    Delayed(Duration),
    Transactional,
}

/// Those of the producer's settings that bound it.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) attempts: usize,
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

/// What an application was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Stored { broker: NodeId, log_offset: u64, queue_offset: u64 },
    Written,
    NotSent,
    Refused,
    Unknown,
}

/// All that is known of one message.
pub(super) struct Story {
    pub(super) intent: Intent,
    state: State,
    /// An earlier send with its key has failed.
    is_cut_off: bool,
    /// As its first attempt had it.
    pub(super) sent: Option<Entry>,
    pub(super) attempts: Vec<Attempt>,
    /// The brokers to which a consumer has sent a copy of it.
    pub(super) copied_to: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Intended,
    Open {
        deadline: Duration,
        route_version: u64,
    },
    Ended(Verdict),
    /// Its producer crashed.
    Orphaned,
}

pub(super) struct Attempt {
    request: (usize, i32),
    pub(super) broker: NodeId,
    pub(super) queue: QueueName,
    /// Its producer's version of the route, if that has held since the send was accepted.
    route_version: Option<u64>,
    /// By the time that has [passed](super::log::Clock::passed_ms) for its broker.
    pub(super) arrived_ms: Option<i64>,
    answer: Option<Verdict>,
}

impl Attempt {
    pub(super) fn may_be_stored(&self) -> bool {
        self.arrived_ms.is_some() && self.answer != Some(Verdict::Refused)
    }
}

impl Story {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    fn shares_key_with(&self, other: &Self) -> bool {
        let lane = |Intent { producer, topic, key, .. }: &Intent| key.map(|key| (*producer, *topic, key));
        self.intent.key.is_some() && lane(&self.intent) == lane(&other.intent)
    }

    fn attempt_mut(&mut self, hop: Hop, opaque: i32) -> &mut Attempt {
        self.attempts.iter_mut().find(|it| it.request == (hop.connection, opaque)).expect("what arrives has left")
    }
}

/// What the applications tell.
impl Ledger {
    pub(crate) fn next_number(&self) -> i32 {
        self.sends.len() as i32 + 1
    }

    pub(crate) fn intend(&mut self, intent: Intent) -> i32 {
        let (attempts, copied_to) = Default::default();
        self.sends.push(Story { intent, state: State::Intended, is_cut_off: false, sent: None, attempts, copied_to });
        self.sends.len() as i32
    }

    /// A closing producer takes every send, only to fail it, so its limits do not apply.
    pub(crate) fn accepted(&mut self, numbers: &[i32], now: Duration, is_limited: bool) {
        let Intent { producer, limits, .. } = self.story(numbers[0]).intent;
        let route_version = *self.route_versions.entry(producer).or_default();
        for &number in numbers {
            let story = self.story_mut(number);
            let Intent { topic, kind, key, timeout, .. } = story.intent;
            story.state = State::Open { deadline: now + timeout, route_version };
            self.notes.trace(format_args!("sends #{number} to {topic}: {kind:?}, key {key:?}, within {timeout:?}"));
        }
        let open = self.sends.iter().filter(|story| story.is_open() && story.intent.producer == producer);
        let (count, bytes) = open.fold((0, 0), |(count, bytes), story| (count + 1, bytes + story.intent.body.len()));
        let fits = count == numbers.len() || (count <= limits.messages && bytes <= limits.bytes);
        assert!(fits || !is_limited, "bounded: {count} messages of {bytes} bytes are in flight");
    }

    /// A process that was stalled at the deadline has until `resumed_at`.
    pub(crate) fn ended(&mut self, number: i32, key: &str, verdict: Verdict, now: Duration, resumed_at: Duration) {
        self.notes.trace(format_args!("#{number} ends: {verdict:?}"));
        let story = self.story(number);
        let State::Open { deadline, .. } = story.state else { panic!("one result: #{number} is {:?}", story.state) };
        assert!(now <= deadline.max(resumed_at), "one result: #{number} ends {:?} late", now - deadline);
        let sent_key = story.sent.as_ref().map_or(Some(key), |sent| sent.property("UNIQ_KEY"));
        assert_eq!(sent_key, Some(key), "one identity: #{number} comes back with another key");

        let (answers, has_left) = (story.attempts.iter().map(|attempt| attempt.answer), !story.attempts.is_empty());
        let (is_honest, name) = match verdict {
            Verdict::Stored { .. } => (answers.clone().any(|it| it == Some(verdict)), "sends: stored"),
            Verdict::Written => (has_left && story.intent.kind == Kind::Oneway, "sends: written"),
            Verdict::NotSent => (!has_left, "sends: not sent"),
            Verdict::Refused => (has_left && answers.clone().all(|it| it == Some(verdict)), "sends: refused"),
            Verdict::Unknown => (has_left, "sends: unknown"),
        };
        assert!(is_honest, "honest result: #{number} is {verdict:?}, after {:?}", answers.collect::<Vec<_>>());
        self.notes.count(name);

        self.story_mut(number).state = State::Ended(verdict);
        if !matches!(verdict, Verdict::Stored { .. }) {
            let (earlier, later) = self.sends.split_at_mut(number as usize);
            let failed = &earlier[number as usize - 1];
            let behind = later.iter_mut().filter(|story| story.is_open() && story.shares_key_with(failed));
            behind.for_each(|story| story.is_cut_off = true);
        }
    }

    pub(crate) fn check_body(&self, number: i32, body: &[u8]) {
        assert!(self.story(number).intent.body == body, "#{number} reaches an application with another body");
    }

    pub(crate) fn route_changed(&mut self, producer: NodeId) {
        *self.route_versions.entry(producer).or_default() += 1;
    }

    pub(crate) fn producer_ended(&mut self, producer: NodeId) {
        self.route_changed(producer);
        let open = self.sends.iter_mut().filter(|story| story.is_open() && story.intent.producer == producer);
        open.for_each(|story| story.state = State::Orphaned);
    }

    /// Of the acknowledged sends with one key that share a queue, the first copies lie in the order of the calls.
    pub(crate) fn check_order(&self) {
        let first_copy = |story: &Story| {
            let State::Ended(Verdict::Stored { broker, log_offset, .. }) = story.state else { return None };
            let log = &self.logs[&broker];
            log.at(log_offset).filter(|stored| stored.entry.number == story.intent.number)?;
            log.copies(story.intent.number).next().map(|first| ((broker, &first.queue), first.queue_offset))
        };
        let keyed = self.sends.iter().filter(|story| story.intent.key.is_some());
        let placed: Vec<_> = keyed.filter_map(|story| Some((story, first_copy(story)?))).collect();
        for (index, (story, (queue, offset))) in placed.iter().enumerate() {
            let mut earlier = placed[..index].iter().filter(|(it, (of, _))| it.shares_key_with(story) && of == queue);
            if let Some((before, (_, before_offset))) = earlier.next_back() {
                let numbers = (story.intent.number, before.intent.number);
                assert!(before_offset < offset, "ordered: #{} is stored before #{}", numbers.0, numbers.1);
                self.notes.count("sends: pairs in order");
            }
        }
    }

    pub(super) fn story(&self, number: i32) -> &Story {
        self.sends.get((number - 1) as usize).unwrap_or_else(|| panic!("nobody has sent #{number}"))
    }

    pub(super) fn story_mut(&mut self, number: i32) -> &mut Story {
        &mut self.sends[(number - 1) as usize]
    }
}

/// What the wire tells.
impl Ledger {
    pub(super) fn attempt_left(&mut self, hop: Hop, opaque: i32, send: Send) {
        let (Send { queue, entries }, first) = (&send, send.entries[0].number);
        for entry in entries {
            let (number, story) = (entry.number, self.story(entry.number));
            let State::Open { route_version, .. } = story.state else {
                panic!("nothing late: #{number} leaves, but is {:?}", story.state)
            };
            let allowed = if story.intent.kind == Kind::Oneway { 1 } else { story.intent.limits.attempts };
            assert!(story.attempts.len() < allowed, "bounded: #{number} leaves more than {allowed} times");
            assert!(story.sent.as_ref().is_none_or(|sent| sent == entry), "one identity: #{number} has changed");
            assert_eq!(queue.0, story.intent.topic, "#{number} goes to another topic");

            let route_version = Some(route_version).filter(|it| *it == self.route_versions[&hop.from]);
            let (request, broker, queue) = ((hop.connection, opaque), hop.to, queue.clone());
            let attempt = Attempt { request, broker, queue, route_version, arrived_ms: None, answer: None };
            if story.intent.key.is_some() {
                self.check_turn(story, first, &attempt);
            }
            if !story.attempts.is_empty() {
                self.notes.count("sends: retries");
            }
            let story = self.story_mut(number);
            story.sent.get_or_insert_with(|| entry.clone());
            story.attempts.push(attempt);
        }
    }

    pub(super) fn attempt_arrived(&mut self, hop: Hop, opaque: i32, send: &Send) {
        let passed_ms = self.logs[&hop.to].clock.passed_ms;
        for entry in &send.entries {
            self.story_mut(entry.number).attempt_mut(hop, opaque).arrived_ms = Some(passed_ms);
        }
    }

    pub(super) fn attempt_answered(&mut self, hop: Hop, send: &Send, answer: &Frame) {
        let broker = hop.from;
        for (index, &Entry { number, .. }) in send.entries.iter().enumerate() {
            let verdict = match answer.code {
                SYSTEM_ERROR => Verdict::Unknown,
                code if STORED.contains(&code) => self.take_promise(broker, number, index, answer),
                _ => Verdict::Refused,
            };
            self.story_mut(number).attempt_mut(hop, answer.opaque).answer = Some(verdict);
            self.check_accounted_for(broker, number, None);
        }
    }

    /// Checks the attempt of a keyed send, in a request whose first message is `first`.
    fn check_turn(&self, story: &Story, first: i32, attempt: &Attempt) {
        let number = story.intent.number;
        assert!(!story.is_cut_off, "ordered: #{number} leaves after a send ahead of it has failed");
        let same_queue = |other: &Attempt| (other.broker, &other.queue) == (attempt.broker, &attempt.queue);
        assert!(story.attempts.iter().all(same_queue), "ordered: a retry of #{number} changes its queue");
        for ahead in self.sends[..first as usize - 1].iter().filter(|other| other.shares_key_with(story)) {
            let ahead_number = ahead.intent.number;
            assert!(!ahead.is_open(), "ordered: #{number} leaves while #{ahead_number} is in flight");
            let same_route = |other: &&Attempt| other.route_version.is_some_and(|it| Some(it) == attempt.route_version);
            let agrees = ahead.attempts.first().filter(same_route).is_none_or(same_queue);
            assert!(agrees, "ordered: #{number} and #{ahead_number} have one key and one route, but two queues");
        }
    }

    fn take_promise(&mut self, broker: NodeId, number: i32, index: usize, answer: &Frame) -> Verdict {
        let log_offset = answer.log_offset(index);
        let queue_offset = answer.number::<u64>("queueOffset") + index as u64;
        let wants_disk = answer.code == 0 && !self.story(number).intent.skips_disk;

        let log = self.log_mut(broker);
        let promise = if wants_disk && log.facts.syncs_sends { Promise::PowerLoss } else { Promise::Crash };
        let stored = log.at_mut(log_offset).filter(|it| (it.entry.number, it.queue_offset) == (number, queue_offset));
        stored.unwrap_or_else(|| panic!("#{number} is acknowledged at {log_offset}, where it is not")).promise(promise);
        if answer.code == 0 {
            log.acknowledged.insert(number);
        }
        if !self.story(number).intent.skips_disk {
            self.check_replicated(broker, log_offset, answer.code);
        }
        Verdict::Stored { broker, log_offset, queue_offset }
    }
}
