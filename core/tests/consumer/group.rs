//! Consumers among others: sharing queues, locks, and the broker's requests.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use crate::world::{SECOND, World, config, queue};
use ogive_core::consumer::Outcome::{self, Abandoned, Acknowledged, Retry};
use ogive_core::consumer::{ConsumerError, Event, Sharing};
use ogive_core::wire::commands::{RelayRequest, ResetOffsetRequest, ResetOffsets};
use ogive_core::wire::{RequestCode, ResponseCode, json};

fn share(world: &World, member: usize) -> Vec<u32> {
    world.members[member].status().iter().map(|status| status.queue.id).collect()
}

#[test]
fn a_member_that_leaves_hands_over_what_it_had_not_acknowledged() {
    let mut world = World::new(3);
    world.join(config());
    world.join(config().drain_timeout(SECOND));
    assert_eq!([share(&world, 0), share(&world, 1)], [&[0, 1][..], &[2]]);
    world.send(2, &["a", "b"]);
    let taken = world.take(1);
    world.settle(1, taken[0].0, Acknowledged);
    world.close(1);
    world.wait(SECOND);
    assert_eq!((share(&world, 0), world.consume(0, Acknowledged)), ([0, 1, 2].into(), ["b".into()].into()));
}

#[test]
fn a_member_joins_again_after_its_connection_breaks() {
    let mut world = World::new(2);
    world.join(config());
    world.join(config());
    world.disconnect(1);
    assert_eq!(share(&world, 0), [0, 1]);
    world.wait(2 * SECOND);
    world.send(1, &["a"]);
    assert_eq!((share(&world, 0), world.consume(1, Acknowledged)), ([0].into(), ["a".into()].into()));
}

#[test]
fn the_start_fails_with_the_reason_why_the_consumer_cannot_read() {
    for (code, expected) in [
        (RequestCode::GET_ROUTEINFO_BY_TOPIC, "no route for the topic"),
        (RequestCode::HEART_BEAT, "cannot join the group G"),
        (RequestCode::GET_CONSUMER_LIST_BY_GROUP, "cannot list the members of G"),
        (RequestCode::CHECK_CLIENT_CONFIG, "cannot filter by SQL92"),
    ] {
        let mut world = World::new(1);
        world.queues.insert(ogive_core::message::Queue::new("U", "b", 0), Vec::new());
        world.faults.insert(code, Some(ResponseCode::SYSTEM_ERROR));
        world.join(config().subscribe_sql("U", "a > 1"));
        world.wait(5 * SECOND);
        let error = world.events[0].iter().find_map(|event| match event {
            Event::Started(result) => result.as_ref().err().map(ConsumerError::to_string),
            _ => None,
        });
        assert!(
            error.as_ref().is_some_and(|error| error.contains(expected) && error.contains("as scripted")),
            "{error:?}"
        );
        assert!(world.seen(code).len() < 20, "it does not spin");
    }
}

#[test]
fn each_broadcasting_member_gets_everything_and_commits_nothing() {
    let mut world = World::new(1);
    world.send(0, &["a", "b"]);
    world.join(config().sharing(Sharing::Broadcasting));
    world.join(config().sharing(Sharing::Broadcasting).resume([(queue(0), 1)]));
    assert_eq!(world.consume(0, Acknowledged), ["a", "b"]);
    assert_eq!(world.consume(1, Retry), ["b"]);
    world.wait(SECOND);
    assert_eq!((world.consume(1, Acknowledged), world.take(0).len()), (["b".into()].into(), 0));
    world.close(1);
    assert_eq!((world.members[1].status()[0].position, world.offsets.len()), (Some(2), 0));
}

#[test]
fn an_orderly_queue_changes_hands_only_when_its_message_is_back() {
    let mut world = World::new(2);
    world.send(1, &["a", "b"]);
    world.join(config().orderly(true));
    let taken = world.take(0);
    world.join(config().orderly(true));
    world.wait(100 * SECOND);
    assert_eq!((taken.len(), world.take(1).len()), (1, 0));
    world.settle(0, taken[0].0, Acknowledged);
    world.wait(SECOND);
    assert_eq!((world.take(0).len(), world.consume(1, Acknowledged)), (0, ["b".into()].into()));
}

#[test]
fn an_orderly_consumer_stops_when_it_cannot_renew_its_lock_and_then_rereads_the_offset() {
    let mut world = World::new(1);
    world.send(0, &["a", "b", "c"]);
    world.join(config().orderly(true));
    world.faults.insert(RequestCode::LOCK_BATCH_MQ, Some(ResponseCode::SYSTEM_BUSY));
    world.wait(29 * SECOND);
    assert_eq!(world.consume(0, Acknowledged), ["a"]);
    world.wait(SECOND);
    assert!(world.take(0).is_empty());

    world.offsets.insert(queue(0), 2);
    world.faults.clear();
    world.wait(SECOND);
    assert_eq!(world.consume(0, Acknowledged), ["c"]);
}

