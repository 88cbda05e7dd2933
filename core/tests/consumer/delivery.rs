//! One consumer: what it hands out, and what it commits.

use crate::world::{SECOND, World, config, queue, record};
use ogive_core::consumer::Outcome::{self, Abandoned, Acknowledged, DeadLetter, Retry};
use ogive_core::consumer::{Consumer, ConsumerConfig, ConsumerError, Event, Position, Sharing, UndecodableCause};
use ogive_core::message::{BatchEntry, Compression, DecompressError, Properties, Queue, Record, RecordError, SysFlag};
use ogive_core::trace::TraceTopic;
use ogive_core::wire::{RequestCode, ResponseCode};

const SEND_BACK: RequestCode = RequestCode::CONSUMER_SEND_MSG_BACK;

fn delay_levels(world: &World) -> Vec<&str> {
    world.seen(SEND_BACK).iter().map(|frame| frame.fields.get("delayLevel").unwrap()).collect()
}

#[test]
fn the_offset_stops_at_the_oldest_unacknowledged_message() {
    let mut world = World::new(1);
    world.send(0, &["a", "b", "c"]);
    world.join(config());
    let taken = world.take(0);
    for (index, committed) in [(0, 1), (2, 1), (2, 1), (1, 3)] {
        world.settle(0, taken[index].0, Acknowledged);
        world.wait(2 * SECOND);
        assert_eq!(world.offsets[&queue(0)], committed);
    }
    assert_eq!((world.members[0].stats().acknowledged, world.members[0].stats().held_bytes), (3, 0));
}

#[test]
fn an_abandoned_message_comes_again_after_a_wait_that_doubles() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config());
    for seconds in [1, 2, 4] {
        assert_eq!(world.consume(0, Abandoned), ["a"]);
        world.wait(seconds * SECOND - SECOND / 100);
        assert!(world.take(0).is_empty());
        world.wait(SECOND / 100);
    }
    assert_eq!((world.take(0)[0].1.retries(), world.offsets[&queue(0)]), (3, 0));
}

#[test]
fn a_message_that_no_broker_takes_back_is_not_committed_and_comes_again() {
    for fault in [Some(ResponseCode::NO_PERMISSION), Some(ResponseCode::SYSTEM_ERROR), None] {
        let mut world = World::new(1);
        world.send(0, &["a"]);
        world.join(config());
        world.faults.insert(SEND_BACK, fault);
        assert_eq!(world.consume(0, Retry), ["a"]);
        world.wait(10 * SECOND);
        assert_eq!(world.offsets[&queue(0)], 0);

        world.faults.clear();
        assert_eq!(world.consume(0, Retry), ["a"]);
        world.wait(10 * SECOND);
        assert_eq!((world.offsets[&queue(0)], world.take(0).len()), (1, 0));
    }
}

#[test]
fn retries_wait_longer_each_time_and_end_as_dead_letters() {
    let mut world = World::new(1);
    for reconsume_times in 0..3 {
        let retry = Record { reconsume_times, ..record(b"a", "RETRY_TOPIC\u{1}T") };
        world.store(&Queue::new("%RETRY%G", "b", 0), retry);
    }
    world.join(config().max_retries(2).start_at(Position::Last));
    world.wait(SECOND);
    for (retries, (delivery, message)) in world.take(0).into_iter().enumerate() {
        assert_eq!((message.topic(), &*message.queue().topic, message.retries()), ("T", "%RETRY%G", retries as u32));
        world.settle(0, delivery, Retry);
    }
    world.send(0, &["b"]);
    world.consume(0, DeadLetter);
    assert_eq!(delay_levels(&world), ["3", "4", "-1", "-1"]);
    assert_eq!(world.members[0].stats().dead_lettered, 2);
}

