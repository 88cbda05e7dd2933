//! A timer whose cancellation was acknowledged is never delivered.

use super::delay::patient_rig;
use super::*;
use crate::message::RecallHandle;
use crate::message::name::TIMER_TOPIC;

const CANCELLATIONS: u32 = 55;
const MINUTE: Duration = Duration::from_secs(60);

impl Rig {
    /// Sends a timer whose body is its unique key, and gives its handle.
    fn send_timer(&mut self, key: &str, delay: Duration) -> String {
        let response = self.send_with(&[("UNIQ_KEY", key), ("TIMER_DELAY_MS", &delay.as_millis().to_string())], key);
        response.fields.get("recallHandle").unwrap().into()
    }

    fn post_recall(&mut self, handle: &str) {
        self.post(RequestCode::RECALL_MESSAGE, &RecallRequest::default().topic(TOPIC).handle(handle), "");
    }

    fn recall(&mut self, handle: &str) -> Frame {
        self.post_recall(handle);
        only(self.responses())
    }

    fn send_and_recall(&mut self, key: &str, delay: Duration) {
        let handle = self.send_timer(key, delay);
        assert_eq!(self.recall(&handle).head.code, 0);
    }

    fn jump_clock(&mut self, by_ms: i64) {
        self.now.unix_ms += by_ms;
        self.broker.handle_timeout(self.now);
        self.run();
    }

    fn cancellation_count(&self) -> usize {
        self.broker.stats().timer_cancellations
    }
}

#[test]
fn a_recall_cancels_its_timer_and_no_other() {
    let mut rig = Rig::new();
    let handle = rig.send_timer("a", SECOND * 75);
    let expected = RecallHandle {
        topic: TOPIC.into(),
        broker: rig.broker.config().name.clone(),
        due_ms: rig.now.unix_ms + 75_000,
        unique_key: "a".into(),
    };
    assert_eq!(handle.parse(), Ok(expected));
    rig.send_timer("b", SECOND * 75);
    rig.send_timer("a", SECOND * 76);
    let properties = Some("UNIQ_KEY\u{1}a\u{2}TIMER_DELAY_SEC\u{1}75");
    rig.send(SendRequest { topic: "other", properties, ..SEND }, "a");

    // By now it is in its second queue.
    rig.wait(SECOND * 72);
    for _ in 0..2 {
        let response = rig.recall(&handle);
        assert_eq!((response.head.code, response.fields.get("msgId")), (0, Some("a")));
    }
    rig.wait(MINUTE * 2);
    assert_eq!(rig.delivered(), ["b", "a"]);
    assert_eq!(bodies(&rig.stored("other", 0)), ["a"]);
    let stats = rig.broker.stats();
    assert_eq!((stats.cancelled_timers, stats.timer_cancellations, stats.messages_in), (1, 0, 4));
}

#[test]
fn only_a_timer_with_a_unique_key_gets_a_handle() {
    let mut rig = Rig::new();
    let key = ("UNIQ_KEY", "a");
    for properties in [&[key][..], &[key, ("DELAY", "1")], &[key, ("TIMER_DELAY_MS", "0")], &[("TIMER_DELAY_MS", "9")]]
    {
        let response = rig.send_with(properties, "x");
        assert_eq!((response.head.code, response.fields.get("recallHandle")), (0, None));
    }
}

#[test]
fn a_send_cancels_by_topic_and_key_or_by_key_alone_and_is_not_delivered() {
    let mut rig = Rig::new();
    let [due, same_second] = [5000, 4001].map(|ms| (rig.now.unix_ms + ms).to_string());
    for key in ["a", "b", "c"] {
        rig.send_with(&[("UNIQ_KEY", key), ("TIMER_DELIVER_MS", &due)], key);
    }
    let mut cancel = |named, time| rig.send_with(&[("TIMER_DEL_UNIQKEY", named), ("TIMER_DELIVER_MS", time)], "x");
    assert_eq!(codes(&[cancel("orders+a", &due), cancel("b", &same_second)]), [0, 0]);
    assert_refused(&cancel("other+c", &due), ResponseCode::MESSAGE_ILLEGAL, "another topic");
    assert_refused(&cancel("c", "1"), ResponseCode::MESSAGE_ILLEGAL, "before that has come");
    rig.wait(MINUTE);
    assert_eq!(rig.delivered(), ["c"]);
}

#[test]
fn a_recall_that_cannot_work_is_refused() {
    let mut rig = Rig::new();
    let text = rig.send_timer("a", SECOND);
    let handle: RecallHandle = text.parse().unwrap();
    for (wrong, cause) in [
        (RecallHandle { topic: "other".into(), ..handle.clone() }, "for the topic \"other\""),
        (RecallHandle { broker: "other".into(), ..handle.clone() }, "not for this broker"),
        (RecallHandle { due_ms: i64::MAX, ..handle.clone() }, "timerMaxDelaySec"),
        (RecallHandle { unique_key: "k".repeat(257), ..handle.clone() }, "256 bytes"),
    ] {
        assert_refused(&rig.recall(&wrong.to_string()), ResponseCode::ILLEGAL_OPERATION, cause);
    }
    assert_refused(&rig.recall("?"), ResponseCode::ILLEGAL_OPERATION, "not a recall handle");
    rig.wait(SECOND);
    assert_refused(&rig.recall(&text), ResponseCode::ILLEGAL_OPERATION, "too late");
    rig.wait(SECOND);
    assert_eq!(rig.delivered(), ["a"]);

    assert_refused(&Rig::new().recall(&text), ResponseCode::TOPIC_NOT_EXIST, TOPIC);
    let mut rig = Rig::with(BrokerConfig::default().with_recalls(false));
    assert_refused(&rig.recall(&text), ResponseCode::NO_PERMISSION, "recallMessageEnable");
}

