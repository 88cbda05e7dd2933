//! Failed messages: how they get back to a broker, and what counts against the retry limit.

use std::time::Duration;

use crate::world::{SECOND, World, config, queue, record};
use ogive_core::consumer::Outcome::{Abandoned, DeadLetter, Retry, RetryAfter};
use ogive_core::consumer::Sharing;
use ogive_core::message::{BatchEntry, Compression, Properties, Queue, Record, SysFlag};
use ogive_core::wire::commands::SendRequest;
use ogive_core::wire::{RequestCode, ResponseCode};

const SEND_BACK: RequestCode = RequestCode::CONSUMER_SEND_MSG_BACK;
const COPY: RequestCode = RequestCode::SEND_MESSAGE_V2;
/// The bits of the system flag that mark a committed transaction.
const COMMITTED: i32 = 8;

/// The group has its retry topic, and the broker refuses send-backs.
fn refusing_world() -> World {
    let mut world = World::new(1);
    world.queues.insert(Queue::new("%RETRY%G", "b", 0), vec![]);
    world.faults.insert(SEND_BACK, Some(ResponseCode::NO_PERMISSION));
    world
}

fn only_copy(world: &World) -> (SendRequest<'_>, Vec<(&str, &str)>, &[u8]) {
    let [copy] = world.seen(COPY)[..] else { panic!("{:?}", world.seen(COPY)) };
    let header: SendRequest<'_> = copy.fields.parse().unwrap();
    let properties = Properties::new(header.properties.unwrap()).iter().collect();
    (header, properties, &copy.body)
}

#[test]
fn a_message_that_the_broker_will_not_take_back_is_copied_to_the_retry_topic() {
    for fault in [Some(ResponseCode::NO_PERMISSION), None] {
        let mut world = refusing_world();
        world.faults.insert(SEND_BACK, fault);
        let (body, compressed) = Compression::default().compress(&[7; 2_000]).unwrap();
        let properties = "UNIQ_KEY\u{1}ID\u{2}TRAN_MSG\u{1}true\u{2}WAIT\u{1}false\u{2}DELAY\u{1}9";
        let sys_flag = SysFlag(compressed.0 | COMMITTED);
        world.store(&queue(0), Record { sys_flag, flag: 5, reconsume_times: 1, ..record(&body, properties) });
        world.join(config().max_retries(2));
        world.wait(SECOND);
        world.consume(0, Retry);
        world.wait(10 * SECOND);

        let (header, properties, sent) = only_copy(&world);
        assert_eq!((header.topic, header.producer_group, sent), ("%RETRY%G", "G", &body[..]));
        assert_eq!((header.sys_flag, header.flag, header.reconsume_times), (compressed, 5, Some(2)));
        assert!(header.max_reconsume_times > header.reconsume_times, "the last retry is no dead letter on 4.x");
        let origin = ("ORIGIN_MESSAGE_ID", "7F000001000000010000000000000000");
        assert_eq!(properties, [("UNIQ_KEY", "ID"), ("RETRY_TOPIC", "T"), origin, ("DELAY", "4")]);
        assert_eq!((world.offsets[&queue(0)], world.take(0).len()), (1, 0));
    }
}

#[test]
fn the_copy_of_a_dead_letter_is_past_its_limit_and_not_delayed() {
    for sharing in [Sharing::Clustering, Sharing::Broadcasting] {
        let mut world = refusing_world();
        world.send(0, &["a"]);
        world.join(config().sharing(sharing));
        world.wait(SECOND);
        world.consume(0, DeadLetter);
        let (header, properties, _) = only_copy(&world);
        assert!(header.reconsume_times > header.max_reconsume_times && header.max_reconsume_times.is_some());
        assert!(properties.iter().all(|&(name, _)| name != "DELAY"));
        assert_eq!(world.members[0].stats().dead_lettered, 1);
    }
}