#[test]
fn an_orderly_consumer_retries_in_place_and_holds_back_only_that_queue() {
    let mut world = World::new(2);
    world.send(0, &["a", "b"]);
    world.join(config().orderly(true).max_retries(1));
    assert_eq!(world.consume(0, Retry), ["a"]);
    world.send(1, &["other"]);
    assert_eq!(world.consume(0, Acknowledged), ["other"]);
    world.wait(SECOND);
    assert_eq!(world.consume(0, Retry), ["a"]);
    assert_eq!(delay_levels(&world), ["-1"]);
    assert_eq!(world.consume(0, Acknowledged), ["b"]);
}

#[test]
fn reading_starts_at_the_first_message_the_end_a_time_or_the_groups_offset() {
    let cases: [(_, _, &[_]); 4] = [
        (Position::First, None, &["a", "b", "c"]),
        (Position::Last, None, &["c"]),
        (Position::Time(1_000_500), None, &["b", "c"]),
        (Position::Last, Some(1), &["b", "c"]),
    ];
    for (start, stored, expected) in cases {
        let mut world = World::new(1);
        world.offsets.extend(stored.map(|offset| (queue(0), offset)));
        world.send(0, &["a"]);
        world.wait(SECOND);
        world.send(0, &["b"]);
        world.join(config().start_at(start));
        assert!(world.events[0].contains(&Event::Started(Ok(()))));
        assert!(world.offsets.contains_key(&queue(0)), "the place is stored at once");
        world.send(0, &["c"]);
        assert_eq!(world.consume(0, Acknowledged), expected, "{start:?}");
    }
}

#[test]
fn a_topic_that_appears_after_the_start_is_read_from_its_first_message() {
    for sharing in [Sharing::Clustering, Sharing::Broadcasting] {
        let mut world = World::new(0);
        world.join(config().start_at(Position::Last).sharing(sharing));
        assert!(world.events[0].contains(&Event::Started(Ok(()))));
        world.wait(60 * SECOND);
        world.send(0, &["a"]);
        world.wait(5 * SECOND);
        assert_eq!(world.offsets.get(&queue(0)), (sharing == Sharing::Clustering).then_some(&0));
        assert_eq!(world.consume(0, Acknowledged), ["a"]);
    }
}

#[test]
fn an_error_is_not_taken_for_a_missing_offset() {
    let mut world = World::new(1);
    world.offsets.insert(queue(0), 0);
    world.send(0, &["a"]);
    world.faults.insert(RequestCode::QUERY_CONSUMER_OFFSET, Some(ResponseCode::SYSTEM_BUSY));
    world.join(config().start_at(Position::Last));
    world.wait(5 * SECOND);
    assert_eq!(world.events[0].iter().filter(|event| matches!(event, Event::Problem(_))).count(), 1);
    world.faults.clear();
    world.wait(SECOND);
    assert_eq!(world.consume(0, Acknowledged), ["a"]);
}

#[test]
fn an_offset_past_the_end_is_moved_and_reported() {
    let mut world = World::new(1);
    world.offsets.insert(queue(0), 9);
    world.join(config());
    let is_report =
        |event: &Event| matches!(event, Event::OffsetMoved { queue: moved, from: 9, to: 0, .. } if *moved == queue(0));
    assert!(world.events[0].iter().any(is_report));
    world.send(0, &["a"]);
    assert_eq!(world.consume(0, Acknowledged), ["a"]);
}

#[test]
fn a_queue_that_has_lost_its_tail_is_read_again_from_the_oldest_unfinished_message() {
    let mut world = World::new(1);
    world.send(0, &["a", "b", "c"]);
    world.join(config());
    assert_eq!(world.take(0).len(), 3);
    world.queues.get_mut(&queue(0)).unwrap().pop();
    world.wait(20 * SECOND);
    assert_eq!(world.offsets[&queue(0)], 0);
    assert_eq!(world.consume(0, Acknowledged), ["a", "b"]);
}

