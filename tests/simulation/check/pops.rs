//! The POP group: its frames, put to each message's [`Deliveries`], and that no message is skipped.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogive_sim::network::NodeId;
use serde::Deserialize;

use super::deliveries::{ACK_SAFE_MS, Deliveries, Delivery, Handle, RequestId};
use super::format::{Frame, QueueName, Record};
use super::log::{Log, Promise, Stored};
use super::{Checker, POP_GROUP, TOPICS};

pub(super) const POP: i32 = 200_050;
pub(super) const ACK: i32 = 200_051;
pub(super) const CHANGE: i32 = 200_053;
pub(super) const BATCH_ACK: i32 = 200_151;
pub(super) const JOURNAL_TOPIC: &str = "rmq_sys_pop_journal";

/// What the programs tell.
impl Checker {
    /// From now on, every message is owed to that group too.
    pub(crate) fn add_pop_group(&mut self) {
        self.has_pop_group = true;
    }

    /// A fault has struck after which a start need not know what was in flight.
    pub(crate) fn may_lose_journal(&mut self, broker: NodeId) {
        self.log_mut(broker).may_lose_journal = true;
    }

    /// A broker's process was killed. `was_held_up` says that it or its disk stood still within its last second.
    pub(crate) fn killed(&mut self, broker: NodeId, was_held_up: bool) {
        let log = self.logs.get_mut(&broker).expect("it is a broker");
        let lost_since_ms = if was_held_up { 0 } else { log.clock.true_ms() - ACK_SAFE_MS };
        for stored in &mut log.records {
            if stored.deliveries.lose_ack_since(lost_since_ms) && !log.may_lose_journal {
                self.report.count("pop: acks that must outlive a crash");
            }
        }
    }

    pub(crate) fn started(&mut self, broker: NodeId) {
        let log = self.log_mut(broker);
        if log.may_lose_journal {
            log.records.iter_mut().for_each(|stored| stored.deliveries.lose_state());
        }
    }
}

/// What the wire tells.
impl Checker {
    pub(super) fn check_popped(&mut self, broker: NodeId, request: &Frame, answer: &Frame) {
        let mut rest = answer.body.clone();
        let mut last_queue = None;
        while !rest.is_empty() {
            let record = Record::take(&mut rest).expect("a torn record is popped");
            let is_first_of_queue = last_queue.replace(record.queue.1) != Some(record.queue.1);
            if is_first_of_queue && request.text("order") == "true" {
                if let Some(earlier) = self.logs[&broker].unpopped_before(&record.queue, record.queue_offset) {
                    panic!("orderly POP: {record} is handed out before {earlier} is finished");
                }
                self.report.count("pop: deliveries in order");
            }
            let attempts = self.history(record.entry.number).attempts.iter().filter(|it| it.broker == broker);
            let sent_ms = attempts.filter_map(|attempt| attempt.arrived_ms).min().expect("it is accounted for");
            let log = self.log_mut(broker);
            let delivery = Delivery {
                handle: answer.number("popTime"),
                retries: record.retries,
                invisible_ms: request.number("invisibleTime"),
                earliest_ms: request.arrived_ms.max(sent_ms),
                left_ms: log.clock.passed_ms,
            };
            // A deposed master still serves, and a new one lacks the end of the journal.
            let may_repeat = log.has_changed_master;
            // Not the bytes, since a redelivery has its count in them.
            let stored = log.at_mut(record.log_offset).filter(|it| {
                (&it.entry, &it.queue, it.queue_offset) == (&record.entry, &record.queue, record.queue_offset)
            });
            let stored = stored.unwrap_or_else(|| panic!("{record} is popped, but is not in the log"));
            stored.promise(Promise::Crash);
            if may_repeat {
                stored.deliveries.lose_state();
            }
            let kind = stored.deliveries.deliver(delivery).unwrap_or_else(|breach| panic!("POP: {record} {breach}"));
            self.report.count(kind);
        }
    }

    pub(super) fn ack_arrived(&mut self, broker: NodeId, request: &Frame) {
        for named in named_deliveries(request) {
            if self.deliveries(broker, &named).is_some_and(|it| !it.ack_arrived(named.handle)) {
                self.report.count("pop: acks with a stale or made-up handle");
            }
        }
    }

