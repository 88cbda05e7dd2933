//! `commit` and `close` succeed only if the broker has what they were to store.

use crate::world::{SECOND, World, config, queue};
use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::consumer::{ConsumerConfig, ConsumerError, Event, Position};
use ogive_core::wire::{RequestCode, ResponseCode};

fn commit(world: &mut World) -> Result<(), ConsumerError> {
    let commit = world.members[0].commit(world.now);
    world.exchange();
    let result_of = |event: &Event| match event {
        Event::Committed(id, result) if *id == commit => Some(result.clone()),
        _ => None,
    };
    world.events[0].iter().find_map(result_of).expect("the commit has ended")
}

fn close(world: &mut World) -> Result<(), ConsumerError> {
    world.close(0);
    let Some(Event::Closed(result)) = world.events[0].last() else { panic!("{:?}", world.events) };
    result.clone()
}

/// An orderly member that has acknowledged its first message only after its lock ran out.
fn with_expired_lock(config: ConsumerConfig) -> World {
    let mut world = World::new(1);
    world.send(0, &["a", "b"]);
    world.join(config.orderly(true));
    let taken = world.take(0);
    world.faults.insert(RequestCode::LOCK_BATCH_MQ, Some(ResponseCode::SYSTEM_BUSY));
    world.wait(31 * SECOND);
    world.settle(0, taken[0].0, Acknowledged);
    world
}

#[test]
fn commit_and_close_name_the_queue_whose_lock_has_expired() {
    let expired = ConsumerError::LockExpired(queue(0));
    assert!(expired.to_string().contains("T@b:0"));
    for auto_commit in [true, false] {
        let mut world = with_expired_lock(config().auto_commit(auto_commit));
        assert_eq!(commit(&mut world), Err(expired.clone()));
        assert_eq!(commit(&mut world), Err(expired.clone()));
        assert_eq!(close(&mut world), Err(expired.clone()));
        assert_eq!(world.offsets.get(&queue(0)).unwrap_or(&0), &0);
    }
}

#[test]
fn a_lock_that_was_taken_again_fails_one_commit_unless_its_messages_were_read_again() {
    for (reads_again, expected) in [(false, Err(ConsumerError::LockExpired(queue(0)))), (true, Ok(()))] {
        let mut world = with_expired_lock(config().auto_commit(false));
        world.faults.clear();
        world.wait(2 * SECOND);
        if reads_again {
            assert_eq!(world.consume(0, Acknowledged), ["a"]);
        }
        assert_eq!(commit(&mut world), expected);
        assert_eq!((commit(&mut world), world.offsets[&queue(0)]), (Ok(()), reads_again.into()));
    }
}

#[test]
fn a_member_that_never_got_the_lock_has_nothing_to_commit() {
    let mut world = World::new(1);
    world.locks.insert(queue(0), "another".into());
    world.join(config().orderly(true));
    assert_eq!((commit(&mut world), close(&mut world)), (Ok(()), Ok(())));
}

#[test]
fn a_rebalance_that_takes_uncommitted_messages_is_reported_and_fails_no_commit() {
    for commits_in_time in [false, true] {
        let mut world = World::new(2);
        world.send(1, &["a"]);
        world.join(config().auto_commit(false));
        world.consume(0, Acknowledged);
        if commits_in_time {
            commit(&mut world).unwrap();
        }
        world.join(config());
        world.wait(SECOND);
        assert_eq!(commit(&mut world), Ok(()));
        let is_report =
            |event: &Event| matches!(event, Event::LeftUncommitted { queue: left, .. } if *left == queue(1));
        assert_eq!(world.events[0].iter().any(is_report), !commits_in_time);
    }
}

#[test]
fn commit_and_close_fail_while_the_offset_of_a_sought_position_is_unknown() {
    let mut world = World::new(1);
    world.join(config());
    world.faults.insert(RequestCode::GET_MAX_OFFSET, Some(ResponseCode::SYSTEM_BUSY));
    world.members[0].seek(world.now, &queue(0), Position::Last).unwrap();
    let unknown = Err(ConsumerError::PositionUnknown(queue(0)));
    assert_eq!((commit(&mut world), close(&mut world)), (unknown.clone(), unknown));
}
