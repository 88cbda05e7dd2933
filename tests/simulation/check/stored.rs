//! What a broker may put in its log: only what it was sent, whole, and when it is due.

use super::Checker;
use super::format::Record;
use super::log::Log;
use super::pops::JOURNAL_TOPIC;
use super::sends::Kind;
use super::transactions::OP_TOPIC;
use ogive_sim::network::NodeId;

pub(super) const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const TIMERS_TOPIC: &str = "rmq_sys_timer_lanes";
const CATALOG_CHANGES_TOPIC: &str = "rmq_sys_catalog_changes";
/// In the quiet phase a delayed message is late by at most this and its own delay, which is what a small jump of the
/// clock may cost. A jump of days costs no more.
const LATENESS_MS: i64 = 4000;
/// The properties that a broker may drop or change.
const DELIVERY_OPTIONS: [&str; 2] = ["WAIT", "DELAY"];
/// Those that a consumer leaves out of its own copy as well.
const LEFT_OUT_OF_COPIES: [&str; 4] = ["TRAN_MSG", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];

impl Checker {
    pub(super) fn check_new_record(&self, broker: NodeId, record: &Record) {
        let log = &self.logs[&broker];
        let next_offset = log.queue(&record.queue).next_back().map_or(0, |last| last.queue_offset + 1);
        assert_eq!(record.queue_offset, next_offset, "{record} does not continue its queue");
        if record.topic() == OP_TOPIC {
            return log.check_op(record, &self.report);
        }

        if record.is_progress() || [JOURNAL_TOPIC, CATALOG_CHANGES_TOPIC].contains(&record.topic()) {
            return;
        }
        if record.pop_dead_letter_of().is_some() {
            self.report.count("pop: dead letters");
        }

        let (number, history) = (record.entry.number, self.history(record.entry.number));
        self.check_accounted_for(broker, number, Some(record));
        let sent = history.sent.as_ref().expect("it has been accounted for");
        let may_be_copy = record.retries > 0 && !history.copied_to.is_empty();
        let may_differ = |name| DELIVERY_OPTIONS.contains(&name) || (may_be_copy && LEFT_OUT_OF_COPIES.contains(&name));
        let mut properties = sent.properties().filter(|&(name, _)| !may_differ(name));
        let is_whole = properties.all(|(name, value)| record.entry.property(name) == Some(value));
        assert!(is_whole && sent.body == record.entry.body, "{record} is not what was sent");
        if record.topic() != history.intent.topic {
            return;
        }

        let attempts = history.attempts.iter().filter(|it| it.broker == broker && it.queue == record.queue);
        let arrived_ms = attempts.filter_map(|attempt| attempt.arrived_ms).min();
        let arrived_ms = arrived_ms.unwrap_or_else(|| panic!("{record} was not sent to that queue"));
        match history.intent.kind {
            Kind::Delayed(delay) => self.check_delayed(broker, record, arrived_ms, delay.as_millis() as i64),
            Kind::Transactional => log.check_delivery(record, &self.report),
            Kind::Plain | Kind::Oneway => {}
        }
    }

    fn check_delayed(&self, broker: NodeId, delivery: &Record, arrived_ms: i64, delay_ms: i64) {
        let (log, history) = (&self.logs[&broker], self.history(delivery.entry.number));
        let late_ms = log.clock.passed_ms - arrived_ms - delay_ms;
        // The two clocks do not begin their milliseconds together.
        assert!(late_ms >= -1, "never early: {delivery} comes {} ms before its time", -late_ms);
        self.report.count("delays: deliveries");

        let repeats = log.copies(delivery.entry.number).filter(|copy| copy.topic() == delivery.topic()).count();
        let attempts = history.attempts.iter().filter(|it| it.broker == broker && it.may_be_stored()).count();
        assert!(
            repeats < attempts || log.may_repeat_delays,
            "once: {delivery} comes again, with no fault to excuse it"
        );
        // A replica set may still be waiting to notice a fault that is over.
        let is_calm = history.intent.is_in_quiet_phase && !log.settings.is_replica_set;
        if is_calm && history.attempts.len() == 1 && repeats == 0 {
            assert!(late_ms <= delay_ms + LATENESS_MS, "on time: {delivery} comes {late_ms} ms late");
            self.report.count("delays: deliveries on time");
        }
    }

    /// A broker has a message only if an attempt reached it and was not refused, and a plain one at most that often.
    pub(super) fn check_accounted_for(&self, broker: NodeId, number: i32, new: Option<&Record>) {
        let history = self.history(number);
        let attempts = history.attempts.iter().filter(|it| it.broker == broker && it.may_be_stored()).count();
        let copies = self.logs[&broker].copies(number).map(|stored| &**stored).chain(new);
        let copies = copies.filter(|copy| copy.retries == 0 || !history.copied_to.contains(&broker));
        let count = match history.intent.kind {
            Kind::Plain | Kind::Oneway => copies.filter(|copy| copy.topic() == history.intent.topic).count(),
            Kind::Delayed(_) | Kind::Transactional => copies.take(1).count(),
        };
        assert!(count <= attempts, "#{number} is stored {count} times, from {attempts} attempts that were not refused");
    }
}

impl Record {
    /// Whether it is the broker's note of how far its delays and timers have come.
    fn is_progress(&self) -> bool {
        (self.topic(), self.queue.1) == (TIMERS_TOPIC, 54)
    }
}

impl Log {
    /// A delayed message or a retry that has yet to reach its topic.
    pub(super) fn still_delayed(&self) -> Option<String> {
        let has_arrived = |delayed: &Record| {
            let mut later = self.copies(delayed.entry.number).filter(|copy| copy.log_offset > delayed.log_offset);
            later.any(|copy| {
                Some(copy.topic()) == delayed.entry.property("REAL_TOPIC") && copy.retries == delayed.retries
            })
        };
        let mut delayed = self.records.iter().filter(|stored| [LEVELS_TOPIC, TIMERS_TOPIC].contains(&stored.topic()));
        let owed = delayed.find(|it| !it.is_progress() && !has_arrived(it) && !self.has_damaged(it.entry.number));
        owed.map(|delayed| format!("the delivery of {}", **delayed))
    }
}