    pub(super) fn ack_answered(&mut self, broker: NodeId, request: &Frame) {
        let clock = &self.logs[&broker].clock;
        let (now_ms, true_ms) = (clock.passed_ms, clock.true_ms());
        for named in named_deliveries(request) {
            if self.deliveries(broker, &named).is_some_and(|it| it.ack_answered(named.handle, now_ms, true_ms)) {
                self.report.count(if request.code == ACK { "pop: acks" } else { "pop: acks in batches" });
            }
        }
    }

    pub(super) fn change_arrived(&mut self, broker: NodeId, id: RequestId, request: &Frame) {
        let named = Named::in_header(request);
        if let Some(deliveries) = self.deliveries(broker, &named) {
            deliveries.change_arrived(id, named.handle, changed_until_ms(request));
        }
    }

    pub(super) fn change_succeeded(&mut self, broker: NodeId, id: RequestId, request: &Frame, answer: &Frame) {
        let named = Named::in_header(request);
        let deliveries = self.deliveries(broker, &named).expect("a message whose time is changed is in the log");
        deliveries.change_succeeded(id, named.handle, answer.number("popTime"), changed_until_ms(request));
        self.report.count("pop: changes");
    }

    /// `None` if a power loss has taken the message.
    fn deliveries(&mut self, broker: NodeId, named: &Named) -> Option<&mut Deliveries> {
        let mut records = self.log_mut(broker).records.iter_mut();
        records.find(|it| it.queue_offset == named.offset && it.queue == named.queue).map(|it| &mut it.deliveries)
    }
}

impl Log {
    pub(super) fn still_unpopped(&self) -> Option<String> {
        let mut owed = self.records.iter().filter(|it| TOPICS.contains(&it.topic()) && self.is_owed(it.entry.number));
        owed.find(|it| !self.may_be_popped_for_good(it)).map(|it| format!("the POP group to finish {}", **it))
    }

    fn unpopped_before<'a>(&'a self, queue: &'a QueueName, offset: u64) -> Option<&'a Record> {
        self.queue(queue).find(|it| it.queue_offset < offset && !self.may_be_popped_for_good(it)).map(|it| &**it)
    }

    fn may_be_popped_for_good(&self, stored: &Stored) -> bool {
        stored.deliveries.may_be_acknowledged()
            || stored.is_damaged()
            || self.copies(stored.entry.number).any(|copy| copy.pop_dead_letter_of() == Some(stored.log_offset))
    }
}

impl Record {
    /// If it is a dead letter of the POP group, the log offset of the message that it was copied from.
    pub(super) fn pop_dead_letter_of(&self) -> Option<u64> {
        self.topic().strip_prefix("%DLQ%").filter(|&group| group == POP_GROUP)?;
        u64::from_str_radix(&self.entry.property("ORIGIN_MESSAGE_ID")?[16..], 16).ok()
    }
}

/// A delivery, as an ack or a change names it.
struct Named {
    queue: QueueName,
    offset: u64,
    handle: Handle,
}

impl Named {
    fn in_header(request: &Frame) -> Self {
        let handle = request.text("extraInfo").split(' ').nth(1).and_then(|field| field.parse().ok());
        Self {
            queue: (request.text("topic").into(), request.number("queueId")),
            offset: request.number("offset"),
            handle: handle.expect("a handle's second field is its popTime"),
        }
    }
}

fn named_deliveries(request: &Frame) -> Vec<Named> {
    #[derive(Deserialize)]
    struct Batch {
        acks: Vec<Entry>,
    }

    /// The topic, the queue, the start offset, the `popTime` and the bits.
    #[derive(Deserialize)]
    struct Entry {
        t: String,
        q: u32,
        so: u64,
        pt: Handle,
        b: String,
    }

    if request.code == ACK {
        return vec![Named::in_header(request)];
    }
    let batch: Batch = serde_json::from_slice(&request.body).expect("a batch of acks is JSON");
    let mut named = Vec::new();
    for entry in batch.acks {
        let bits = BASE64_STANDARD.decode(&entry.b).expect("its bits are Base64");
        for index in (0..8 * bits.len()).filter(|index| bits[index / 8] >> (index % 8) & 1 == 1) {
            named.push(Named { queue: (entry.t.clone(), entry.q), offset: entry.so + index as u64, handle: entry.pt });
        }
    }
    named
}

fn changed_until_ms(request: &Frame) -> i64 {
    request.arrived_ms + request.number::<i64>("invisibleTime")
}
