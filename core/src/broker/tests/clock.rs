//! A wrong clock does not outlast itself.

use super::delay::{patient_rig, send_back};
use super::*;
use crate::message::TransactionState::Commit;

const DAY_MS: i64 = 86_400_000;
const HALF_MINUTES: [(&str, &str); 2] = [("DELAY", "4"), ("TIMER_DELAY_SEC", "30")];
const RESTARTS: [fn(&mut Rig); 3] = [|_| {}, Rig::restart, Rig::crash];

impl Rig {
    /// Does something while the clock is off by `error_ms`.
    fn with_clock_error<T>(&mut self, error_ms: i64, act: impl FnOnce(&mut Self) -> T) -> T {
        self.now.unix_ms += error_ms;
        let result = act(self);
        self.now.unix_ms -= error_ms;
        result
    }

    fn jumps(&mut self) -> Vec<i64> {
        let jump = |event| if let Event::ClockJumped { by_ms, .. } = event { Some(by_ms) } else { None };
        self.events().into_iter().filter_map(jump).collect()
    }

    /// Checks that `body` is delivered after `wait`, to a timer's precision.
    #[track_caller]
    fn assert_comes_after(&mut self, wait: Duration, body: &str) {
        self.wait(wait - MILLISECOND);
        assert!(!self.delivered().contains(&body.into()), "{body} is early");
        self.wait(MILLISECOND * 101);
        assert!(self.delivered().contains(&body.into()), "{body} is late");
    }
}

#[test]
fn a_message_stamped_in_the_future_holds_back_no_delay_or_timer() {
    for (wait, seconds) in [(("DELAY", "3"), 10), (("TIMER_DELAY_SEC", "10"), 10), (("TIMER_DELAY_MS", "47000"), 47)] {
        for restart in RESTARTS {
            let mut rig = Rig::new();
            rig.with_clock_error(DAY_MS, |rig| rig.send_with(&[wait], "ahead"));
            rig.wait(SECOND);
            rig.send_with(&[wait], "right");
            rig.wait(SECOND * 5);
            restart(&mut rig);
            rig.assert_comes_after(SECOND * (seconds - 5), "right");
            assert_eq!(rig.delivered(), ["ahead", "right"]);
        }
    }
}

#[test]
fn a_message_stamped_in_the_future_comes_on_time_itself() {
    for (wait, seconds) in [(("DELAY", "18"), 7200), (("TIMER_DELAY_SEC", "4321"), 4321)] {
        for error_ms in [60_000, DAY_MS] {
            let mut rig = patient_rig();
            rig.with_clock_error(error_ms, |rig| rig.send_with(&[wait], "ahead"));
            rig.assert_comes_after(SECOND * seconds, "ahead");
        }
    }
}

#[test]
fn more_than_a_page_of_messages_stamped_in_the_future_keep_their_distances() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.with_clock_error(DAY_MS, |rig| {
            for _ in 0..30 {
                rig.wait(SECOND);
                rig.send_with(&[("DELAY", "5")], &"x".repeat(20_000));
            }
        });
        restart(&mut rig);
        rig.wait(SECOND * 30);
        for count in 0..=30 {
            assert_eq!(rig.bounds(TOPIC, 0).max, count);
            rig.wait(SECOND);
        }
    }
}

#[test]
fn a_clock_that_is_behind_for_a_while_makes_nothing_early_or_late() {
    for (wait, seconds) in [(("DELAY", "5"), 60), (("TIMER_DELAY_SEC", "65"), 65)] {
        for behind in [20, 50] {
            let mut rig = Rig::new();
            rig.send_with(&[wait], "x");
            rig.with_clock_error(-DAY_MS, |rig| rig.wait(SECOND * behind));
            rig.assert_comes_after(SECOND * (seconds - behind), "x");
        }
    }
}