#[test]
fn a_tag_with_the_same_hash_is_passed_over_and_committed() {
    let mut world = World::new(1);
    for (body, tag) in [("yes", "TAGS\u{1}Aa"), ("same hash", "TAGS\u{1}BB"), ("no tag", "")] {
        world.store(&queue(0), record(body.as_bytes(), tag));
    }
    let tagged = ConsumerConfig::new("G").name_servers("namesrv:1").subscribe_tags("T", "Aa || x");
    world.join(tagged.start_at(Position::First));
    assert_eq!(world.consume(0, Acknowledged), ["yes"]);
    world.wait(SECOND);
    assert_eq!(world.offsets[&queue(0)], 3);
}

#[test]
fn flow_control_bounds_what_is_held_by_count_and_by_bytes() {
    let body = "x".repeat(1_000);
    for (limited, most) in [(config().max_held_per_queue(50), 2 * 50), (config().max_held_bytes(100_000), 2 * 64)] {
        let mut world = World::new(2);
        (0..2).for_each(|id| world.send(id, &[&*body; 500]));
        world.join(limited);
        let mut consumed = 0;
        while consumed < 1_000 {
            world.wait(SECOND);
            let held = world.members[0].stats().held_messages;
            assert!((1..=most).contains(&held), "{held}");
            consumed += world.consume(0, Acknowledged).len();
        }
    }
}

#[test]
fn an_undecodable_message_is_reported_and_neither_blocks_nor_vanishes() {
    for (orderly, level) in [(false, "3"), (true, "-1")] {
        let mut world = World::new(1);
        let (bomb, sys_flag) = Compression::default().compress(&[0; 2_000]).unwrap();
        world.store(&queue(0), Record { sys_flag, ..record(&bomb, "") });
        world.send(0, &["flipped", "no magic", "fine"]);
        let records = world.queues.get_mut(&queue(0)).unwrap();
        records[1][88] ^= 1;
        records[2][4..8].fill(0);
        world.join(config().max_body_bytes(1_999).orderly(orderly));

        let mut causes = Vec::new();
        for offset in 0..3 {
            let pulled = world.members[0].poll_message(world.now).unwrap();
            world.settle(0, pulled.id(), Outcome::Undecodable);
            let error = pulled.decode().unwrap_err();
            assert_eq!(
                (error.queue_offset(), &error.record()[..]),
                (offset, &world.queues[&queue(0)][offset as usize][..])
            );
            causes.push(error.cause());
        }
        let too_large = UndecodableCause::from(DecompressError::TooLarge { limit_bytes: 1_999 });
        assert_eq!(causes, [too_large, RecordError::Checksum.into(), RecordError::Magic(0).into()]);
        assert_eq!(delay_levels(&world), [level]);
        assert_eq!(world.consume(0, Acknowledged), ["fine"]);
        world.wait(SECOND);
        assert_eq!(world.offsets[&queue(0)], 4);
    }
}

#[test]
fn a_namespace_is_on_the_wire_and_not_in_the_results() {
    let mut world = World::new(0);
    world.store(&Queue::new("ns%T", "b", 0), record(b"a", ""));
    world.store(&Queue::new("%RETRY%ns%G", "b", 0), record(b"b", "RETRY_TOPIC\u{1}ns%T"));
    world.join(config().namespace("ns"));
    world.wait(SECOND);
    let taken = world.take(0);
    let names: Vec<_> = taken.iter().map(|(_, message)| (message.topic(), &*message.queue().topic)).collect();
    assert_eq!(names, [("T", "T"), ("T", "%RETRY%G")]);
    assert!(world.seen(RequestCode::PULL_MESSAGE).iter().all(|pull| pull.fields.get("consumerGroup") == Some("ns%G")));
}

