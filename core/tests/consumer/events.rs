//! What the owner is told about queues that come and go, and about peers that cannot be reached.

use std::mem;

use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::consumer::{Event, Position, RevocationId};
use ogive_core::wire::RequestCode;

use crate::world::{SECOND, World, config, queue};

/// Takes a member's events so far, and describes those that this file is about.
fn told(world: &mut World, member: usize) -> Vec<String> {
    world.exchange();
    let describe = |event| match event {
        Event::Assigned(queue) => Some(format!("assigned {}", queue.id)),
        Event::Revoking(_, queues) => Some(format!("revoking {:?}", Vec::from_iter(queues.iter().map(|it| it.id)))),
        Event::Revoked(queue) => Some(format!("revoked {}", queue.id)),
        Event::BrokerReachability(name, result) => Some(format!("{name} {}", result.map_or("down", |()| "up"))),
        Event::TopicReachability(name, result) => Some(format!("{name} {}", result.map_or("down", |()| "up"))),
        _ => None,
    };
    mem::take(&mut world.events[member]).into_iter().filter_map(describe).collect()
}

fn revocation(world: &World) -> RevocationId {
    let id = |event: &Event| if let Event::Revoking(id, _) = event { Some(*id) } else { None };
    world.events[0].iter().find_map(id).unwrap()
}

#[test]
fn a_queue_that_is_about_to_go_commits_what_is_flushed_before_its_release() {
    let mut world = World::new(2);
    world.send(1, &["a", "b"]);
    world.join(config().await_release(true));
    assert_eq!(told(&mut world, 0), ["assigned 0", "assigned 1"]);
    let taken = world.take(0);
    world.join(config().auto_commit(false));
    let revocation = revocation(&world);
    world.wait(SECOND * 5 / 2);
    assert_eq!(told(&mut world, 0), ["revoking [1]"]);

    assert!(!world.members[0].is_stale(world.now, taken[1].0));
    world.settle(0, taken[0].0, Acknowledged);
    world.members[0].release(world.now, revocation);
    assert_eq!((told(&mut world, 0), world.offsets[&queue(1)]), (vec!["revoked 1".into()], 1));
    assert!(world.members[0].is_stale(world.now, taken[1].0));
}

#[test]
fn an_orderly_queue_is_assigned_only_after_the_last_member_has_flushed_or_run_out_of_time() {
    let mut world = World::new(2);
    world.join(config().orderly(true).await_release(true).drain_timeout(5 * SECOND));
    world.join(config().orderly(true));
    world.wait(4 * SECOND);
    assert_eq!(told(&mut world, 1), [""; 0]);
    world.wait(2 * SECOND);
    assert_eq!(told(&mut world, 0), ["assigned 0", "assigned 1", "revoking [1]", "revoked 1"]);
    assert_eq!(told(&mut world, 1), ["assigned 1"]);
}

#[test]
fn closing_waits_for_pending_messages_and_not_for_a_release() {
    let mut world = World::new(2);
    world.send(1, &["a"]);
    world.join(config().await_release(true));
    let taken = world.take(0);
    world.join(config().auto_commit(false));
    world.close(0);
    assert_eq!(told(&mut world, 0)[2..], ["revoking [1]", "revoking [0]", "revoked 0"]);
    world.settle(0, taken[0].0, Acknowledged);
    assert_eq!((world.events[0].last(), world.offsets[&queue(1)]), (Some(&Event::Closed(Ok(()))), 1));
}

#[test]
fn a_lost_lock_or_a_seek_makes_a_message_stale() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config().orderly(true));
    let first = world.take(0)[0].0;
    world.locks.insert(queue(0), "another".into());
    world.wait(21 * SECOND);
    world.locks.clear();
    world.wait(SECOND);
    assert_eq!(told(&mut world, 0), ["assigned 0", "revoked 0", "assigned 0"]);
    assert!(world.members[0].is_stale(world.now, first));

    world.settle(0, first, Acknowledged);
    let second = world.take(0)[0].0;
    assert!(!world.members[0].is_stale(world.now, second));
    world.members[0].seek(world.now, &queue(0), Position::First).unwrap();
    assert!(world.members[0].is_stale(world.now, second));
}

#[test]
fn a_silent_broker_or_name_server_is_told_once_and_so_is_its_return() {
    let of_broker = [
        RequestCode::PULL_MESSAGE,
        RequestCode::HEART_BEAT,
        RequestCode::UPDATE_CONSUMER_OFFSET,
        RequestCode::GET_CONSUMER_LIST_BY_GROUP,
    ];
    for (codes, name) in [(&of_broker[..], "broker:1"), (&[RequestCode::GET_ROUTEINFO_BY_TOPIC], "T")] {
        let mut world = World::new(4);
        world.join(config());
        told(&mut world, 0);
        world.faults.extend(codes.iter().map(|&code| (code, None)));
        world.wait(100 * SECOND);
        assert_eq!(told(&mut world, 0), [format!("{name} down")]);
        world.faults.clear();
        world.wait(60 * SECOND);
        assert_eq!(told(&mut world, 0), [format!("{name} up")]);
    }
}

#[test]
fn a_broker_whose_route_lists_no_master_is_told_once_by_name_and_so_is_its_return() {
    let mut world = World::new(1);
    world.addresses = [(1, "broker:1")].into();
    world.join(config().orderly(true));
    world.wait(100 * SECOND);
    assert_eq!(told(&mut world, 0), ["b down"]);
    world.addresses = [(0, "broker:1")].into();
    world.wait(60 * SECOND);
    assert_eq!(told(&mut world, 0), ["b up", "assigned 0"]);
}