#[test]
fn a_timer_that_comes_due_waits_for_its_cancellation_to_be_written() {
    for is_store_full in [false, true] {
        let mut rig = Rig::new();
        let handle = rig.send_timer("a", MILLISECOND * 50);
        if is_store_full {
            rig.fill_store();
        }
        rig.disk = Disk::Stalled;
        rig.post_recall(&handle);
        rig.wait(SECOND);
        rig.disk = Disk::Working;
        assert_eq!(only(rig.responses()).head.code != 0, is_store_full);
        if is_store_full {
            rig.make_room();
        }
        rig.wait(SECOND * 2);
        assert_eq!(rig.delivered().len(), usize::from(is_store_full));
    }
}

#[test]
fn under_sync_flush_a_recall_waits_for_the_sync() {
    let mut rig = Rig::with(sync_flush());
    let handle = rig.send_timer("a", MINUTE);
    rig.disk = Disk::Unsynced;
    rig.post_recall(&handle);
    assert!(rig.responses().is_empty());
    rig.end_syncs(Ok(()));
    assert_eq!(codes(&rig.responses()), [0]);
}

#[test]
fn a_cancellation_outlasts_any_stop_however_long() {
    let lose_offsets = |rig: &mut Rig| {
        rig.store.remove_document("consumerOffset.json");
        rig.crash();
    };
    let stops: [fn(&mut Rig); 3] = [Rig::restart, Rig::crash, lose_offsets];
    for stop in stops {
        for (running, down) in [(0, 0), (0, 100_000), (71, 0), (200, 0)] {
            let mut rig = patient_rig();
            rig.send_and_recall("recalled", SECOND * 75);
            rig.send_timer("kept", SECOND * 75);
            rig.wait(SECOND * running);
            stop(&mut rig);
            rig.now += SECOND * down;
            rig.crash();
            rig.wait(MINUTE * 3);
            assert_eq!(BTreeSet::from_iter(rig.delivered()), ["kept".to_string()].into());
            assert_eq!(rig.cancellation_count(), 0);
        }
    }
}

#[test]
fn every_copy_that_a_crash_has_repeated_is_dropped() {
    let mut rig = patient_rig();
    let handle = rig.send_timer("a", SECOND * 79);
    rig.wait(SECOND * 71);
    rig.crash();
    rig.wait(SECOND);
    assert_eq!(rig.recall(&handle).head.code, 0);
    rig.wait(MINUTE * 2);
    assert_eq!((rig.delivered().len(), rig.broker.stats().cancelled_timers), (0, 2));
}

#[test]
fn a_start_keeps_only_the_cancellations_that_still_matter() {
    let mut rig = patient_rig();
    for (key, delay) in [("first", SECOND), ("long", HOUR), ("last", SECOND)] {
        rig.send_and_recall(key, delay);
    }
    rig.wait(MINUTE);
    rig.restart();
    assert_eq!(rig.broker.parts.catalog.offsets.cancellations().start, 1);
    // Nothing can be forgotten anew while the clock is behind.
    rig.now.unix_ms -= 600_000;
    rig.crash();
    rig.run();
    assert_eq!(rig.cancellation_count(), 1);
    rig.wait(HOUR * 2);
    assert_eq!((rig.delivered().len(), rig.cancellation_count()), (0, 0));
}

#[test]
fn a_cancellation_is_kept_while_its_timer_is_late_behind_a_misdated_one() {
    let mut rig = patient_rig();
    rig.jump_clock(1_800_000);
    rig.send_timer("misdated", SECOND * 3000);
    rig.jump_clock(-1_800_000);
    rig.send_and_recall("recalled", SECOND * 3000);
    rig.wait(SECOND * 2000);
    rig.restart();
    rig.wait(SECOND * 2000);
    assert_eq!((rig.broker.stats().cancelled_timers, rig.cancellation_count()), (0, 1));
    rig.wait(HOUR);
    assert_eq!((rig.delivered(), rig.cancellation_count()), (vec!["misdated".to_string()], 0));
}

#[test]
fn a_clock_that_jumps_neither_delivers_a_recalled_timer_nor_recalls_a_delivered_one() {
    let mut rig = patient_rig();
    rig.send_and_recall("recalled", HOUR);
    let fired = rig.send_timer("fired", HOUR * 2);
    rig.jump_clock(86_400_000);
    rig.wait(MINUTE);
    rig.jump_clock(-86_400_000);
    assert_refused(&rig.recall(&fired), ResponseCode::ILLEGAL_OPERATION, "too late");
    rig.send_and_recall("later", HOUR);
    rig.wait(HOUR * 3);
    assert_eq!(rig.delivered(), ["fired"]);
}

#[test]
fn a_damaged_cancellation_costs_only_itself() {
    let mut rig = Rig::new();
    for key in ["a", "b", "c"] {
        rig.send_and_recall(key, MINUTE);
    }
    let log_offset = rig.store.entry_mut(TIMER_TOPIC, CANCELLATIONS, 1).log_offset;
    rig.store.damage(log_offset, |record| record[90] ^= 1);
    rig.crash();
    rig.wait(MINUTE * 2);
    assert_eq!((rig.delivered(), rig.broker.stats().bad_records), (vec!["b".to_string()], 1));
}

#[test]
fn a_saved_position_beyond_a_log_that_was_cut_hides_no_new_cancellation() {
    let mut rig = Rig::new();
    rig.inherit("consumerOffset.json", r#"{"ogiveCancellations":{"start":7,"end":9,"first_second":9000000000}}"#);
    rig.send_and_recall("a", MINUTE);
    rig.crash();
    rig.wait(MINUTE * 2);
    assert_eq!((rig.delivered().len(), rig.broker.stats().cancelled_timers), (0, 1));
}
