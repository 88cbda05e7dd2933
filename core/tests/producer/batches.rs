use std::collections::BTreeSet;

use ogive_core::message::{BatchEntry, Message, Properties};
use ogive_core::producer::SendOptions;
use ogive_core::send::Mode;

use crate::net::{Behavior, Net, config, delivered_with, message, ms};

/// With its unique key, it takes 164 bytes in a batch.
fn hundred_bytes() -> Message {
    Message::new("T", vec![b'x'; 100])
}

fn sizes(net: &Net) -> Vec<usize> {
    net.sends().iter().map(|send| send.unique_keys().len()).collect()
}

#[test]
fn a_batch_is_split_at_the_limit_and_each_message_has_its_own_ids() {
    for (limit, expected) in [(492, [3, 2].as_slice()), (491, &[2, 2, 1])] {
        let mut net = Net::new(config().max_message_bytes(limit), &[("a", 1)]);
        let first = net.submit(net.producer.preparer().batch(vec![hundred_bytes(); 5], SendOptions::new()).unwrap());
        let receipts: Vec<_> = (0..5).map(|index| net.receipt(first.nth(index)).unwrap()).collect();
        assert_eq!(sizes(&net), expected);
        assert!(net.sends().iter().all(|send| send.frame.body.len() <= limit && send.property("UNIQ_KEY").is_none()));
        assert_eq!(BTreeSet::from_iter(&net.stored).len(), 5);
        for (index, receipt) in receipts.iter().enumerate() {
            assert_eq!(receipt.unique_key().as_str(), net.stored[index]);
            assert_eq!([receipt.queue_offset(), receipt.offset_id().unwrap().log_offset / 100], [index as u64; 2]);
        }
    }
}

#[test]
fn ids_survive_a_broker_that_appends_to_each_entry_with_no_separator() {
    let mut net = Net::new(config(), &[("a", 1)]);
    let first = net.submit(net.producer.preparer().batch(vec![hundred_bytes(); 2], SendOptions::new()).unwrap());
    let receipts = [0, 1].map(|index| net.receipt(first.nth(index)).unwrap());
    let body = net.sends()[0].frame.body.clone();
    let stored_ids = BatchEntry::parse_all(&body).map(|entry| {
        let stored = [entry.unwrap().properties.as_bytes(), b"WAIT\x01true"].concat();
        Properties::new(&stored).get("UNIQ_KEY").unwrap().to_owned()
    });
    assert_eq!(Vec::from_iter(stored_ids), receipts.map(|receipt| receipt.unique_key().to_string()));
}

#[test]
fn a_failed_batch_gives_each_message_back() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Answer(2));
    let messages = ["1", "2"].map(|body| Message::new("T", body));
    let first = net.submit(net.producer.preparer().batch(messages.into(), SendOptions::new()).unwrap());
    let errors = [0, 1].map(|index| net.receipt(first.nth(index)).unwrap_err());
    assert_eq!(errors.each_ref().map(|error| error.message().body().clone()), ["1", "2"]);
    assert!(net.sends().iter().all(|send| send.frame.body == net.sends()[0].frame.body));
    assert_eq!(sizes(&net), [2, 2, 2]);
}

#[test]
fn an_automatic_batch_goes_when_it_is_full_has_lingered_or_is_flushed() {
    let mut net = Net::new(config().auto_batch(500, ms(10)), &[("a", 1)]);
    let tickets = [(); 4].map(|()| net.start(hundred_bytes(), Mode::Pipelined, SendOptions::new()));
    net.wait(ms(9));
    assert_eq!(sizes(&net), [3]);
    assert_eq!(tickets.map(|ticket| net.receipt(ticket).unwrap().queue_offset()), [0, 1, 2, 3]);
    assert_eq!(net.elapsed(), ms(10));

    net.start(hundred_bytes(), Mode::Pipelined, SendOptions::new());
    net.producer.flush(net.now);
    net.drive();
    assert_eq!(sizes(&net), [3, 1, 1]);
}

#[test]
fn sends_that_a_batch_would_change_go_alone() {
    let mut net = Net::new(config().auto_batch(1_000, ms(10)), &[("a", 1)]);
    net.start(message().with_delay_level(1), Mode::Pipelined, SendOptions::new());
    net.start(message(), Mode::Oneway, SendOptions::new());
    net.start(message(), Mode::Pipelined, SendOptions::new().key(1));
    net.start(message(), Mode::Pipelined, SendOptions::new().timeout(ms(5)));
    net.start(Message::new("T", vec![0; 1_000]), Mode::Pipelined, SendOptions::new());
    assert_eq!(net.sends().iter().map(|send| send.frame.head.code).collect::<Vec<_>>(), [310; 5]);

    net.start(message(), Mode::Pipelined, SendOptions::new());
    net.start(message().without_waiting_for_store(), Mode::Pipelined, SendOptions::new());
    net.wait(ms(10));
    assert_eq!(
        net.sends()[5..].iter().map(|send| send.property("WAIT").unwrap()).collect::<Vec<_>>(),
        ["true", "false"]
    );
}

#[test]
fn a_message_that_a_broker_would_refuse_in_a_batch_is_never_gathered() {
    let mut net = Net::new(config().auto_batch(100_000, ms(10)), &[("a", 1)]);
    let crowded = message().with_property("a", &"x".repeat(32_700));
    for message in [delivered_with("TIMER_DELAY_SEC\u{1}5"), delivered_with("TRAN_MSG\u{1}true"), crowded] {
        net.start(message, Mode::Pipelined, SendOptions::new());
    }
    net.wait(ms(10));
    assert_eq!(net.sends().iter().map(|send| send.frame.head.code).collect::<Vec<_>>(), [310; 3]);
}