#[test]
fn a_clock_that_was_ahead_by_less_than_the_delay_holds_back_nothing() {
    for (wait, restart) in HALF_MINUTES.into_iter().flat_map(|wait| RESTARTS.map(|restart| (wait, restart))) {
        let mut rig = Rig::new();
        rig.send_with(&[wait], "before");
        rig.wait(SECOND);
        rig.with_clock_error(15_000, |rig| rig.send_with(&[wait], "ahead"));
        rig.wait(SECOND);
        rig.send_with(&[wait], "after");
        rig.wait(SECOND * 5);
        restart(&mut rig);
        rig.send_with(&[wait], "last");
        rig.assert_comes_after(SECOND * 25, "after");
        assert_eq!(rig.delivered(), ["before", "ahead", "after"]);
    }
}

#[test]
fn a_store_time_that_is_a_little_too_late_holds_back_nothing() {
    for (wait, restart) in HALF_MINUTES.into_iter().flat_map(|wait| RESTARTS.map(|restart| (wait, restart))) {
        let mut rig = Rig::new();
        let [_, changed, _] = ["a", "b", "c"].map(|body| log_offset(&rig.send_with(&[wait], body)));
        let store_ms = rig.now.unix_ms + 16_384;
        rig.store.damage(changed, |record| record[56..64].copy_from_slice(&store_ms.to_be_bytes()));
        rig.wait(SECOND * 10);
        restart(&mut rig);
        rig.send_with(&[wait], "last");
        rig.assert_comes_after(SECOND * 20, "c");
    }
}

#[test]
fn a_message_stamped_in_the_past_makes_none_before_it_early() {
    for (wait, restart) in HALF_MINUTES.into_iter().flat_map(|wait| RESTARTS.map(|restart| (wait, restart))) {
        let mut rig = Rig::new();
        rig.send_with(&[wait], "right");
        rig.with_clock_error(-DAY_MS, |rig| rig.send_with(&[wait], "behind"));
        restart(&mut rig);
        rig.assert_comes_after(SECOND * 30, "right");
    }
}

#[test]
fn a_timer_that_changes_delay_queues_while_the_clock_is_behind_keeps_its_end() {
    for (error_ms, restart) in [-5000, -DAY_MS].into_iter().flat_map(|error| RESTARTS.map(|restart| (error, restart))) {
        let mut rig = Rig::new();
        rig.send_with(&[("TIMER_DELAY_SEC", "19")], "x");
        rig.wait(SECOND);
        rig.with_clock_error(error_ms, |rig| rig.wait(SECOND * 16));
        restart(&mut rig);
        rig.assert_comes_after(SECOND * 2, "x");
        assert_eq!(records(&rig.stored(TOPIC, 0))[0].half_log_offset, 0);
    }
}

#[test]
fn a_timer_for_a_set_time_does_not_get_behind_long_ones_while_the_clock_is_behind() {
    let mut rig = Rig::new();
    rig.send_with(&[("TIMER_DELAY_SEC", "86400")], "long");
    rig.send_with(&[("TIMER_DELIVER_MS", &(rig.now.unix_ms + 19_000).to_string())], "x");
    rig.with_clock_error(-DAY_MS, |rig| rig.wait(SECOND * 12));
    rig.assert_comes_after(SECOND * 7, "x");
}

#[test]
fn a_clock_that_is_set_back_for_good_makes_nothing_late() {
    for (wait, error_ms) in HALF_MINUTES.into_iter().flat_map(|wait| [(wait, 10_000), (wait, DAY_MS)]) {
        let mut rig = Rig::new();
        rig.send_with(&[wait], "before");
        rig.wait(SECOND * 25);
        rig.now.unix_ms -= error_ms;
        rig.send_with(&[wait], "after");
        rig.assert_comes_after(SECOND * 5, "before");
        rig.assert_comes_after(SECOND * 25 - MILLISECOND * 100, "after");
    }
}

#[test]
fn a_message_stamped_in_the_future_waits_no_more_than_its_delay_after_a_start() {
    for wait in HALF_MINUTES {
        let mut rig = Rig::new();
        rig.with_clock_error(DAY_MS, |rig| rig.send_with(&[wait], "ahead"));
        rig.wait(SECOND * 15);
        rig.restart();
        rig.wait(SECOND * 15);
        rig.send_with(&[wait], "later");
        rig.assert_comes_after(SECOND * 15, "ahead");
    }
}

