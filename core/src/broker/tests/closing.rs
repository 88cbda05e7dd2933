//! How long a closing broker waits for a client to read its answers.

use super::*;

/// A closing broker, and the size of the answers that its client's socket has yet to take.
fn closing_with_unwritten_answers() -> (Rig, usize) {
    let mut rig = Rig::new();
    for _ in 0..10 {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    }
    while rig.run_batch() {}
    let mut chunks = Vec::new();
    rig.broker.poll_transmit(rig.now, rig.client, &mut chunks);
    rig.broker.close(rig.now);
    rig.run();
    (rig, chunks.concat().len())
}

fn has_closed(rig: &mut Rig) -> bool {
    rig.events().contains(&Event::Closed)
}

#[test]
fn closing_waits_for_a_slow_reader_and_drops_its_further_requests() {
    let (mut rig, unwritten) = closing_with_unwritten_answers();
    for count in [1, 1, unwritten - 2] {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, "too late");
        rig.wait(SECOND * 6);
        assert!(!has_closed(&mut rig));
        rig.broker.handle_written(rig.now, rig.client, count);
    }
    assert!(has_closed(&mut rig));
    assert!(rig.responses().is_empty());
}

#[test]
fn closing_now_ends_the_wait_for_a_slow_reader() {
    let (mut rig, _) = closing_with_unwritten_answers();
    assert!(!has_closed(&mut rig));
    rig.broker.close_now(rig.now);
    assert!(has_closed(&mut rig));
}

#[test]
fn closing_gives_up_on_a_client_that_reads_nothing_or_too_little() {
    for (bytes_a_second, seconds) in [(0, 8), (1, 20)] {
        let (mut rig, _) = closing_with_unwritten_answers();
        let closed_after = (1..60).find(|_| {
            rig.wait(SECOND);
            if bytes_a_second > 0 {
                rig.broker.handle_written(rig.now, rig.client, bytes_a_second);
            }
            has_closed(&mut rig)
        });
        assert_eq!(closed_after, Some(seconds));
    }
}

#[test]
fn a_close_does_not_wait_for_the_pulls_of_a_client_that_reads_nothing() {
    let mut rig = Rig::new();
    rig.ask(RequestCode::SEND_MESSAGE, &SEND, vec![0; 4 << 20]);
    rig.stalled.insert(rig.client);
    (0..100).for_each(|_| rig.post(RequestCode::PULL_MESSAGE, &PULL, ""));
    // Nothing is left to log at the close, which would bring another input.
    rig.broker.close_now(rig.now);
    rig.wait(MILLISECOND);
    assert_eq!(rig.events().last(), Some(&Event::Closed));
}
