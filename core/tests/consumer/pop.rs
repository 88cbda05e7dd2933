//! Consuming message by message.

use std::time::Duration;

use ogive_core::consumer::{Consumer, ConsumerConfig, ConsumerError, DeliveryId, Event, Outcome, Position, Sharing};
use ogive_core::message::{Queue, Record};
use ogive_core::wire::commands::{BatchAcks, ChangeInvisibleTimeRequest, PopRequest, SendBackRequest};
use ogive_core::wire::{RequestCode, ResponseCode, json};

use crate::world::{SECOND, World, queue, record};

const ACKS: RequestCode = RequestCode::BATCH_ACK_MESSAGE;
const CHANGE: RequestCode = RequestCode::CHANGE_MESSAGE_INVISIBLETIME;

fn config() -> ConsumerConfig {
    crate::world::config().sharing(Sharing::Pop)
}

/// A member of a topic that has these messages.
fn joined(config: ConsumerConfig, bodies: &[&str]) -> World {
    let mut world = World::new(1);
    world.send(0, bodies);
    world.join(config);
    world
}

/// The offsets in each request.
fn acks(world: &World) -> Vec<Vec<u64>> {
    let offsets = |body: BatchAcks| body.acks.iter().flat_map(|ack| ack.offsets()).collect();
    world.seen(ACKS).iter().map(|frame| offsets(json::from_slice(&frame.body).unwrap())).collect()
}

/// The seconds of each change, and whether it leaves the delivery uncounted.
fn changes(world: &World) -> Vec<(i64, bool)> {
    let headers =
        world.seen(CHANGE).into_iter().map(|frame| frame.fields.parse::<ChangeInvisibleTimeRequest>().unwrap());
    headers.map(|header| (header.invisible_ms / 1_000, header.suspend == Some(true))).collect()
}

fn batch(world: &mut World, count: usize) -> Vec<DeliveryId> {
    assert!(world.members[0].poll_batch(world.now, count, SECOND).is_empty());
    world.exchange();
    let batch = world.members[0].poll_batch(world.now, count, SECOND);
    assert_eq!(batch.len(), count);
    batch.iter().map(|pulled| pulled.id()).collect()
}

#[test]
fn no_pop_waits_at_the_broker_or_tells_the_time() {
    let mut world = joined(config(), &[]);
    assert!(world.events[0].contains(&Event::Started(Ok(()))));
    assert!(world.take(0).is_empty());
    world.wait(SECOND);
    world.send(0, &["a"]);
    assert_eq!(world.consume(0, Outcome::Acknowledged), ["a"]);
    let pops = world.seen(RequestCode::POP_MESSAGE);
    assert_eq!((pops.len(), acks(&world)), (2, vec![vec![0]]));
    for frame in pops {
        let header: PopRequest<'_> = frame.fields.parse().unwrap();
        assert_eq!((header.queue_id, header.wait_ms, header.born_ms, header.init_mode), (-1, 0, Some(0), 0));
    }
}

#[test]
fn a_busy_member_takes_no_more_and_gives_back_what_it_is_not_asked_for() {
    let mut world = joined(config(), &["a"; 100]);
    world.wait(5 * SECOND);
    assert_eq!((world.popped_count, changes(&world)), (1, vec![(0, true)]));
    assert!(world.take(0).is_empty());
    world.exchange();
    assert!(world.members[0].poll_message(world.now).is_some());
    world.wait(20 * SECOND);
    assert_eq!(world.popped_count, 2);
}

#[test]
fn a_backlog_is_popped_with_several_requests_at_a_time_up_to_the_limit() {
    let mut world = joined(config().max_held_per_queue(100), &["a"; 1_000]);
    world.faults.insert(RequestCode::POP_MESSAGE, None);
    assert!(world.members[0].poll_batch(world.now, 500, SECOND).is_empty());
    world.exchange();
    let pops = world.seen(RequestCode::POP_MESSAGE);
    assert_eq!(
        Vec::from_iter(pops.iter().map(|frame| frame.fields.get("maxMsgNums").unwrap())),
        ["1", "32", "32", "32"]
    );
}

#[test]
fn acknowledgements_share_a_request_while_one_is_in_flight() {
    let mut world = joined(config(), &["a"; 4]);
    for delivery in batch(&mut world, 4) {
        world.members[0].settle(world.now, delivery, Outcome::Acknowledged);
    }
    world.exchange();
    assert_eq!(acks(&world), [&[0][..], &[1, 2, 3]]);
    assert_eq!(world.members[0].stats().held_messages, 0);
}

