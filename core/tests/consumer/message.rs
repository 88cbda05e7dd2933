//! Turning a received message into one to send, and the other way round.

use ogive_core::consumer::ReceivedMessage;
use ogive_core::message::{Message, Record};

use crate::world::{World, config, queue, record};

#[test]
fn a_message_that_is_sent_on_keeps_only_what_the_application_set() {
    let own = "TAGS=paid;KEYS=a b;traceparent=t";
    let added = "UNIQ_KEY=ID;DELAY=3;TIMER_DELAY_MS=9;TRAN_MSG=true;RETRY_TOPIC=T;CLUSTER=C;DEAD_LETTER_REASON=old";
    let properties = format!("{own};{added}").replace('=', "\u{1}").replace(';', "\u{2}");
    let mut world = World::new(1);
    world.store(&queue(0), Record { flag: 7, ..record(b"body", &properties) });
    world.join(config());
    let expected = Message::new("U", "body").with_tag("paid").with_key("a").with_key("b").with_flag(7);
    assert_eq!(world.take(0)[0].1.to_message("U"), expected.with_property("traceparent", "t"));
}

#[test]
fn a_message_for_a_test_shows_what_it_was_given() {
    let key = "7F000001000000000000000000000001";
    let sent = Message::new("T", "body").with_key("k").with_flag(7).with_unique_key(key.parse().unwrap());
    let message = ReceivedMessage::for_test(sent).with_retries(2).with_queue(queue(3), 9).with_times(10, 20);
    assert_eq!((&message.body()[..], message.flag(), message.unique_key()), (&b"body"[..], 7, Some(key)));
    assert_eq!((message.retries(), message.queue(), message.queue_offset()), (2, &queue(3), 9));
    assert_eq!((message.born_ms(), message.store_ms(), message.keys().next()), (10, 20, Some("k")));
}
