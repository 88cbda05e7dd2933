//! What much work of one kind costs everyone else.

use super::consume::{WAITING, consumer};
use super::transaction::ROUND;
use super::*;

fn notice_count(rig: &mut Rig, members: &[ConnectionId]) -> Vec<usize> {
    members.iter().map(|&member| rig.requests_on(member).len()).collect()
}

#[test]
fn a_crowd_that_joins_or_leaves_a_group_gets_few_notices_and_each_member_gets_the_last() {
    let mut rig = Rig::new();
    let join = |serial| {
        let member = rig.connect();
        rig.heartbeat(&format!("c{serial}"), &[], consumer("*", 1));
        member
    };
    let members = Vec::from_iter((0..500).map(join));
    assert!(notice_count(&mut rig, &members).iter().sum::<usize>() < 300);
    rig.wait(SECOND);
    assert_eq!(notice_count(&mut rig, &members), [1; 500]);

    rig.wait(SECOND);
    let (leaving, staying) = members.split_at(400);
    leaving.iter().for_each(|&member| rig.broker.handle_closed(rig.now, member, "gone"));
    rig.wait(SECOND);
    assert_eq!(notice_count(&mut rig, staying), [2; 100]);
}

#[test]
fn a_client_that_leaves_takes_only_its_own_pulls_with_it() {
    let mut rig = Rig::new();
    rig.send(SEND, "x");
    let clients = [(); 2].map(|()| {
        rig.connect();
        rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_id: 1, ..WAITING }, "");
        rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
        rig.client
    });
    rig.broker.handle_closed(rig.now, clients[0], "gone");
    let stats = rig.broker.stats();
    assert_eq!((stats.parked_pulls, stats.pending_reads), (1, 1));
    assert_eq!(bodies(&only(rig.responses()).body), ["x"]);
}

#[test]
fn a_backlog_of_delays_leaves_sends_their_whole_capacity() {
    const BACKLOG: u64 = 3 * 1500;
    let mut rig = Rig::with(BrokerConfig::default().with_send_queue_capacity(100));
    for serial in 0..BACKLOG {
        rig.send_with(&[("DELAY", ["1", "2", "3"][serial as usize % 3])], "x");
    }
    rig.now += HOUR;
    rig.crash();

    let mut round_count = 0;
    while rig.bounds(TOPIC, 0).max < BACKLOG {
        assert!(rig.broker.stats().pending_appends <= 512);
        (0..100).for_each(|_| rig.post(RequestCode::SEND_MESSAGE, &SendRequest { queue_id: 1, ..SEND }, "x"));
        rig.run_batch();
        round_count += 1;
    }
    assert_eq!(codes(&rig.responses()), vec![0; 100 * round_count]);
}

/// 300 transactions are open, and their only producer reads nothing.
fn with_stalled_producer(max_checks: u32) -> Rig {
    let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(max_checks));
    (0..300).for_each(|serial| _ = rig.prepare(&serial.to_string()));
    rig.heartbeat("slow", &["shop"], vec![]);
    rig.stalled.insert(rig.client);
    rig
}

#[test]
fn a_slow_producer_gets_every_check_back_once_and_few_wait_in_memory() {
    let mut rig = with_stalled_producer(15);
    rig.wait(ROUND + SECOND);
    assert!(rig.broker.stats().client_bytes < 100 << 10);
    rig.resume_reading(rig.client);
    let asked: BTreeSet<_> = rig.requests_on(rig.client).iter().flat_map(|check| bodies(&check.body)).collect();
    assert_eq!((asked.len(), rig.broker.stats().check_backs), (300, 300));
}

#[test]
fn a_check_back_that_never_left_does_not_count_towards_the_limit() {
    let mut rig = with_stalled_producer(2);
    for _ in 0..5 {
        rig.post(RequestCode::HEART_BEAT, &(), r#"{"clientID":"slow","producerDataSet":[{"groupName":"shop"}]}"#);
        rig.wait(ROUND);
    }
    rig.broker.handle_closed(rig.now, rig.client, "gone");
    assert_eq!((rig.broker.stats().check_backs, rig.broker.stats().open_transactions), (0, 300));

    rig.connect();
    assert_eq!([(); 3].map(|()| rig.checks().len()), [300, 300, 0]);
    assert_eq!(rig.broker.stats().undecided_transactions, 300);
}

#[test]
fn a_slow_producer_does_not_delay_the_check_backs_of_another_group() {
    let mut rig = with_stalled_producer(15);
    rig.connect();
    rig.send_with(&[("TRAN_MSG", "true"), ("PGROUP", "other")], "x");
    rig.heartbeat("prompt", &["other"], vec![]);
    rig.wait(ROUND);
    assert_eq!(rig.requests_on(rig.client).len(), 1);
}

#[test]
fn a_check_back_that_leaves_late_still_gives_its_producer_time_to_answer() {
    let config = BrokerConfig::default().with_max_transaction_checks(1).with_transaction_check_interval(SECOND * 8);
    let mut rig = Rig::with(config);
    let half = rig.prepare("x");
    rig.heartbeat("slow", &["shop"], vec![]);
    rig.stalled.insert(rig.client);
    rig.wait(SECOND * 15);
    rig.resume_reading(rig.client);
    rig.wait(SECOND * 2);
    assert_eq!(rig.end(half, crate::message::TransactionState::Commit).head.code, 0);
}
