use ogive_core::message::{Message, Queue};
use ogive_core::producer::{Event, Outgoing, SendErrorKind, SendOptions, Sequence, Ticket};
use ogive_core::send::{Delivery, Mode, RetryPolicy};

use crate::net::{Behavior, Net, assert_says, config, message, ms, route};

fn keyed(key: i32) -> SendOptions {
    SendOptions::new().key(key)
}

fn prepared(net: &Net, message: Message) -> Outgoing {
    net.producer.preparer().message(message, Mode::Pipelined, keyed(1)).unwrap()
}

/// Offers a send with the key 1 each millisecond, until it is accepted.
fn enqueue(net: &mut Net, message: Message) -> Ticket {
    let mut outgoing = prepared(net, message);
    loop {
        match net.producer.send(net.now, outgoing) {
            Ok(ticket) => return ticket,
            Err(refused) => outgoing = refused,
        }
        net.wait(ms(1));
    }
}

fn messages_per_request(net: &Net) -> Vec<usize> {
    net.sends().iter().map(|send| send.unique_keys().len()).collect()
}

#[test]
fn a_key_has_the_same_queue_whatever_order_the_route_is_in() {
    for brokers in [[("a", 2), ("b", 1)], [("b", 1), ("a", 2)]] {
        let mut net = Net::new(config(), &brokers);
        let queues = [0, 1, i32::MIN].map(|key| net.send_with(message(), keyed(key)).unwrap().queue().to_string());
        assert_eq!(queues, ["T@a:0", "T@a:1", "T@b:0"]);
    }
}

#[test]
fn a_key_has_one_request_in_flight_and_does_not_hold_up_others() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Slow(10));
    let tickets = [1, 1, 2, 1].map(|key| net.start(message(), Mode::Pipelined, keyed(key)));
    assert_eq!(net.sends().len(), 2);
    assert_eq!(tickets.map(|ticket| net.receipt(ticket).unwrap().queue_offset()), [0, 2, 1, 3]);
    assert_eq!((messages_per_request(&net), net.elapsed()), (vec![1, 1, 2], ms(20)));
}

#[test]
fn no_send_times_out_behind_the_others_of_its_key() {
    // The first goes alone, and 128 KiB hold 1,927 others. One at a time, even 1,000 take longer than the timeout.
    for (settings, count, requests) in [(config(), 100_000, 53), (config().ordered_batch_bytes(0), 1_000, 1_000)] {
        let mut net = Net::new(settings, &[("a", 4)]);
        net.set("a", Behavior::Slow(5));
        let tickets: Vec<_> = (0..count).map(|_| enqueue(&mut net, message())).collect();
        net.wait(ms(10));
        assert!(tickets.into_iter().map(|ticket| net.receipt(ticket).unwrap().queue_offset()).eq(0..count));
        assert_eq!(net.sends().len(), requests);
    }
}

#[test]
fn a_key_takes_only_what_fits_its_next_request_and_says_when_it_has_room_again() {
    // Two messages fit each of these.
    for settings in [
        config().ordered_batch_bytes(150),
        config().max_message_bytes(150),
        config().max_in_flight(8),
        config().max_in_flight_bytes(600),
    ] {
        let mut net = Net::new(settings, &[("a", 1)]);
        net.set("a", Behavior::Slow(10));
        for _ in 0..3 {
            net.submit(prepared(&net, message()));
        }
        let refused = net.producer.send(net.now, prepared(&net, message())).unwrap_err();
        net.start(message(), Mode::Pipelined, keyed(2));

        net.wait(ms(10));
        let key = Sequence::of_key("T", 1);
        assert!(matches!(net.events.last(), Some(Event::SequenceReady(ready)) if *ready == key));
        net.submit(refused);
    }
}

#[test]
fn a_message_that_a_batch_would_change_goes_alone_and_keeps_its_place() {
    for alone in [
        message().with_delay_level(1),
        message().without_waiting_for_store(),
        message().with_property("__SHARDINGKEY", "for a FIFO topic"),
        message().with_property("large", &"x".repeat(20_000)),
        Message::new("T", "compressed".repeat(500)),
    ] {
        let mut net = Net::new(config(), &[("a", 1)]);
        net.set("a", Behavior::Slow(10));
        let tickets = [message(), message(), message(), alone, message(), message()].map(|it| enqueue(&mut net, it));
        assert_eq!(tickets.map(|ticket| net.receipt(ticket).unwrap().queue_offset()), [0, 1, 2, 3, 4, 5]);
        assert_eq!(messages_per_request(&net), [1, 2, 1, 2]);
    }
}

#[test]
fn a_batch_that_is_too_large_for_its_broker_goes_in_halves_and_that_takes_no_retry() {
    let mut net = Net::new(config().retry(RetryPolicy::default().retries(0)), &[("a", 1)]);
    net.set("a", Behavior::MaxBody(150));
    let tickets = [(); 9].map(|()| enqueue(&mut net, message()));
    assert!(tickets.into_iter().map(|ticket| net.receipt(ticket).unwrap().queue_offset()).eq(0..9));
    assert_eq!(messages_per_request(&net), [1, 8, 4, 2, 2, 4, 2, 2]);
    assert!(net.producer.is_idle());
}