#[test]
fn a_message_is_let_go_only_if_its_copy_was_stored() {
    for (answer, is_stored) in
        [(Some(ResponseCode::SLAVE_NOT_AVAILABLE), true), (Some(ResponseCode::SYSTEM_BUSY), false), (None, false)]
    {
        let mut world = refusing_world();
        world.faults.insert(COPY, answer);
        world.send(0, &["a"]);
        world.join(config());
        world.wait(SECOND);
        world.consume(0, Retry);
        world.wait(10 * SECOND);
        assert_eq!((world.offsets[&queue(0)] == 1, world.take(0).is_empty()), (is_stored, is_stored), "{answer:?}");
    }
}

#[test]
fn a_copy_is_awaited_for_as_long_as_its_broker_may_wait_for_a_slave() {
    let mut world = refusing_world();
    world.faults.insert(COPY, None);
    world.send(0, &["a"]);
    world.join(config());
    world.wait(SECOND);
    world.consume(0, Retry);
    world.wait(7 * SECOND);
    assert!(world.take(0).is_empty());
    world.wait(3 * SECOND);
    assert_eq!(world.take(0).len(), 1);
}

#[test]
fn a_message_of_a_packed_batch_is_copied_alone() {
    let mut world = refusing_world();
    world.store_packed(&["a", "b"].map(|body| BatchEntry::new(body.as_bytes())));
    world.join(config());
    world.wait(SECOND);
    let second = world.take(0)[1].0;
    world.settle(0, second, Retry);
    let (header, _, body) = only_copy(&world);
    assert_eq!((header.sys_flag, body, world.seen(SEND_BACK).len()), (SysFlag::default(), &b"b"[..], 0));
}

#[test]
fn only_retries_that_took_place_count_against_the_limit() {
    let delay_level = |world: &World| world.seen(SEND_BACK).last()?.fields.get("delayLevel")?.parse::<i32>().ok();
    for (orderly, uncounted, level) in [(false, Retry, Some(3)), (false, Abandoned, Some(3)), (true, Abandoned, None)] {
        let mut world = World::new(1);
        world.send(0, &["a"]);
        world.join(config().max_retries(1).orderly(orderly));
        world.faults.insert(SEND_BACK, Some(ResponseCode::SYSTEM_BUSY));
        world.consume(0, uncounted);
        world.faults.clear();
        world.wait(SECOND);
        assert_eq!(world.consume(0, Retry), ["a"]);
        assert_eq!(delay_level(&world), level, "{uncounted:?}");
    }
}

fn last_send_back(world: &World, field: &str) -> Option<i32> {
    world.seen(SEND_BACK).last()?.fields.get(field)?.parse().ok()
}

#[test]
fn a_dead_letter_has_its_reason_as_one_bounded_line_and_says_where_it_came_from() {
    let long = "长".repeat(1_000);
    for (outcome, reason, stored) in
        [(DeadLetter, "no\u{1}such\u{2}user\n", "no such user"), (Retry, &long, &long[..1_023])]
    {
        let mut world = World::new(1);
        world.send(0, &["a"]);
        world.join(config().max_retries(0));
        let id = world.take(0)[0].0;
        world.members[0].settle_with_reason(world.now, id, outcome, reason);
        world.wait(SECOND);
        let (header, properties, _) = only_copy(&world);
        let origin = ("ORIGIN_MESSAGE_ID", "7F000001000000010000000000000000");
        assert_eq!(properties, [("RETRY_TOPIC", "T"), origin, ("DEAD_LETTER_REASON", stored)]);
        assert!(header.reconsume_times > header.max_reconsume_times && header.max_reconsume_times.is_some());
        assert_eq!((world.offsets[&queue(0)], world.seen(SEND_BACK).len()), (1, 0));
    }
}

#[test]
fn a_dead_letter_whose_copy_is_refused_is_stored_without_its_reason() {
    let mut world = World::new(1);
    world.faults.insert(COPY, Some(ResponseCode::MESSAGE_ILLEGAL));
    world.send(0, &["a"]);
    world.join(config());
    let id = world.take(0)[0].0;
    world.members[0].settle_with_reason(world.now, id, DeadLetter, "why");
    world.wait(SECOND);
    assert_eq!((last_send_back(&world, "delayLevel"), world.offsets[&queue(0)]), (Some(-1), 1));
}

