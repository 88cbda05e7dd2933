use proptest::prelude::*;

use super::*;
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC, UNDECIDED_TOPIC};
use crate::message::{Compression, TransactionState};
use TransactionState::{Commit, Rollback};

pub(super) const ROUND: Duration = Duration::from_secs(60);

/// One copy of a half message, as an end request names it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Half {
    queue_offset: u64,
    pub(super) log_offset: u64,
}

fn half_properties(key: &str) -> String {
    format!("TRAN_MSG\x01true\x02PGROUP\x01shop\x02UNIQ_KEY\x01{key}")
}

impl Rig {
    pub(super) fn prepare(&mut self, body: &str) -> Half {
        self.prepare_with(&half_properties(body), SysFlag(4), body.to_string())
    }

    fn prepare_with(&mut self, properties: &str, sys_flag: SysFlag, body: impl Into<Bytes>) -> Half {
        let header = SendRequest { properties: Some(properties), sys_flag, born_ms: self.now.unix_ms, ..SEND };
        let response = self.ask(RequestCode::SEND_MESSAGE, &header, body);
        Half {
            queue_offset: response.fields.get("queueOffset").unwrap().parse().unwrap(),
            log_offset: log_offset(&response),
        }
    }

    fn post_end(&mut self, Half { queue_offset, log_offset }: Half, decision: TransactionState) {
        let header =
            EndTransactionRequest { producer_group: "shop", queue_offset, log_offset, decision, ..Default::default() };
        self.post(RequestCode::END_TRANSACTION, &header, "");
    }

    pub(super) fn end(&mut self, half: Half, decision: TransactionState) -> Frame {
        self.post_end(half, decision);
        only(self.responses())
    }

    /// The check-backs of the next round, each with its body.
    pub(super) fn checks(&mut self) -> Vec<(Half, Bytes)> {
        self.heartbeat("producer", &["shop"], vec![]);
        self.wait(ROUND);
        let parse = |check: Frame| {
            let CheckTransactionRequest { queue_offset, log_offset, .. } = check.fields.parse().unwrap();
            (Half { queue_offset, log_offset }, check.body)
        };
        self.requests_on(self.client).into_iter().map(parse).collect()
    }

    pub(super) fn asked_about(&mut self) -> Vec<String> {
        self.checks().iter().flat_map(|(_, record)| bodies(record)).collect()
    }
}

#[test]
fn a_half_is_seen_only_once_it_is_committed() {
    let mut rig = Rig::new();
    let (dropped, kept) = (rig.prepare("dropped"), rig.prepare("kept"));
    assert_eq!(rig.end(kept, TransactionState::None).head.code, 0);
    assert!(rig.delivered().is_empty());
    assert_eq!(codes(&[rig.end(kept, Commit), rig.end(dropped, Rollback)]), [0, 0]);

    let stored = rig.stored(TOPIC, 0);
    let record = only(records(&stored));
    assert_eq!((record.body, record.sys_flag, record.half_log_offset), (&b"kept"[..], SysFlag(8), kept.log_offset));
    assert_eq!(bodies(&rig.stored(HALF_OP_TOPIC, 0)), ["1", "0"]);
    assert!(rig.asked_about().is_empty());
}

#[test]
fn the_first_decision_holds_also_if_its_connection_has_more_to_read() {
    let mut rig = Rig::new();
    let [other, half] = ["other", "x"].map(|body| rig.prepare(body));
    rig.post_end(other, Rollback);
    rig.post_end(half, Rollback);
    rig.connect();
    assert_refused(&rig.end(half, Commit), ResponseCode::SYSTEM_ERROR, "first decision holds");
}

#[test]
fn the_first_decision_holds() {
    let between: [fn(&mut Rig); 4] = [
        |_| {},
        Rig::run,
        Rig::restart,
        |rig| {
            rig.run();
            rig.crash();
        },
    ];
    for pause in between {
        for (first, second, deliveries) in [(Rollback, Commit, 0), (Commit, Commit, 1), (Commit, Rollback, 1)] {
            let mut rig = Rig::new();
            let half = rig.prepare("x");
            rig.post_end(half, first);
            pause(&mut rig);
            rig.post_end(half, second);
            assert!(rig.responses().iter().any(|response| response.remark().contains("first decision holds")));
            assert_eq!(rig.delivered().len(), deliveries);
        }
    }
}