#[test]
fn a_manual_consumer_reads_seeks_and_commits_only_as_told() {
    let mut world = World::new(2);
    (0..2).for_each(|id| world.send(id, &["a", "b"]));
    world.join(config().sharing(Sharing::Manual).auto_commit(false));
    let now = world.now;
    assert_eq!(world.members[0].queues(), [queue(0), queue(1)]);
    assert_eq!(world.members[0].assign(now, &[queue(2)]), Err(ConsumerError::UnknownQueue(queue(2))));
    world.members[0].assign(now, &[queue(1)]).unwrap();
    assert_eq!(world.members[0].seek(now, &queue(0), Position::First), Err(ConsumerError::NotAssigned(queue(0))));

    let before_seek = world.take(0);
    world.members[0].seek(now, &queue(1), Position::Offset(1)).unwrap();
    assert_eq!(world.take(0).len(), 1);
    before_seek.iter().for_each(|(delivery, _)| world.settle(0, *delivery, Acknowledged));
    world.wait(60 * SECOND);
    assert_eq!((world.members[0].status()[0].position, world.offsets.len()), (Some(1), 0));

    world.members[0].seek(world.now, &queue(1), Position::Last).unwrap();
    let commit = world.members[0].commit(world.now);
    world.exchange();
    assert_eq!(world.events[0].last(), Some(&Event::Committed(commit, Ok(()))));
    assert_eq!((&world.offsets, world.seen(RequestCode::HEART_BEAT).len()), (&[(queue(1), 2)].into(), 0));
}

#[test]
fn closing_waits_for_the_messages_that_are_out_but_not_for_ever() {
    let mut world = World::new(1);
    world.send(0, &["a", "b"]);
    world.join(config());
    let taken = world.take(0);
    world.close(0);
    world.send(0, &["too late"]);
    assert!(world.take(0).is_empty());
    world.wait(9 * SECOND + SECOND / 2);
    world.settle(0, taken[0].0, Acknowledged);
    assert!(world.seen(RequestCode::UNREGISTER_CLIENT).is_empty());
    world.wait(SECOND / 2);
    assert_eq!((world.events[0].last(), world.offsets[&queue(0)]), (Some(&Event::Closed(Ok(()))), 1));
    assert_eq!((world.seen(RequestCode::UNREGISTER_CLIENT).len(), world.members[0].status()[0].position), (1, Some(1)));
}

#[test]
fn closing_says_so_when_the_last_commit_fails() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config());
    world.faults.insert(RequestCode::UPDATE_CONSUMER_OFFSET, None);
    world.consume(0, Acknowledged);
    world.close(0);
    world.wait(10 * SECOND);
    let Some(Event::Closed(Err(error))) = world.events[0].last() else { panic!("{:?}", world.events) };
    assert!(error.to_string().starts_with("cannot commit the offset of T@b:0 at broker \"broker:1\""), "{error}");
}

#[test]
fn each_delivery_is_traced_before_and_after() {
    let mut world = World::new(1);
    world.queues.insert(Queue::new("RMQ_SYS_TRACE_TOPIC", "b", 0), vec![]);
    world.store(&queue(0), record(b"a", "UNIQ_KEY\u{1}ID\u{2}KEYS\u{1}k"));
    world.store(&queue(0), record(b"b", "TRACE_ON\u{1}false"));
    world.join(config().trace(TraceTopic::System));
    world.consume(0, Retry);
    world.close(0);
    let [sent] = world.seen(RequestCode::SEND_MESSAGE_V2)[..] else { panic!("one message holds both records") };
    let body = String::from_utf8_lossy(&sent.body).replace('\u{1}', ",");
    let pair = body.split(',').nth(4).unwrap();
    let expected =
        format!("SubBefore,1000000,DefaultRegion,G,{pair},ID,0,k\u{2}SubAfter,{pair},ID,0,false,k,4,1000000,G\u{2}");
    assert_eq!((body.as_str(), world.events[0].last()), (&*expected, Some(&Event::Closed(Ok(())))));
}