#[test]
fn a_timer_that_changes_delay_queues_while_the_clock_is_ahead_keeps_its_end() {
    let mut rig = patient_rig();
    rig.send_with(&[("TIMER_DELAY_SEC", "3900")], "x");
    rig.with_clock_error(3_100_000, |rig| {
        rig.broker.handle_timeout(rig.now);
        rig.run();
    });
    assert_eq!(rig.broker.stats().delayed_copies, 1);
    rig.assert_comes_after(SECOND * 3900, "x");
}

#[test]
fn a_retry_comes_on_time_behind_one_that_was_stamped_in_the_future() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        let failed = log_offset(&rig.send(SEND, "x"));
        rig.with_clock_error(DAY_MS, |rig| send_back(rig, failed, 0));
        restart(&mut rig);
        send_back(&mut rig, failed, 0);
        rig.wait(SECOND * 10);
        assert_eq!(bodies(&rig.stored("%RETRY%billing", 0)), ["x", "x"]);
    }
}

#[test]
fn check_backs_come_on_time_though_a_half_was_stamped_in_the_future() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.with_clock_error(DAY_MS, |rig| rig.prepare("ahead"));
        rig.prepare("right");
        restart(&mut rig);
        assert_eq!(rig.asked_about(), ["ahead", "right"]);
    }
}

#[test]
fn a_jump_forward_gives_up_no_transaction() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(1));
    rig.prepare("x");
    let (half, _) = only(rig.checks());
    rig.with_clock_error(DAY_MS, |rig| rig.wait(SECOND * 20));
    assert_eq!((rig.end(half, Commit).head.code, rig.delivered()), (0, vec!["x".into()]));
}

#[test]
fn a_half_that_was_stamped_in_the_past_is_not_given_up_during_its_immunity() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(1));
    let properties = [("TRAN_MSG", "true"), ("PGROUP", "shop"), ("CHECK_IMMUNITY_TIME_IN_SECONDS", "590")];
    rig.with_clock_error(-DAY_MS, |rig| rig.send_with(&properties, "x"));
    rig.wait(SECOND * 590);
    assert_eq!(rig.broker.stats().open_transactions, 1);
    rig.wait(SECOND * 60);
    assert_eq!(rig.broker.stats().undecided_transactions, 1);
}

#[test]
fn a_test_that_moves_only_the_unix_clock_gets_to_the_last_check() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(2));
    rig.prepare("x");
    for _ in 0..3 {
        rig.now.unix_ms += 66_000;
        rig.broker.handle_timeout(rig.now);
        rig.run();
    }
    assert_eq!((rig.broker.stats().undecided_transactions, rig.broker.stats().open_transactions), (1, 0));
}

#[test]
fn each_jump_is_reported_with_its_size() {
    let mut rig = Rig::new();
    rig.with_clock_error(1500, |rig| rig.send(SEND, "a step too small to matter"));
    rig.wait(SECOND * 10);
    rig.with_clock_error(DAY_MS, |rig| rig.send(SEND, "x"));
    rig.wait(SECOND * 10);
    assert_eq!((rig.jumps(), rig.broker.stats().clock_jumps), (vec![DAY_MS, -DAY_MS], 2));
    rig.crash();
    assert_eq!(rig.jumps(), [10_000 - DAY_MS]);
}

#[test]
fn a_search_by_time_is_not_misled_by_wrong_store_times() {
    for (error_ms, wrong) in [DAY_MS, -DAY_MS].into_iter().flat_map(|error| (1..9).map(move |at| (error, at..at + 2))) {
        let mut rig = Rig::new();
        let start_ms = rig.now.unix_ms;
        for offset in 0..11 {
            rig.with_clock_error(if wrong.contains(&offset) { error_ms } else { 0 }, |rig| rig.send(SEND, "x"));
            rig.wait(SECOND * 3);
        }
        for offset in (0..11).filter(|offset| !wrong.contains(offset)) {
            let found = rig.offset_at(start_ms + offset * 3000);
            // Nothing tells on which side of the time the wrong ones belong.
            let earliest = if offset == wrong.end { wrong.start } else { offset };
            assert!((earliest..=offset).contains(&found), "{found} for {offset}, with {wrong:?} off by {error_ms}");
        }
        assert_eq!(rig.offset_at(i64::MAX), 11);
    }
}