#[test]
fn a_decision_on_any_copy_holds_for_all() {
    for (first, second) in [(0, 1), (1, 0), (1, 2), (2, 0)] {
        let mut rig = Rig::new();
        let copies = [rig.prepare("x"), only(rig.checks()).0, only(rig.checks()).0];
        rig.restart();
        assert_eq!(rig.end(copies[first], Commit).head.code, 0);
        rig.crash();
        assert_eq!(rig.end(copies[second], Commit).head.code, 1);
        assert_eq!((rig.asked_about().len(), rig.delivered().len()), (0, 1));
    }
}

#[test]
fn a_commit_holds_though_a_crash_came_between_its_delivery_and_its_op() {
    for (second, code) in [(Commit, 0), (Rollback, 1)] {
        let mut rig = Rig::new();
        let half = rig.prepare("x");
        rig.post_end(half, Commit);
        while rig.bounds(TOPIC, 0).max == 0 {
            assert!(rig.run_batch());
        }
        rig.crash();
        let (copy, _) = only(rig.checks());
        assert_eq!(rig.end(copy, second).head.code, code);
        assert_eq!((rig.delivered().len(), rig.asked_about().len()), (1, 0));
    }
}

#[test]
fn a_commit_that_the_store_refuses_is_carried_out_later() {
    let mut rig = Rig::new();
    let half = rig.prepare("x");
    rig.fill_store();
    assert_refused(&rig.end(half, Commit), ResponseCode::SYSTEM_ERROR, "full");
    rig.make_room();
    assert_eq!(rig.end(half, Rollback).head.code, 1);
    assert!(rig.asked_about().is_empty());
    assert_eq!(rig.delivered(), ["x"]);
}

#[test]
fn a_check_back_and_the_consumer_get_a_compressed_body_as_it_was_sent() {
    let mut rig = Rig::new();
    let (body, _) = Compression::default().compress(&[7; 8192]).unwrap();
    rig.prepare_with(&half_properties("big"), SysFlag(0x305), body.clone());
    let (copy, check) = only(rig.checks());
    let asked = only(records(&check));
    assert_eq!((asked.topic, asked.sys_flag, asked.body), (TOPIC, SysFlag(0x301), &body[..]));

    rig.end(copy, Commit);
    let stored = rig.stored(TOPIC, 0);
    let consumed = only(records(&stored));
    assert_eq!((consumed.sys_flag, consumed.body), (SysFlag(0x309), &body[..]));
}

#[test]
fn a_producer_that_restarts_and_only_sends_heartbeats_is_asked() {
    let mut rig = Rig::new();
    rig.heartbeat("before", &["shop"], vec![]);
    rig.prepare("x");
    rig.broker.handle_closed(rig.now, rig.client, "it died");
    rig.wait(ROUND * 2);
    rig.connect();
    assert_eq!(rig.asked_about(), ["x"]);
}

#[test]
fn a_young_or_immune_transaction_is_left_alone() {
    let mut rig = Rig::with(BrokerConfig::default().with_transaction_timeout(SECOND * 90));
    let immune = format!("{}\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x01150", half_properties("immune"));
    rig.prepare_with(&immune, SysFlag(4), "immune");
    rig.prepare("plain");
    for expected in [&[][..], &["plain"], &["immune", "plain"]] {
        assert_eq!(rig.asked_about(), expected);
    }
}

#[test]
fn checks_are_counted_across_restarts_and_then_given_up() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(3));
    let half = rig.prepare("x");
    for expected in [1, 1, 1, 0, 0] {
        assert_eq!(rig.checks().len(), expected);
        rig.restart();
    }
    assert_eq!(bodies(&rig.stored(UNDECIDED_TOPIC, 0)), ["x"]);
    assert_eq!((rig.end(half, Commit).head.code, rig.delivered().len()), (1, 0));
}