#[test]
fn a_held_message_is_renewed_and_acknowledged_by_its_newest_handle() {
    let mut world = joined(config(), &["a"]);
    let (delivery, _) = world.take(0).remove(0);
    world.wait(100 * SECOND);
    assert_eq!(changes(&world), [(60, false); 3]);
    assert!(!world.members[0].is_stale(world.now, delivery));
    world.settle(0, delivery, Outcome::Acknowledged);
    let body: BatchAcks = json::from_slice(&world.seen(ACKS)[0].body).unwrap();
    assert_eq!(body.acks[0].pop_ms, world.now.unix_ms - 10_000);
}

#[test]
fn an_acknowledgement_waits_for_a_renewal_in_flight() {
    let mut world = joined(config().request_timeout(3 * SECOND), &["a"]);
    let (delivery, _) = world.take(0).remove(0);
    world.faults.insert(CHANGE, None);
    world.wait(31 * SECOND);
    world.settle(0, delivery, Outcome::Acknowledged);
    assert!(acks(&world).is_empty());
    world.wait(10 * SECOND);
    assert_eq!((acks(&world), changes(&world).len()), (vec![vec![0]], 1));
}

#[test]
fn a_message_that_cannot_be_renewed_turns_stale_and_fails_the_next_commit() {
    for (code, seconds) in [(ResponseCode::SYSTEM_BUSY, 60), (ResponseCode::NO_MESSAGE, 30)] {
        let mut world = joined(config(), &["a"]);
        let (delivery, _) = world.take(0).remove(0);
        world.faults.insert(CHANGE, Some(code));
        world.wait((seconds - 1) * SECOND);
        assert!(!world.members[0].is_stale(world.now, delivery));
        world.wait(SECOND);
        assert!(world.members[0].is_stale(world.now, delivery));
        world.settle(0, delivery, Outcome::Acknowledged);
        let commit = world.members[0].commit(world.now);
        world.exchange();
        let error = ConsumerError::InvisibleTimeOver(queue(0));
        assert!(acks(&world).is_empty() && world.events[0].contains(&Event::Problem(error.clone())));
        assert_eq!(world.events[0].last(), Some(&Event::Committed(commit, Err(error))));
    }
}

#[test]
fn a_message_that_has_expired_unseen_is_not_handed_out() {
    let mut world = joined(config().invisible_time(2 * SECOND), &["a"]);
    world.faults.insert(CHANGE, None);
    world.wait(2 * SECOND);
    assert_eq!((world.popped_count, world.take(0).len()), (1, 0));
}

#[test]
fn a_refused_acknowledgement_fails_a_commit_and_is_repeated_until_its_time_is_over() {
    let mut world = joined(config().invisible_time(10 * SECOND), &["a"]);
    world.faults.insert(ACKS, Some(ResponseCode::SYSTEM_BUSY));
    world.consume(0, Outcome::Acknowledged);
    let commit = world.members[0].commit(world.now);
    world.wait(SECOND);
    assert!(
        matches!(world.events[0].last(), Some(Event::Committed(id, Err(ConsumerError::Refused { .. }))) if *id == commit)
    );
    world.wait(60 * SECOND);
    assert_eq!((acks(&world).len(), world.members[0].stats().held_messages), (10, 0));
}

#[test]
fn each_outcome_hides_a_message_for_its_own_time() {
    for (outcome, retries, change) in [
        (Outcome::Retry, 0, (10, false)),
        (Outcome::Retry, 2, (60, false)),
        (Outcome::RetryAfter(7 * SECOND), 0, (7, false)),
        (Outcome::RetryAfter(Duration::MAX), 0, (3 * 86_400, false)),
        (Outcome::Abandoned, 0, (1, true)),
    ] {
        let mut world = World::new(1);
        world.store(&queue(0), Record { reconsume_times: retries, ..record(b"a", "") });
        world.join(config());
        world.consume(0, outcome);
        assert_eq!((changes(&world), acks(&world).len()), (vec![change], 0), "{outcome:?}");
    }
}

#[test]
fn a_dead_letter_is_acknowledged_only_once_it_is_stored() {
    let mut world = joined(config().max_retries(0), &["a", "b"]);
    let deliveries = batch(&mut world, 2);
    world.settle(0, deliveries[0], Outcome::Retry);
    let header: SendBackRequest<'_> = world.seen(RequestCode::CONSUMER_SEND_MSG_BACK)[0].fields.parse().unwrap();
    assert_eq!(header.delay_level, -1);

    let refusal = Some(ResponseCode::SYSTEM_ERROR);
    world.faults.extend([(RequestCode::CONSUMER_SEND_MSG_BACK, refusal), (RequestCode::SEND_MESSAGE_V2, refusal)]);
    world.settle(0, deliveries[1], Outcome::DeadLetter);
    assert_eq!((acks(&world), changes(&world)), (vec![vec![0]], vec![(10, false)]));
}