#[test]
fn a_redriven_message_does_not_keep_its_old_reason() {
    let mut world = World::new(1);
    world.store(&queue(0), record(b"a", "DEAD_LETTER_REASON\u{1}old"));
    world.join(config());
    world.consume(0, DeadLetter);
    assert!(only_copy(&world).1.iter().all(|&(name, _)| name != "DEAD_LETTER_REASON"));
}

#[test]
fn a_chosen_delay_is_a_new_timer() {
    let mut world = World::new(1);
    world.store(&queue(0), record(b"a", "TIMER_DELAY_MS\u{1}5\u{2}TIMER_OUT_MS\u{1}5\u{2}DELAY\u{1}3"));
    world.join(config());
    world.consume(0, RetryAfter(7 * SECOND));
    let (header, properties, _) = only_copy(&world);
    assert_eq!((&properties[2..], header.reconsume_times), (&[("TIMER_DELAY_MS", "7000")][..], Some(1)));
}

#[test]
fn without_timers_a_chosen_delay_is_the_next_level() {
    for (delay, level) in [(Duration::ZERO, 1), (5 * SECOND, 2), (7 * SECOND, 3), (Duration::MAX, 18)] {
        for is_apache_4 in [true, false] {
            let mut world = World::new(1);
            world.is_apache_4 = is_apache_4;
            world.faults.insert(COPY, Some(ResponseCode::MESSAGE_ILLEGAL));
            world.send(0, &["a"]);
            world.join(config());
            world.consume(0, RetryAfter(delay));
            assert_eq!((last_send_back(&world, "delayLevel"), world.seen(COPY).is_empty()), (Some(level), is_apache_4));
        }
    }
}

#[test]
fn a_retry_in_place_waits_for_exactly_the_chosen_delay() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config().orderly(true));
    world.consume(0, RetryAfter(100 * SECOND));
    world.wait(99 * SECOND);
    assert!(world.take(0).is_empty());
    world.wait(SECOND);
    assert_eq!(world.take(0)[0].1.retries(), 1);
}

#[test]
fn the_groups_limit_holds_unless_the_consumer_has_its_own() {
    let modes = [config(), config().orderly(true), config().sharing(Sharing::Broadcasting)];
    for (config, is_apache_4) in modes.iter().flat_map(|config| [(config, false), (config, true)]) {
        for (config, dead_letters) in [(config.clone(), 2), (config.clone().max_retries(1), 0)] {
            let mut world = World::new(2);
            world.group_limit = 0;
            world.is_apache_4 = is_apache_4;
            (0..2).for_each(|id| world.send(id, &["a"]));
            world.join(config);
            world.consume(0, Retry);
            assert_eq!(world.members[0].stats().dead_lettered, dead_letters);
        }
    }
}

#[test]
fn the_groups_limit_holds_for_a_copy_and_is_read_again_after_a_while() {
    let mut world = refusing_world();
    world.join(config());
    for (limit, wait, dead_letters) in [(5, 1, 0), (0, 1, 0), (0, 30, 1)] {
        world.group_limit = limit;
        world.wait(wait * SECOND);
        world.send(0, &["a"]);
        world.consume(0, Retry);
        assert_eq!(world.members[0].stats().dead_lettered, dead_letters);
    }
    assert_eq!(world.seen(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG).len(), 2);
}

#[test]
fn a_broker_that_does_not_tell_the_groups_limit_is_left_to_apply_it() {
    let mut world = World::new(1);
    world.faults.insert(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED));
    world.store(&queue(0), Record { reconsume_times: 20, ..record(b"a", "") });
    world.join(config());
    world.consume(0, Retry);
    assert_eq!((last_send_back(&world, "delayLevel"), last_send_back(&world, "maxReconsumeTimes")), (Some(23), None));
}

#[test]
fn an_orderly_consumer_takes_the_brokers_default_for_no_limit() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config().orderly(true));
    for _ in 0..20 {
        assert_eq!(world.consume(0, RetryAfter(SECOND)), ["a"]);
        world.wait(SECOND);
    }
}
