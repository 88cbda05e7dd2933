//! Orderly POP.

use super::*;

const ORDERLY: PopRequest<'_> = PopRequest { orderly: Some(true), max_count: 3, ..POP };

#[test]
fn a_queue_is_passed_over_until_its_last_batch_is_acknowledged() {
    let mut rig = Rig::new();
    rig.fill(0, 5);
    let first = rig.pop(ORDERLY);
    assert_eq!((offsets(&first), first[0].handle.revive_queue_id), (vec![0, 1, 2], 999));
    let consumer = rig.client;
    rig.post(RequestCode::POP_MESSAGE, &PopRequest { wait_ms: 15_000, ..ORDERLY }, "");
    rig.connect();
    [0, 2].into_iter().for_each(|index| rig.ack(&first[index]));
    assert!(rig.take(consumer, true).is_empty());
    rig.ack(&first[1]);
    assert_eq!(offsets(&got(GROUP, &only(rig.take(consumer, true)))), [3, 4]);
}

#[test]
fn a_batch_that_runs_out_comes_again_with_apaches_counts() {
    let mut rig = Rig::new();
    rig.fill(0, 5);
    rig.pop(ORDERLY);
    rig.wait(MINUTE);
    let response = rig.ask_pop(ORDERLY);
    assert_eq!(response.fields.get("orderCountInfo"), Some("0 qo0%0 1;0 qo0%1 1;0 qo0%2 1;0 0 1"));
}

#[test]
fn the_same_attempt_gets_its_batch_again_uncounted() {
    let mut rig = Rig::new();
    rig.fill(0, 5);
    let attempt = |id| PopRequest { attempt_id: Some(id), ..ORDERLY };
    rig.pop(attempt("a"));
    assert!(rig.pop(attempt("b")).is_empty());
    let again = rig.pop(attempt("a"));
    assert_eq!((offsets(&again), again[0].reconsume_times), (vec![0, 1, 2], 0));
}

#[test]
fn a_change_keeps_the_handle_and_holds_up_the_queue() {
    let mut rig = Rig::new();
    rig.fill(0, 5);
    let got = rig.pop(ORDERLY);
    rig.wait(SECOND * 10);
    let changed = rig.change(&got[0], MINUTE * 2);
    assert_eq!((changed.handle.pop_ms, changed.handle.invisible_ms), (got[0].handle.pop_ms, 130_000));
    rig.wait(MINUTE);
    assert!(rig.pop(ORDERLY).is_empty());
    rig.ack(&got[0]);
    rig.ack(&got[1]);
    assert_eq!(offsets(&rig.pop(ORDERLY)), [2]);
}

#[test]
fn only_the_message_at_the_head_becomes_a_dead_letter() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    rig.limit_retries(2);
    for expected in [&[0, 1, 2][..], &[0, 1, 2], &[0]] {
        assert_eq!(offsets(&rig.pop(ORDERLY)), expected);
        rig.wait(MINUTE + SECOND);
    }
    assert_eq!(rig.dead_letters(), ["0"]);
    assert_eq!(offsets(&rig.pop(ORDERLY)), [1]);
}

#[test]
fn a_held_pop_that_must_pass_over_a_queue_does_not_keep_a_plain_one_waiting() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    rig.pop(ORDERLY);
    let consumer = rig.client;
    rig.post(RequestCode::POP_MESSAGE, &ORDERLY.wait_ms(15_000), "");
    rig.post(RequestCode::POP_MESSAGE, &POP.wait_ms(15_000), "");
    rig.connect();
    rig.fill(0, 1);
    assert_eq!(offsets(&got(GROUP, &only(rig.take(consumer, true)))), [1]);
}
