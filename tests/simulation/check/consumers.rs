//! At least once: what brokers serve, what the group commits, and the order in which it gets messages.

use std::ops::Range;

use super::format::{Frame, QueueName, Record, Send};
use super::log::{Log, Promise};
use super::stored::LEVELS_TOPIC;
use super::{Checker, TOPICS};
use ogive_sim::network::NodeId;

/// The record of a message that an application has been handed.
#[derive(Clone, Copy)]
pub(crate) struct Delivered {
    pub(crate) number: i32,
    pub(crate) broker: NodeId,
    pub(crate) log_offset: u64,
}

impl Checker {
    pub(crate) fn handed_out(&self, message: Delivered, topic: &str, is_orderly: bool) {
        let Delivered { number, broker, log_offset } = message;
        assert_eq!(topic, self.history(number).intent.topic, "#{number} seems to come from another topic");
        let log = &self.logs[&broker];
        // A power loss may have taken it since it was pulled.
        let Some(stored) = log.at(log_offset).filter(|it| it.entry.number == number && it.is_served) else { return };
        self.report.count(if stored.is_finished { "consumers: duplicates" } else { "consumers: deliveries" });
        if is_orderly {
            if let Some(earlier) = log.unfinished_before(&stored.queue, stored.queue_offset) {
                panic!("orderly: {} is handed out before {earlier} is finished", **stored);
            }
            self.report.count("consumers: deliveries in order");
        }
    }

    pub(crate) fn acknowledged(&mut self, Delivered { number, broker, log_offset }: Delivered) {
        if let Some(stored) = self.log_mut(broker).at_mut(log_offset).filter(|it| it.entry.number == number) {
            stored.is_finished = true;
        }
    }

    pub(super) fn check_commit(&self, broker: NodeId, request: &Frame) {
        let offset = request.number("commitOffset");
        if let Some(unfinished) = self.logs[&broker].unfinished_before(&queue_of(request), offset) {
            panic!("at least once: offset {offset} is committed, past {unfinished}");
        }
        self.report.count("consumers: commits");
    }

    /// A pull gets the very records of the log, from the offset that it asked for and with no gap but damage.
    pub(super) fn check_pulled(&mut self, broker: NodeId, request: &Frame, answer: &Frame) {
        let (log, queue) = (self.log_mut(broker), queue_of(request));
        let (mut rest, mut offset) = (answer.body.clone(), request.number("queueOffset"));
        while !rest.is_empty() {
            let record = Record::take(&mut rest).expect("a torn record is served");
            offset = log.after_damage(&queue, offset..record.queue_offset);
            assert!((&record.queue, record.queue_offset) == (&queue, offset), "{record} is served for offset {offset}");
            let stored = log.at_mut(record.log_offset).filter(|stored| ***stored == record);
            let stored = stored.unwrap_or_else(|| panic!("{record} is served, but is not in the log"));
            stored.promise(Promise::Crash);
            stored.is_served = true;
            offset += 1;
        }
        let next_offset = answer.number("nextBeginOffset");
        let offset = log.after_damage(&queue, offset..next_offset);
        assert_eq!(next_offset, offset, "a pull's next offset does not follow its records");
    }

    /// On the broker's word the consumer lets the message go, so there must be a copy as safe as a send.
    pub(super) fn check_sent_back(&mut self, broker: NodeId, request: &Frame) {
        let log = self.log_mut(broker);
        let promise = if log.settings.syncs_sends { Promise::PowerLoss } else { Promise::Crash };
        let failed = log.at_mut(request.number("offset"));
        let failed = failed.filter(|it| it.entry.property("UNIQ_KEY") == Some(request.text("originMsgId")));
        let failed = failed.unwrap_or_else(|| panic!("the broker has taken back another message than {request}"));
        failed.is_finished = true;

        let wanted = (failed.entry.number, failed.retries + 1);
        let copy = log.records.iter_mut().find(|copy| (copy.entry.number, copy.retries) == wanted && is_held(copy));
        let copy = copy.unwrap_or_else(|| panic!("#{} is taken back without a copy", wanted.0));
        copy.promise(promise);
        let name = if copy.topic() == LEVELS_TOPIC { "consumers: retries" } else { "consumers: dead letters" };
        self.report.count(name);
    }

    pub(super) fn copy_left(&mut self, broker: NodeId, copy: &Send) {
        self.history_mut(copy.entries[0].number).copied_to.push(broker);
    }

    /// The same for a copy that the consumer sent itself. It does not say of which record, so any that it fits will do.
    pub(super) fn check_copied(&mut self, broker: NodeId, request: &Frame, answer: &Frame) {
        if !self.logs[&broker].is_promise(answer.code) {
            return;
        }
        let (log, number, retries) = (self.log_mut(broker), request.number("h"), request.number::<i32>("j"));
        let promise = if log.settings.syncs_sends && answer.code == 0 { Promise::PowerLoss } else { Promise::Crash };
        let copy = log.at_mut(answer.log_offset(0));
        let copy = copy.filter(|copy| (copy.entry.number, copy.retries) == (number, retries) && is_held(copy));
        copy.unwrap_or_else(|| panic!("a copy of #{number} is acknowledged, but not stored")).promise(promise);

        let served = self.logs.values_mut().flat_map(|log| &mut log.records).filter(|stored| stored.is_served);
        for failed in served.filter(|stored| (stored.entry.number, stored.retries) == (number, retries - 1)) {
            failed.is_finished = true;
        }
        self.report.count("consumers: copies");
    }
}

impl Log {
    pub(super) fn still_unconsumed(&self) -> Option<String> {
        let is_subscribed = |topic: &str| TOPICS.contains(&topic) || topic.starts_with("%RETRY%");
        let mut unfinished = self.records.iter().filter(|stored| !stored.is_finished && is_subscribed(stored.topic()));
        unfinished
            .find(|stored| self.is_owed(stored.entry.number))
            .map(|stored| format!("a consumer to finish {}", **stored))
    }

    /// Where a reader may get to among `offsets` by passing over damaged records alone.
    fn after_damage(&self, queue: &QueueName, offsets: Range<u64>) -> u64 {
        let is_damaged = |offset: &u64| self.queue(queue).any(|it| it.queue_offset == *offset && it.is_damaged());
        offsets.start + offsets.take_while(is_damaged).count() as u64
    }

    fn unfinished_before<'a>(&'a self, queue: &'a QueueName, offset: u64) -> Option<&'a Record> {
        self.queue(queue).find(|stored| stored.queue_offset < offset && !stored.is_finished).map(|stored| &**stored)
    }
}

fn is_held(copy: &Record) -> bool {
    copy.topic() == LEVELS_TOPIC || copy.topic().starts_with("%DLQ%") && copy.pop_dead_letter_of().is_none()
}

fn queue_of(request: &Frame) -> QueueName {
    (request.text("topic").into(), request.number("queueId"))
}