#[test]
fn a_round_reaches_every_open_transaction() {
    let mut rig = Rig::new();
    let expected: Vec<_> = (0..1100).map(|number| number.to_string()).collect();
    for body in &expected {
        rig.prepare(body);
    }
    rig.crash();
    assert_eq!(rig.asked_about(), expected);
}

#[test]
fn the_cursors_move_past_what_is_decided_or_copied() {
    let mut rig = Rig::new();
    let (_, decided) = (rig.prepare("open"), rig.prepare("decided"));
    rig.end(decided, Commit);
    let cursors = |rig: &mut Rig| {
        rig.restart();
        [HALF_TOPIC, HALF_OP_TOPIC]
            .map(|topic| rig.broker.parts.catalog.offsets.get("CID_RMQ_SYS_TRANS", topic, 0).unwrap())
    };
    assert_eq!(cursors(&mut rig), [0, 0]);
    assert_eq!(rig.asked_about(), ["open"]);
    assert_eq!(cursors(&mut rig), [2, 1]);
}

#[test]
fn a_half_that_is_not_due_leaves_no_outdated_copy_beyond_the_cursor_and_uses_up_no_check() {
    let immune = |key, seconds| format!("{}\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x01{seconds}", half_properties(key));
    for (waiting, timeout) in [(immune("waiting", 210), SECOND), (half_properties("waiting"), SECOND * 210)] {
        let mut rig =
            Rig::with(BrokerConfig::default().with_transaction_timeout(timeout).with_max_transaction_checks(3));
        rig.prepare_with(&waiting, SysFlag(4), "waiting");
        rig.prepare_with(&immune("asked", 0), SysFlag(4), "asked");
        for _ in 0..3 {
            assert_eq!(rig.asked_about(), ["asked"]);
            rig.restart();
            let cursor = rig.broker.parts.catalog.offsets.get("CID_RMQ_SYS_TRANS", HALF_TOPIC, 0).unwrap();
            assert_eq!(bodies(&rig.stored(HALF_TOPIC, 0))[cursor as usize..], ["waiting", "asked"]);
        }
        assert_eq!(rig.asked_about(), ["waiting"]);
    }
}

#[test]
fn an_end_request_must_name_a_half_of_its_own_group() {
    let mut rig = Rig::new();
    let half = rig.prepare("x");
    let foreign = rig.prepare_with("TRAN_MSG\x01true\x02PGROUP\x01other", SysFlag(4), "x");
    let plain = Half { queue_offset: 0, log_offset: log_offset(&rig.send(SendRequest { queue_id: 1, ..SEND }, "x")) };
    let cases = [
        (Half { log_offset: 1, ..half }, "no message"),
        (Half { queue_offset: 1, ..half }, "do not name"),
        (plain, "do not name"),
        (foreign, "another producer group"),
    ];
    for (half, cause) in cases {
        assert_refused(&rig.end(half, Commit), ResponseCode::SYSTEM_ERROR, cause);
    }
    assert!(rig.delivered().is_empty());
}

#[test]
fn a_half_that_could_never_be_delivered_is_refused() {
    let mut rig = Rig::new();
    let (half, group, crowd) = (("TRAN_MSG", "true"), ("PGROUP", "shop"), "x".repeat(32_610));
    for (properties, cause) in
        [(&[half][..], "PGROUP"), (&[half, group, ("DELAY", "1")], "delayed"), (&[half, group, ("a", &crowd)], "32767")]
    {
        assert_refused(&rig.send_with(properties, "x"), ResponseCode::MESSAGE_ILLEGAL, cause);
    }
    rig = Rig::with(BrokerConfig::default().with_reject_transactions(true));
    assert_refused(&rig.send_with(&[half, group], "x"), ResponseCode::NO_PERMISSION, "rejectTransactionMessage");
}

#[test]
fn a_half_cannot_pose_as_a_copy_of_another() {
    let mut rig = Rig::new();
    let first = rig.prepare("first");
    let resent = format!("{}\x02TRAN_PREPARED_QUEUE_OFFSET\x010", half_properties("second"));
    let second = rig.prepare_with(&resent, SysFlag(4), "second");
    assert_eq!(codes(&[rig.end(second, Commit), rig.end(first, Commit)]), [0, 0]);
    assert_eq!(rig.delivered(), ["second", "first"]);
}