#[test]
fn an_illegal_message_does_not_fail_those_before_it_in_its_batch() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::MaxBody(500));
    let tickets = [1, 1, 1, 501, 1].map(|bytes| enqueue(&mut net, Message::new("T", vec![7; bytes])));
    let ends = tickets.map(|ticket| net.receipt(ticket).err().map(|error| (error.kind(), error.delivery())));
    let refused = |kind| Some((kind, Delivery::Refused));
    assert_eq!(ends, [None, None, None, refused(SendErrorKind::Broker), refused(SendErrorKind::EarlierSendFailed)]);
    assert_eq!(net.stored.len(), 3);
}

#[test]
fn a_message_may_carry_its_key_and_one_in_the_options_comes_first() {
    let mut net = Net::new(config(), &[("a", 4)]);
    let mut queue_of = |options| net.send_with(message().with_order_key(3_u64), options).unwrap().queue().id;
    assert_eq!([SendOptions::new(), SendOptions::new(), keyed(1)].map(&mut queue_of), [3, 3, 1]);

    let mixed = [1, 2].map(|key| message().with_order_key(key)).into();
    assert_says(&net.producer.preparer().batch(mixed, SendOptions::new()).unwrap_err()[0], &["different order keys"]);
}

#[test]
fn a_retry_stays_on_its_queue_though_the_route_has_changed() {
    let mut net = Net::new(config().route_interval(ms(50)), &[("b", 2)]);
    net.set("b", Behavior::Slow(60_000));
    let ticket = net.start(message(), Mode::Pipelined, keyed(1));
    net.routes.insert("T".into(), route(&[("a", 2), ("b", 2)]));
    net.wait(ms(100));
    net.set("b", Behavior::Down);
    let error = net.receipt(ticket).unwrap_err();
    assert_eq!(error.attempts().iter().map(|it| it.queue().to_string()).collect::<Vec<_>>(), ["T@b:1"; 3]);
}

#[test]
fn sends_behind_a_failed_one_end_unsent_and_later_ones_go_on() {
    for options in [keyed(7), SendOptions::new().queue(Queue::new("T", "a", 0))] {
        let mut net = Net::new(config(), &[("a", 1)]);
        net.set("a", Behavior::Silent);
        let timeouts = [5, 3_000, 3_000];
        let tickets = timeouts.map(|limit| net.start(message(), Mode::Pipelined, options.clone().timeout(ms(limit))));
        let ends = tickets.map(|ticket| net.receipt(ticket).map_err(|error| (error.kind(), error.delivery())).err());
        let overtaken = Some((SendErrorKind::EarlierSendFailed, Delivery::NotSent));
        assert_eq!(ends, [Some((SendErrorKind::TimedOut, Delivery::Unknown)), overtaken, overtaken]);
        net.set("a", Behavior::Healthy);
        net.send_with(message(), options).unwrap();
        assert_eq!(net.stored.len(), 2);
    }
}

#[test]
fn a_send_that_expires_while_it_waits_fails_those_that_were_held_back_and_not_the_one_ahead() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Slow(10));
    let [ahead, expires] = [3_000, 5].map(|limit| net.start(message(), Mode::Pipelined, keyed(1).timeout(ms(limit))));
    let mut held_back = net.producer.send(net.now, prepared(&net, message())).unwrap_err();
    let error = net.receipt(expires).unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (SendErrorKind::TimedOut, Delivery::NotSent));

    assert!(matches!(net.events.last(), Some(Event::SequenceFailed(_))));
    held_back.set_behind_failure();
    let ticket = net.submit(held_back);
    assert_eq!(net.receipt(ticket).unwrap_err().kind(), SendErrorKind::EarlierSendFailed);
    net.receipt(ahead).unwrap();
}

#[test]
fn a_key_that_stops_at_its_failure_sends_nothing_until_it_is_resumed() {
    let mut net = Net::new(config().stop_on_failure(true), &[("a", 1)]);
    net.set("a", Behavior::Answer(13));
    net.send_with(message(), keyed(1)).unwrap_err();
    net.send(message()).unwrap_err();
    net.set("a", Behavior::Healthy);

    let error = net.send_with(message(), keyed(1)).unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (SendErrorKind::SequenceStopped, Delivery::NotSent));
    assert_says(&error, &["`resume`"]);
    net.send_with(message(), keyed(2)).unwrap();
    net.send(message()).unwrap();

    let key = Sequence::of_key("T", 1);
    assert!(net.producer.stopped_sequences().eq([&key]));
    assert_eq!([(); 2].map(|()| net.producer.resume(&key)), [true, false]);
    assert_eq!(net.send_with(message(), keyed(1)).unwrap().queue_offset(), 2);
}

#[test]
fn a_queue_that_the_route_lacks_is_refused() {
    let mut net = Net::new(config(), &[("a", 2)]);
    for queue in [Queue::new("T", "a", 2), Queue::new("T", "b", 0)] {
        let error = net.send_with(message(), SendOptions::new().queue(queue)).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::NoSuchQueue, Delivery::NotSent));
    }
    assert!(net.sends().is_empty());
}
