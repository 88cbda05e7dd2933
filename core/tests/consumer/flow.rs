//! A consumer that does not keep up, or is paused.

use ogive_core::consumer::ConsumerError;
use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::wire::RequestCode;

use crate::world::{SECOND, World, config, queue};

#[test]
fn the_lag_counts_what_arrives_while_the_consumer_is_too_full_to_pull() {
    let mut world = World::new(1);
    world.send(0, &["x"; 200]);
    world.join(config().max_held_per_queue(64));
    world.send(0, &["x"; 1_000]);
    world.wait(SECOND);
    assert_eq!(world.members[0].status()[0].lag(), Some(1_200));

    while !world.consume(0, Acknowledged).is_empty() {}
    world.wait(60 * SECOND);
    assert_eq!(world.members[0].status()[0].lag(), Some(0));
    assert_eq!(world.seen(RequestCode::GET_MAX_OFFSET).len(), 1, "pulls tell the end again");
}

#[test]
fn a_paused_consumer_keeps_its_queues_and_commits_but_hands_out_nothing() {
    for orderly in [false, true] {
        let mut world = World::new(1);
        world.send(0, &["a"]);
        world.join(config().orderly(orderly));
        let taken = world.take(0);
        world.send(0, &["b"]);
        world.members[0].set_paused(true);
        world.settle(0, taken[0].0, Acknowledged);
        world.wait(300 * SECOND);
        assert_eq!(world.members[0].batch_due_at(world.now, 1, SECOND), None);
        assert_eq!((world.take(0).len(), world.offsets[&queue(0)]), (0, 1));
        world.members[0].set_paused(false);
        assert_eq!(world.consume(0, Acknowledged), ["b"]);
    }
}

#[test]
fn the_pause_of_a_queue_outlasts_a_rebalance_and_the_pause_of_the_whole() {
    let mut world = World::new(2);
    world.join(config());
    assert_eq!(world.members[0].set_queue_paused(&queue(2), true), Err(ConsumerError::UnknownQueue(queue(2))));
    world.members[0].set_queue_paused(&queue(1), true).unwrap();
    world.join(config());
    world.close(1);
    world.members[0].set_paused(true);
    world.send(0, &["a"]);
    world.send(1, &["b"]);
    world.members[0].set_paused(false);
    assert_eq!(world.consume(0, Acknowledged), ["a"]);
    assert_eq!(Vec::from_iter(world.members[0].status().iter().map(|status| status.is_paused)), [false, true]);
    world.members[0].set_queue_paused(&queue(1), false).unwrap();
    assert_eq!(world.consume(0, Acknowledged), ["b"]);
}
