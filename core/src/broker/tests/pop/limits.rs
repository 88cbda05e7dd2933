//! The limits on messages in flight, on held POPs and on responses.

use super::*;

#[test]
fn a_group_at_its_limit_gets_only_what_comes_again_and_others_go_on() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_group_in_flight(3).with_max_in_flight(5));
    rig.fill(0, 10);
    let got = rig.pop(POP);
    assert_eq!(got.len(), 3);
    assert_refused(&rig.ask_pop(POP), ResponseCode::POLLING_FULL, "maxGroupInFlightMessages");

    let other = PopRequest { group: "audit", ..POP };
    assert_eq!(rig.pop(other).len(), 2);
    assert_refused(&rig.ask_pop(other), ResponseCode::POLLING_FULL, "maxInFlightMessages");
    rig.ack(&got[0]);
    assert_eq!(offsets(&rig.pop(POP)), [3]);
    rig.wait(MINUTE);
    assert_eq!(offsets(&rig.pop(POP)), [1, 2, 3]);
}

#[test]
fn too_many_held_pops_get_code_209_and_a_close_frees_their_places() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_held_pops_per_queue(2).with_max_held_pops(3));
    rig.fill(0, 1);
    rig.pop(POP);
    let waiting = PopRequest { wait_ms: 15_000, ..POP };
    (0..2).for_each(|_| rig.post(RequestCode::POP_MESSAGE, &waiting, ""));
    let refusal = rig.ask_pop(waiting);
    assert_refused(&refusal, ResponseCode::POLLING_FULL, "popPollingSize");
    assert!(refusal.fields.parse::<PopResponse<'_>>().is_ok(), "Java fails without these fields");
    rig.post(RequestCode::POP_MESSAGE, &waiting.queue_id(1), "");
    assert_refused(&rig.ask_pop(waiting.queue_id(2)), ResponseCode::POLLING_FULL, "maxPopPollingSize");

    rig.broker.handle_closed(rig.now, rig.client, "reset");
    assert_eq!((rig.broker.stats().held_pops, rig.broker.stats().client_bytes), (0, 0));
}

#[test]
fn large_messages_come_a_few_at_a_time_and_none_is_counted_for_waiting() {
    let mut rig = Rig::new();
    for queue_id in [0, 0, 0, 1, 1, 2] {
        rig.send(SendRequest { queue_id, ..SEND }, &"x".repeat(200 << 10));
    }
    for _ in 0..6 {
        assert_eq!(only(rig.pop(POP)).reconsume_times, 0);
    }
    assert!(rig.pop(POP).is_empty());
}

#[test]
fn a_closing_broker_answers_its_held_pops() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.pop(POP);
    rig.post(RequestCode::POP_MESSAGE, &PopRequest { wait_ms: 15_000, ..POP }, "");
    rig.broker.close(rig.now);
    assert_eq!(codes(&rig.responses()), [210]);
}

#[test]
fn a_batch_of_too_many_acks_is_refused() {
    let ack = BatchAck { bits: vec![0xFF; 8193], ..BatchAck::default() };
    let body = json::to_vec(&BatchAcks { broker: None, acks: vec![ack] });
    assert_refused(&Rig::new().ask(RequestCode::BATCH_ACK_MESSAGE, &(), body), ResponseCode(13), "at most 65536");
}
