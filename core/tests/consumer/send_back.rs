//! Failed messages: how they get back to a broker, and what counts against the retry limit.

use crate::world::{SECOND, World, config, queue, record};
use ogive_core::consumer::Outcome::{Abandoned, DeadLetter, Retry};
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