#[derive(Clone, Debug)]
enum Step {
    Prepare,
    /// Decides on one of the stored copies.
    End(prop::sample::Index, bool),
    /// Lets a round of checks begin.
    Round,
    RunBatch,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => Just(Step::Prepare),
        4 => any::<(prop::sample::Index, bool)>().prop_map(|(copy, commits)| Step::End(copy, commits)),
        2 => Just(Step::Round),
        8 => Just(Step::RunBatch),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #[test]
    fn whatever_the_interleaving_an_acknowledged_decision_holds_and_nothing_comes_twice(
        steps in prop::collection::vec(step(), 1..80),
    ) {
        let mut rig = Rig::with(BrokerConfig::default().with_max_transaction_checks(1000));
        rig.send(SendRequest { queue_id: 1, ..SEND }, "creates the topic");
        // The store runs only when a step says so.
        rig.disk = Disk::Stalled;
        let mut asked = BTreeMap::new();
        let mut acknowledged = Vec::new();
        let mut halves = Vec::new();
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Prepare => {
                    let key = number.to_string();
                    rig.post(RequestCode::SEND_MESSAGE, &SendRequest { properties: Some(&half_properties(&key)), ..SEND }, key);
                }
                Step::End(copy, commits) if !halves.is_empty() => {
                    let (half, body): &(Half, String) = copy.get(&halves);
                    asked.insert(rig.connect(), (body.clone(), commits));
                    rig.post_end(*half, if commits { Commit } else { Rollback });
                }
                Step::End(..) => {}
                Step::Round => rig.wait(ROUND),
                Step::RunBatch => {
                    rig.disk = Disk::Working;
                    rig.run_batch();
                }
                Step::Crash => {
                    rig.crash();
                    asked.clear();
                }
            }
            rig.disk = Disk::Stalled;
            let stored = rig.stored(HALF_TOPIC, 0);
            let copies = records(&stored).into_iter().map(|Record { queue_offset, log_offset, .. }| Half { queue_offset, log_offset });
            halves = copies.zip(bodies(&stored)).collect();
            for (&connection, decision) in &asked {
                let is_acknowledged = |frame: &Frame| frame.head.code == 0 && frame.fields.get("msgId").is_none();
                acknowledged.extend(rig.take(connection, true).iter().any(is_acknowledged).then(|| decision.clone()));
            }
        }

        rig.crash();
        for (half, _) in rig.checks() {
            rig.end(half, Commit);
        }
        let delivered = rig.delivered();
        for (_, body) in &halves {
            let decisions: Vec<_> = acknowledged.iter().filter(|(decided, _)| decided == body).collect();
            let count = delivered.iter().filter(|delivered| *delivered == body).count();
            prop_assert!(decisions.len() <= 1 && count <= 1, "{body}: {decisions:?}, delivered {count} times");
            if let Some((_, commits)) = decisions.first() {
                prop_assert_eq!(count, usize::from(*commits), "{}", body);
            }
        }
    }
}

#[test]
fn a_decision_for_a_half_that_a_power_loss_took_does_not_end_the_one_in_its_place() {
    let mut rig = Rig::new();
    let Half { queue_offset, log_offset } = rig.prepare(SUCCESSOR_KEY);
    let end = EndTransactionRequest { producer_group: "shop", queue_offset, log_offset, ..Default::default() };
    let stale = EndTransactionRequest { decision: Rollback, unique_key: Some(LOST_KEY), ..end };
    assert_refused(&rig.ask(RequestCode::END_TRANSACTION, &stale, ""), ResponseCode::SYSTEM_ERROR, "another message");
    let own = EndTransactionRequest { decision: Commit, unique_key: Some(SUCCESSOR_KEY), ..end };
    rig.ask(RequestCode::END_TRANSACTION, &own, "");
    assert_eq!(rig.delivered(), [SUCCESSOR_KEY]);
}