#[test]
fn a_tag_with_the_same_hash_is_acknowledged_unseen() {
    let mut world = World::new(1);
    world.store(&queue(0), record(b"other", "TAGS\u{1}BB"));
    world.join(ConsumerConfig::new("G").name_servers("namesrv:1").sharing(Sharing::Pop).subscribe_tags("T", "Aa"));
    assert_eq!((world.take(0).len(), acks(&world)), (0, vec![vec![0]]));
}

#[test]
fn closing_gives_back_what_is_ready_and_then_what_outlasts_the_drain() {
    let mut world = joined(config(), &["a"; 3]);
    let deliveries = batch(&mut world, 3);
    world.settle(0, deliveries[0], Outcome::Released);
    world.close(0);
    assert_eq!(changes(&world), [(0, true)]);
    world.settle(0, deliveries[1], Outcome::Acknowledged);
    world.wait(10 * SECOND);
    assert_eq!((changes(&world), acks(&world)), (vec![(0, true); 2], vec![vec![1]]));
    assert_eq!(world.events[0].last(), Some(&Event::Closed(Ok(()))));
}

#[test]
fn closing_fails_if_an_acknowledgement_gets_no_answer() {
    let mut world = joined(config(), &["a"]);
    world.faults.insert(ACKS, None);
    world.consume(0, Outcome::Acknowledged);
    world.close(0);
    world.wait(30 * SECOND);
    assert!(matches!(world.events[0].last(), Some(Event::Closed(Err(ConsumerError::Unreachable { .. })))));
}

#[test]
fn closing_fails_if_an_earlier_acknowledgement_was_lost() {
    let mut world = joined(config().invisible_time(10 * SECOND), &["a"]);
    world.faults.insert(ACKS, Some(ResponseCode::SYSTEM_BUSY));
    world.consume(0, Outcome::Acknowledged);
    world.wait(60 * SECOND);
    world.close(0);
    world.wait(30 * SECOND);
    assert!(matches!(world.events[0].last(), Some(Event::Closed(Err(_)))));
}

#[test]
fn a_paused_or_unsubscribed_member_pops_nothing() {
    let mut world = joined(config(), &[]);
    assert!(world.members[0].set_queue_paused(&queue(0), true).is_err());
    world.members[0].set_paused(true);
    world.send(0, &["a", "b"]);
    assert!(world.take(0).is_empty());
    world.wait(10 * SECOND);
    assert_eq!(world.popped_count, 0);

    world.members[0].set_paused(false);
    assert!(world.members[0].may_have_message() && world.take(0).is_empty());
    world.members[0].unsubscribe(world.now, "T").unwrap();
    assert!(world.take(0).is_empty());
    world.wait(10 * SECOND);
    assert_eq!((world.popped_count, changes(&world)), (1, vec![(0, true)]));
}

#[test]
fn the_groups_retry_topic_is_pulled() {
    let mut world = World::new(1);
    world.store(&Queue::new("%RETRY%G", "b", 0), record(b"redriven", "RETRY_TOPIC\u{1}T"));
    world.join(config());
    world.wait(SECOND);
    let taken = world.take(0);
    assert_eq!((taken.len(), taken[0].1.topic()), (1, "T"));
}

#[test]
fn a_broker_without_pop_fails_the_start() {
    let mut world = World::new(1);
    world.faults.insert(RequestCode::POP_MESSAGE, Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED));
    world.join(config());
    assert!(world.events[0].contains(&Event::Started(Err(ConsumerError::PopUnsupported("broker:1".into())))));
}

#[test]
fn settings_that_pop_cannot_honour_are_refused() {
    for (config, setting) in [
        (config().orderly(true), "orderly"),
        (config().auto_commit(false), "auto_commit"),
        (config().start_at(Position::Time(0)), "start_at"),
        (config().resume([(queue(0), 0)]), "resume"),
        (config().invisible_time(Duration::ZERO), "invisible_time"),
    ] {
        let error = Consumer::new(config, World::new(0).now, 0).unwrap_err().to_string();
        assert!(error.contains(setting), "{error}");
    }
}
