//! Batches: when they are due, and how an orderly one keeps its order.

use std::time::Duration;

use ogive_core::consumer::Outcome::{Abandoned, Acknowledged, DeadLetter, Released, Retry};
use ogive_core::consumer::{DeliveryId, Position};
use ogive_core::wire::RequestCode;

use crate::world::{SECOND, World, config, queue};

const HOUR: Duration = Duration::from_secs(3_600);

/// The ids of the next batch, and its bodies joined.
fn batch(world: &mut World, max_messages: usize, max_wait: Duration) -> (Vec<DeliveryId>, String) {
    world.exchange();
    let pulled = world.members[0].poll_batch(world.now, max_messages, max_wait).into_iter();
    pulled.map(|pulled| (pulled.id(), String::from_utf8(pulled.decode().unwrap().body().to_vec()).unwrap())).unzip()
}

#[test]
fn a_batch_is_due_when_it_is_full_or_its_first_message_has_waited() {
    let mut world = World::new(2);
    world.join(config());
    assert_eq!(world.members[0].batch_due_at(world.now, 3, 5 * SECOND), None);
    world.send(0, &["a", "b"]);
    assert_eq!(batch(&mut world, 3, 5 * SECOND).1, "");
    world.send(1, &["c", "d"]);
    let due = world.now.monotonic + 5 * SECOND;
    assert_eq!(batch(&mut world, 3, 5 * SECOND).1, "acb");

    world.wait(4 * SECOND);
    world.send(1, &["e"]);
    assert_eq!(batch(&mut world, 3, 5 * SECOND).1, "");
    assert_eq!(world.members[0].batch_due_at(world.now, 3, 5 * SECOND), Some(due));
    world.wait(SECOND);
    assert_eq!(batch(&mut world, 3, 5 * SECOND).1, "de");
}

#[test]
fn a_batch_does_not_wait_for_more_than_a_queue_may_hold() {
    for orderly in [false, true] {
        let mut world = World::new(1);
        world.send(0, &["a", "b", "c"]);
        world.join(config().orderly(orderly).max_held_per_queue(2));
        assert_eq!(batch(&mut world, 100, Duration::MAX).1, "ab");
    }
}

#[test]
fn an_orderly_batch_is_a_run_of_one_queue_and_the_next_waits_for_all_of_it() {
    let mut world = World::new(2);
    world.send(0, &["a"]);
    world.send(1, &["1", "2", "3", "4"]);
    world.join(config().orderly(true));
    let (run, bodies) = batch(&mut world, 2, HOUR);
    assert_eq!(bodies, "12", "a full run does not wait behind a short one");
    assert_eq!(batch(&mut world, 2, Duration::ZERO).1, "a");
    for (id, next) in run.into_iter().zip(["", "34"]) {
        world.settle(0, id, Acknowledged);
        assert_eq!(batch(&mut world, 2, Duration::ZERO).1, next);
    }
}

#[test]
fn a_failure_in_an_orderly_batch_brings_back_all_that_followed_it() {
    for (outcomes, again) in [
        ([Retry; 4], "abcde"),
        ([Acknowledged, Retry, Acknowledged, Acknowledged], "bcde"),
        ([Acknowledged, Abandoned, DeadLetter, Released], "bde"),
        ([Acknowledged, DeadLetter, Acknowledged, Released], "de"),
    ] {
        for is_reversed in [false, true] {
            let mut world = World::new(1);
            world.send(0, &["a", "b", "c", "d", "e"]);
            world.join(config().orderly(true));
            let mut settled = Vec::from_iter(batch(&mut world, 4, HOUR).0.into_iter().zip(outcomes));
            if is_reversed {
                settled.reverse();
            }
            settled.into_iter().for_each(|(id, outcome)| world.settle(0, id, outcome));
            if !outcomes.contains(&DeadLetter) {
                assert_eq!(batch(&mut world, 9, Duration::ZERO).1, "", "nothing overtakes the delayed message");
            }
            world.wait(SECOND);
            assert_eq!(world.offsets[&queue(0)], u64::from(again.as_bytes()[0] - b'a'));
            assert_eq!(batch(&mut world, 9, Duration::ZERO).1, again, "{outcomes:?}");
        }
    }
}

#[test]
fn a_released_message_comes_again_at_once_and_is_no_retry() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config().max_retries(0));
    world.consume(0, Released);
    assert_eq!(world.take(0)[0].1.retries(), 0);
    assert!(world.seen(RequestCode::CONSUMER_SEND_MSG_BACK).is_empty());
}

#[test]
fn after_a_seek_an_orderly_queue_waits_for_the_whole_run_that_is_out() {
    let mut world = World::new(1);
    world.send(0, &["a", "b"]);
    world.join(config().orderly(true));
    let (run, _) = batch(&mut world, 2, HOUR);
    world.members[0].seek(world.now, &queue(0), Position::Offset(0)).unwrap();
    for (id, next) in run.into_iter().zip(["", "ab"]) {
        world.settle(0, id, Acknowledged);
        assert_eq!(batch(&mut world, 2, HOUR).1, next);
    }
}
