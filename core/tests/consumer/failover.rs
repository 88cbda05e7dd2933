//! A broker whose replicas `x:1` and `y:1` take over from each other, or share its pulls.

use std::time::Duration;

use ogive_core::consumer::{ConsumerConfig, Event, Outcome, Sharing};
use ogive_core::wire::RequestCode;

use crate::world::{Fault, SECOND, World, config, queue};

const X: &str = "x:1";
const Y: &str = "y:1";
const FAULTS: [Fault; 3] = [Fault::Dead, Fault::Frozen, Fault::RefusesReads];

fn list(world: &mut World, addresses: &[(i64, &'static str)]) {
    world.addresses = addresses.iter().copied().collect();
}

/// A member that has consumed one message from the master `x:1`, and waits there for the next.
fn started(config: ConsumerConfig) -> World {
    let mut world = World::new(1);
    list(&mut world, &[(0, X), (2, Y)]);
    world.send(0, &["before"]);
    world.join(config);
    assert_eq!(consume_within(&mut world, SECOND), ["before"]);
    world.wait(SECOND * 3 / 2);
    world
}

fn consume_within(world: &mut World, time: Duration) -> Vec<String> {
    let mut bodies = Vec::new();
    for _ in 0..10 {
        world.wait(time / 10);
        bodies.extend(world.consume(0, Outcome::Acknowledged));
        bodies.extend(world.consume(0, Outcome::Acknowledged));
    }
    bodies
}

/// Strikes `x:1`, and some time later makes `y:1` the master, with no offsets and no locks.
fn fail_over(world: &mut World, fault: Fault) {
    if fault == Fault::Dead {
        list(world, &[(2, Y)]);
    }
    world.strike(Y, Some(Fault::RefusesReads));
    world.strike(X, Some(fault));
    world.wait(if fault == Fault::Frozen { 11 * SECOND } else { SECOND / 4 });
    world.offsets.clear();
    world.locks.clear();
    world.reached.clear();
    world.strike(Y, None);
    list(world, if fault == Fault::RefusesReads { &[(0, Y), (1, X)] } else { &[(0, Y)] });
}

fn count_at(world: &World, address: &str, code: RequestCode) -> usize {
    world.reached.iter().filter(|reached| reached.0 == address && reached.1 == code).count()
}

#[test]
fn within_a_second_a_new_master_has_a_heartbeat_the_pulls_the_offsets_and_the_locks() {
    for (fault, is_orderly) in FAULTS.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        let mut world = started(config().orderly(is_orderly).commit_interval(3_600 * SECOND));
        fail_over(&mut world, fault);
        world.send(0, &["after"]);
        assert_eq!(consume_within(&mut world, SECOND), ["after"], "{fault:?}");
        assert_eq!(world.offsets.get(&queue(0)), Some(&1), "{fault:?}");
        assert_eq!(world.locks.len(), usize::from(is_orderly), "{fault:?}");
        assert_eq!(count_at(&world, Y, RequestCode::HEART_BEAT), 1, "{fault:?}");
        assert!(!world.events[0].iter().any(|event| matches!(event, Event::Revoked(_))), "{fault:?}");
    }
}

#[test]
fn without_auto_commit_a_new_master_gets_what_was_committed_and_no_more() {
    for fault in FAULTS {
        let mut world = started(config().auto_commit(false));
        let _ = world.members[0].commit(world.now);
        world.send(0, &["uncommitted"]);
        assert_eq!(world.consume(0, Outcome::Acknowledged), ["uncommitted"]);
        fail_over(&mut world, fault);
        world.wait(SECOND);
        assert_eq!(world.offsets.get(&queue(0)), Some(&1), "{fault:?}");
    }
}

#[test]
fn within_a_second_a_new_master_has_the_pops() {
    for fault in FAULTS {
        let mut world = started(config().sharing(Sharing::Pop));
        fail_over(&mut world, fault);
        world.send(0, &["after"]);
        assert_eq!(consume_within(&mut world, SECOND), ["after"], "{fault:?}");
        assert_eq!(count_at(&world, Y, RequestCode::BATCH_ACK_MESSAGE), 1, "{fault:?}");
    }
}

#[test]
fn an_acknowledgement_that_a_frozen_master_has_swallowed_goes_to_its_successor() {
    let mut world = started(config().sharing(Sharing::Pop));
    world.send(0, &["held"]);
    let mut taken = world.take(0);
    taken.extend(world.take(0));
    world.strike(X, Some(Fault::Frozen));
    world.settle(0, taken[0].0, Outcome::Acknowledged);
    list(&mut world, &[(0, Y)]);
    world.wait(SECOND);
    assert_eq!(count_at(&world, Y, RequestCode::BATCH_ACK_MESSAGE), 1);
}

#[test]
fn a_master_that_is_not_listed_is_read_for_as_long_as_it_answers_and_then_its_slave() {
    let mut world = started(config());
    list(&mut world, &[(2, Y)]);
    world.wait(20 * SECOND);
    assert_eq!(count_at(&world, Y, RequestCode::PULL_MESSAGE), 0);
    world.strike(X, Some(Fault::Dead));
    world.send(0, &["copied"]);
    assert_eq!(consume_within(&mut world, SECOND), ["copied"]);
}

/// A member that starts five pulls behind, at a broker that suggests the id 1 until the queue's end.
fn behind(slave_id: Option<i64>, fault: Option<Fault>) -> World {
    let mut world = World::new(1);
    world.addresses = [(0, X)].into_iter().chain(slave_id.map(|id| (id, Y))).collect();
    world.suggested_id = 1;
    world.strike(Y, fault);
    world.send(0, &["old"; 5 * 32]);
    world.join(config());
    world
}

fn pulls(world: &World) -> String {
    let pulls = world.reached.iter().filter(|(_, code)| *code == RequestCode::PULL_MESSAGE);
    pulls.map(|(address, _)| &address[..1]).collect()
}

#[test]
fn pulls_follow_the_suggestion_to_a_slave_and_back_if_there_is_such_a_slave() {
    for (slave_id, expected) in [(Some(1), "xyyyyx"), (Some(2), "xyyyyx"), (Some(3), "xxxxxx"), (None, "xxxxxx")] {
        let mut world = behind(slave_id, None);
        assert_eq!(world.take(0).len(), 5 * 32);
        assert_eq!(pulls(&world), expected);
    }
}

#[test]
fn a_slave_that_is_of_no_use_is_tried_once_and_causes_no_pause() {
    for (fault, seconds) in [(Fault::RefusesReads, 0), (Fault::Lagging, 0), (Fault::Frozen, 5)] {
        let mut world = behind(Some(1), Some(fault));
        world.wait(seconds * SECOND);
        assert_eq!(world.take(0).len(), 5 * 32, "{fault:?}");
        assert_eq!(pulls(&world), "xyxxxxx", "{fault:?}");
    }
}