#[test]
fn each_bad_setting_is_named() {
    let cases = [
        (config().subscribe("T"), "once for each topic"),
        (config().subscribe("a b"), "the topic \"a b\" is not valid"),
        (config().subscribe_sql("U", "a >"), "SQL92 filter"),
        (config().subscribe_tags("U", "||"), "names no tag"),
        (config().namespace("n".repeat(120)), "at most 120 bytes"),
        (config().max_held_bytes(0), "`max_held_bytes` must be more than zero"),
        (config().resume([(queue(0), 1)]), "broadcasting or manual"),
        (config().name_servers(""), "no name server"),
    ];
    for (config, expected) in cases {
        let error = Consumer::new(config, World::new(0).now, 0).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn by_default_a_young_queue_without_an_offset_is_read_from_its_first_message() {
    let mut world = World::new(2);
    world.offsets.insert(queue(0), 0);
    world.send(1, &["in a queue that was added"]);
    world.join(ConsumerConfig::new("G").name_servers("namesrv:1").subscribe("T"));
    assert_eq!(world.consume(0, Acknowledged), ["in a queue that was added"]);
}

#[test]
fn a_reset_that_a_pull_tells_of_drops_what_is_held() {
    let mut world = World::new(1);
    world.send(0, &["a", "b", "c"]);
    world.join(config());
    world.reset = Some(2);
    world.wait(16 * SECOND);
    assert_eq!(world.consume(0, Acknowledged), ["c"]);
    world.wait(2 * SECOND);
    assert_eq!(world.offsets[&queue(0)], 3);
}

#[test]
fn an_offset_that_stands_still_is_committed_again_every_five_seconds() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config());
    world.consume(0, Acknowledged);
    world.wait(SECOND);
    world.offsets.clear();
    world.seen.clear();
    world.wait(20 * SECOND);
    assert_eq!((world.offsets.get(&queue(0)), world.seen(RequestCode::UPDATE_CONSUMER_OFFSET).len()), (Some(&1), 4));
}

#[test]
fn a_packed_batch_is_read_message_by_message_from_any_offset() {
    let entry = |flag, body: &'static str, tag| {
        BatchEntry::new(body.as_bytes()).with_flag(flag).with_properties(Properties::new(tag))
    };
    let (wanted, other) = ("TAGS\u{1}yes", "TAGS\u{1}no");
    let all = [(0, 0, "before"), (1, 7, "a"), (3, 9, "c"), (4, 0, "after")];
    for (from, expected) in [(0, &all[..]), (2, &all[2..])] {
        let mut world = World::new(1);
        world.store(&queue(0), record(b"before", wanted));
        world.store_packed(&[entry(7, "a", wanted), entry(8, "b", other), entry(9, "c", wanted)]);
        world.store(&queue(0), record(b"after", wanted));
        world.offsets.insert(queue(0), from);
        world.join(ConsumerConfig::new("G").name_servers("namesrv:1").subscribe_tags("T", "yes"));
        let taken = world.take(0);
        let read = taken.iter().map(|(_, it)| (it.queue_offset(), it.flag(), str::from_utf8(it.body()).unwrap()));
        assert_eq!(read.collect::<Vec<_>>(), expected);

        let others = taken.iter().filter(|(_, message)| message.body() != "c");
        others.for_each(|(delivery, _)| world.settle(0, *delivery, Acknowledged));
        world.wait(SECOND);
        assert_eq!(world.offsets[&queue(0)], 3);
    }
}

#[test]
fn a_damaged_batch_is_reported_and_passed_over() {
    let mut world = World::new(1);
    world.store(&queue(0), Record { sys_flag: SysFlag(0xC0), ..record(b"no entries", "") });
    world.join(config());
    let pulled = world.members[0].poll_message(world.now).unwrap();
    world.settle(0, pulled.id(), Outcome::Undecodable);
    assert_eq!(pulled.decode().unwrap_err().cause(), UndecodableCause::Batch);
    world.wait(SECOND);
    assert_eq!((world.offsets[&queue(0)], world.seen(SEND_BACK).len()), (1, 0));
}

#[test]
fn a_static_topic_fails_the_start() {
    let mut world = World::new(1);
    world.is_static = true;
    world.join(config());
    let Some(Event::Started(Err(error))) = world.events[0].first() else { panic!("{:?}", world.events) };
    assert!(error.to_string().contains("Static topics are not supported"), "{error}");
}