#[test]
fn an_operators_reset_moves_the_offset_and_voids_what_was_out() {
    let mut world = World::new(1);
    world.send(0, &["a", "b", "c"]);
    world.offsets.insert(queue(0), 2);
    world.join(config());
    let taken = world.take(0);
    let header = ResetOffsetRequest::default().topic("T").group("G");
    let mut reset = ResetOffsets::default();
    reset.offsets = [(queue(0), 1)].into_iter().collect();
    world.ask(0, RequestCode::RESET_CONSUMER_CLIENT_OFFSET, &header, json::to_vec(&reset));
    world.settle(0, taken[0].0, Acknowledged);
    world.wait(SECOND);
    assert_eq!(world.offsets[&queue(0)], 1);
    assert_eq!(world.consume(0, Acknowledged), ["b", "c"]);
}

#[test]
fn an_operator_can_read_the_offsets_and_push_a_message() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config());
    world.consume(0, Acknowledged);
    let last_body = |world: &World| String::from_utf8_lossy(&world.seen.last().unwrap().body).into_owned();
    world.ask(0, RequestCode::GET_CONSUMER_STATUS_FROM_CLIENT, &[("topic", "T"), ("group", "G")], Vec::new());
    assert_eq!(last_body(&world), r#"{"messageQueueTable":{{"topic":"T","brokerName":"b","queueId":0}:1}}"#);

    let header = RelayRequest::default().group("G").client_id("any");
    world.ask(0, RequestCode::CONSUME_MESSAGE_DIRECTLY, &header, world.queues[&queue(0)][0].clone());
    assert_eq!(world.consume(0, Retry), ["a"]);
    assert!(last_body(&world).contains(r#""consumeResult":"CR_LATER""#));

    world.ask(0, RequestCode::GET_CONSUMER_RUNNING_INFO, &header.group("other"), Vec::new());
    assert_eq!(world.seen.last().unwrap().response_code(), ResponseCode::SYSTEM_ERROR);
}

#[derive(Clone, Debug)]
enum Step {
    Send(u32),
    Take(usize),
    Settle(usize, Outcome),
    Join,
    Close(usize),
    Crash(usize),
    Disconnect(usize),
    Fail(RequestCode, Option<ResponseCode>),
    Wait(u32),
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = prop::sample::select(&[Acknowledged, Acknowledged, Retry, Abandoned][..]);
    let code = prop::sample::select(&[11, 14, 15, 34, 36, 38, 41, 42][..]).prop_map(RequestCode);
    prop_oneof![
        4 => (0..3_u32).prop_map(Step::Send),
        4 => any::<usize>().prop_map(Step::Take),
        6 => (any::<usize>(), outcome).prop_map(|(which, outcome)| Step::Settle(which, outcome)),
        2 => Just(Step::Join),
        1 => prop_oneof![any::<usize>().prop_map(Step::Close), any::<usize>().prop_map(Step::Crash)],
        1 => any::<usize>().prop_map(Step::Disconnect),
        1 => (code, prop::option::of(Just(ResponseCode::SYSTEM_ERROR))).prop_map(|(code, answer)| Step::Fail(code, answer)),
        4 => (1..40_u32).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_offset_passes_an_unfinished_message_and_all_are_finished_in_the_end(
        orderly: bool,
        steps in prop::collection::vec(step(), 1..60),
    ) {
        let config = || config().orderly(orderly).max_held_per_queue(4);
        let (mut world, mut out, mut finished) = (World::new(3), Vec::new(), BTreeSet::new());
        world.join(config());
        for step in steps {
            let running = world.running();
            let pick = |which: usize| running[which % running.len()];
            match step {
                Step::Send(id) => world.send(id, &["x", "y"]),
                Step::Take(which) => out.extend(world.take(pick(which)).into_iter().map(|taken| (pick(which), taken))),
                Step::Settle(_, _) if out.is_empty() => {}
                Step::Settle(which, outcome) => {
                    let (member, (delivery, message)) = out.swap_remove(which % out.len());
                    let before = world.seen(RequestCode::CONSUMER_SEND_MSG_BACK).len();
                    world.settle(member, delivery, outcome);
                    let was_sent_back = world.seen(RequestCode::CONSUMER_SEND_MSG_BACK).len() > before
                        && !world.faults.contains_key(&RequestCode::CONSUMER_SEND_MSG_BACK);
                    if outcome == Acknowledged || was_sent_back {
                        finished.insert((message.queue().clone(), message.queue_offset()));
                    }
                }
                Step::Join => drop(world.join(config())),
                Step::Close(which) => world.close(pick(which)),
                Step::Crash(_) if running.len() == 1 => {}
                Step::Crash(which) => world.crash(pick(which)),
                Step::Disconnect(which) => world.disconnect(pick(which)),
                Step::Fail(code, answer) => world.faults = [(code, answer)].into(),
                Step::Wait(tenths) => world.wait(tenths * SECOND / 10),
            }
            for (queue, &committed) in &world.offsets {
                prop_assert!((0..committed).all(|offset| finished.contains(&(queue.clone(), offset))), "{queue}");
            }
        }

        for member in world.running() {
            world.close(member);
        }
        world.wait(22 * SECOND);
        for member in world.running() {
            prop_assert!(matches!(world.events[member].last(), Some(Event::Closed(_))));
        }
        (0..world.members.len()).for_each(|member| world.crash(member));
        world.faults.clear();
        world.locks.clear();
        let last = world.join(config());
        while !world.consume(last, Acknowledged).is_empty() {}
        world.close(last);
        let ends: BTreeMap<_, _> = world.queues.iter().map(|(queue, all)| (queue.clone(), all.len() as u64)).collect();
        prop_assert_eq!(world.offsets, ends);
    }
}
