//! Records that are damaged or not UTF-8, which Apache's broker hands out as they are.

use crate::world::{SECOND, World, config, queue, record};
use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::consumer::{ConsumerConfig, Sharing};
use ogive_core::message::{Compression, Properties, Queue, Record, SysFlag};
use ogive_core::trace::TraceTopic;
use ogive_core::wire::{RequestCode, ResponseCode};

const SEND_BACK: RequestCode = RequestCode::CONSUMER_SEND_MSG_BACK;
const COPY: RequestCode = RequestCode::SEND_MESSAGE_V2;
/// Places in a record with IPv4 hosts.
const QUEUE_OFFSET_END: usize = 27;
const BODY_START: usize = 88;

fn every_mode() -> [ConsumerConfig; 3] {
    [config(), config().orderly(true), config().sharing(Sharing::Broadcasting)]
}

fn stored(world: &mut World, offset: usize) -> &mut Vec<u8> {
    &mut world.queues.get_mut(&queue(0)).unwrap()[offset]
}

/// Settles every message as the driver does. Returns the bodies, and the offsets of those that could not be read.
fn read_all(world: &mut World) -> (Vec<String>, Vec<u64>) {
    let (mut bodies, mut unreadable) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        while let Some(pulled) = world.members[0].poll_message(world.now) {
            let delivery = pulled.id();
            match pulled.decode() {
                Ok(message) => {
                    bodies.push(String::from_utf8_lossy(message.body()).into());
                    world.settle(0, delivery, Acknowledged);
                }
                Err(error) => {
                    unreadable.push(error.queue_offset());
                    world.settle(0, delivery, error.outcome());
                }
            }
        }
        world.wait(SECOND);
    }
    (bodies, unreadable)
}

fn refusing_world() -> World {
    let mut world = World::new(1);
    world.faults.extend([SEND_BACK, COPY].map(|code| (code, Some(ResponseCode::NO_PERMISSION))));
    world
}

#[test]
fn a_flipped_byte_anywhere_in_a_record_costs_at_most_that_message() {
    let sample = record(b"b", "TAGS\u{1}x");
    for config in every_mode() {
        for at in 0..sample.encoded_len() {
            let mut world = refusing_world();
            for body in [b"a", b"b", b"c"] {
                world.store(&queue(0), Record { body, ..sample });
            }
            stored(&mut world, 1)[at] ^= 0xFF;
            world.join(config.clone());

            let (bodies, unreadable) = read_all(&mut world);
            let is_passed_over = bodies == ["a", "c"] && unreadable == [1];
            let is_harmless = bodies == ["a", "b", "c"] && unreadable.is_empty();
            assert!(is_passed_over || is_harmless, "byte {at}: {bodies:?}, {unreadable:?}");
            assert_eq!(world.members[0].stats().undecodable, unreadable.len() as u64);
            assert_eq!(world.members[0].status()[0].position, Some(3), "byte {at}");
        }
    }
}

#[test]
fn a_wrong_queue_offset_in_a_record_takes_no_commit_past_its_neighbours() {
    for wrong_offset in [0, 3, 200] {
        let mut world = World::new(1);
        world.send(0, &["a", "b", "c", "d", "e"]);
        stored(&mut world, 1)[QUEUE_OFFSET_END] = wrong_offset;
        world.join(config());
        let taken = world.take(0);
        assert_eq!(taken.len(), 5);
        for (finished_count, (delivery, _)) in (1..).zip(taken) {
            world.settle(0, delivery, Acknowledged);
            assert_eq!(world.members[0].status()[0].position, Some(finished_count));
        }
    }
}

#[test]
fn a_body_that_fails_its_checksum_is_never_copied_with_a_new_one() {
    for config in every_mode() {
        let mut world = World::new(1);
        world.send(0, &["a", "b"]);
        stored(&mut world, 0)[BODY_START] ^= 1;
        world.join(config);
        assert_eq!(read_all(&mut world), (vec!["b".into()], vec![0]));
        assert_eq!((world.seen(SEND_BACK).len(), world.seen(COPY).len()), (0, 0));
    }
}

#[test]
fn a_body_that_will_not_decompress_is_offered_as_a_dead_letter_once_and_holds_nothing_up() {
    for config in every_mode() {
        for mut world in [World::new(1), refusing_world()] {
            world.store(&queue(0), Record { sys_flag: SysFlag::COMPRESSED, ..record(b"not zlib", "") });
            world.send(0, &["b"]);
            world.join(config.clone());
            assert_eq!(read_all(&mut world), (vec!["b".into()], vec![0]));
            let levels: Vec<_> = world.seen(SEND_BACK).iter().map(|it| it.fields.get("delayLevel")).collect();
            assert_eq!((levels, world.members[0].status()[0].position), (vec![Some("-1")], Some(2)));
        }
    }
}

#[test]
fn a_sound_message_that_is_too_large_for_this_consumer_is_kept_until_a_broker_takes_it() {
    let mut world = refusing_world();
    let (body, sys_flag) = Compression::default().compress(&[0; 2_000]).unwrap();
    world.store(&queue(0), Record { sys_flag, ..record(&body, "") });
    world.join(config().max_body_bytes(1_999));
    read_all(&mut world);
    assert_eq!(world.offsets[&queue(0)], 0);
}

#[test]
fn properties_in_gbk_are_filtered_and_shown_as_java_reads_them() {
    let as_read = "\u{FFFD}\u{FFFD}";
    let mut world = World::new(1);
    let properties = Properties::new(b"TAGS\x01\xB6\xA9\x02KEYS\x01a \xB6\xA9");
    world.store(&queue(0), Record { properties, ..record(b"x", "") });
    world.join(ConsumerConfig::new("G").name_servers("namesrv:1").subscribe_tags("T", format!("y || {as_read}")));
    let (_, message) = &world.take(0)[0];
    assert_eq!((message.tag(), message.keys().collect::<Vec<_>>()), (Some(as_read), vec!["a", as_read]));
}

#[test]
fn a_key_that_is_not_utf_8_is_traced_as_text() {
    let mut world = World::new(1);
    world.queues.insert(Queue::new("RMQ_SYS_TRACE_TOPIC", "b", 0), vec![]);
    world.store(&queue(0), Record { properties: Properties::new(b"KEYS\x01order-\xB6\xA9"), ..record(b"a", "") });
    world.join(config().trace(TraceTopic::System));
    world.consume(0, Acknowledged);
    world.close(0);

    let before_and_after = String::from_utf8(world.seen(COPY)[0].body.to_vec()).unwrap();
    assert_eq!(before_and_after.matches("\u{1}order-\u{FFFD}\u{FFFD}").count(), 2, "{before_and_after:?}");
}
