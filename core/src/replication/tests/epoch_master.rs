use super::node::{Node, Store, epochs, hello, hex, transfer};
use super::*;
use crate::replication::frames::{SlaveHello, ack};
use crate::replication::master::Replica;

const HELLO: SlaveHello = SlaveHello { id: 1, is_learner: false, from_last_file: false };

fn greeted(master: &mut Node, hello: SlaveHello) -> ConnectionId {
    let connection = master.replicator.handle_accepted(START, PEER, None);
    assert!(!master.exchange(connection, &hello.encode()).is_empty());
    connection
}

fn replicas(master: &Node) -> Vec<Replica> {
    master.replicator.as_master().unwrap().replicas().collect()
}

#[test]
fn it_answers_apaches_slave_as_apaches_master_does() {
    let mut master = Replicator::without_role(TIMING, Epochs::default());
    master.become_master(epochs(&[(1, 0), (2, 0x5523)]), 0x5691);
    let connection = master.handle_accepted(START, PEER, None);
    let hello = hex("00000001 0000 0000 0000000000000001");
    hello.repeat(2).chunks(1).for_each(|byte| master.handle_bytes(START, connection, byte));
    let answer = "00000001 00000018 0000000000005691 00000002  00000001 0000000000000000  00000002 0000000000005523";
    assert_eq!(written(&mut master, connection), hex(answer));
    assert_eq!(master.as_master().unwrap().replicas().count(), 0);

    master.log_grew(0x73d7);
    master.set_confirm_offset(START, 0x73d7, true);
    master.handle_timeout(START + TIMING.heartbeat);
    hex("00000002 0000000000005523").chunks(1).for_each(|byte| master.handle_bytes(START, connection, byte));
    assert!(matches!(master.poll_request(), Some((_, Request::Log { range, .. })) if range == (0x5523..0x73d7)));
    master.handle_reply(START, connection, piece(0x5523, &[7; 7860]));
    let header = hex("00000002 00001eb4 0000000000005523 00000002 0000000000005523 00000000000073d7");
    assert_eq!(written(&mut master, connection), [&header[..], &[7; 7860]].concat());

    master.handle_bytes(START, connection, &hex("00000002 00000000000073d7"));
    let replica = Replica { id: 1, is_learner: false, stored: 0x73d7 };
    assert_eq!(master.as_master().unwrap().replicas().collect::<Vec<_>>(), [replica]);
    assert_eq!(master.peers()[0].id, Some(1));
}

#[test]
fn each_frame_bears_the_epoch_of_its_records_and_an_empty_last_epoch_gets_a_heartbeat() {
    let mut master = Node::master(Store::new(&[(1, 100), (2, 200), (3, 200), (4, 300)], &[0, 1, 3]));
    let connection = greeted(&mut master, HELLO);
    let log = master.store.log.clone();
    let expected = [
        transfer(0, (0, 0), 0, &log[..100]),
        transfer(100, (1, 100), 0, &log[100..200]),
        transfer(200, (3, 200), 0, &log[200..]),
        transfer(300, (4, 300), 0, &[]),
    ];
    assert_eq!(master.exchange(connection, &ack(0)), expected.concat());
}

#[test]
fn an_empty_slave_starts_with_the_oldest_file_or_the_newest() {
    for (from_last_file, start) in [(false, FILE_SIZE), (true, 2 * FILE_SIZE)] {
        let mut master = Node::master(Store { start: FILE_SIZE, ..Store::new(&[(1, 0)], &[1; 90]) });
        let connection = greeted(&mut master, SlaveHello { from_last_file, ..HELLO });
        let files = master.store.log[start as usize..].chunks(FILE_SIZE as usize).zip(0..);
        let frames = files.flat_map(|(file, index)| transfer(start + index * FILE_SIZE, (1, 0), 0, file));
        let expected: Vec<_> = frames.collect();
        assert_eq!(master.exchange(connection, &ack(0)), expected);
    }
}

#[test]
fn appends_reach_a_slave_without_a_read_and_only_as_far_as_the_log_has_grown() {
    let mut master = Node::master(Store::new(&[(1, 0)], &[1]));
    let connection = greeted(&mut master, HELLO);
    assert_eq!(master.exchange(connection, &ack(100)), transfer(100, (1, 0), 0, &[]));

    let batch = [master.store.append(2, 8), master.store.append(3, 8), master.store.append(4, 8)];
    master.replicator.log_grew(300);
    master.replicator.send_appends(START, batch.into_iter());
    assert!(master.replicator.poll_request().is_none());
    assert_eq!(written(&mut master.replicator, connection), transfer(100, (1, 0), 0, &master.store.log[100..300]));
}

#[test]
fn a_slave_that_needed_one_read_needs_none_for_what_was_appended_meanwhile() {
    let mut master = Node::master(Store::new(&[(1, 0)], &[1]));
    let connection = greeted(&mut master, HELLO);
    master.replicator.handle_bytes(START, connection, &ack(0));
    assert!(master.replicator.poll_request().is_some());
    master.append(2, 8);
    let (old, new) = master.store.log.split_at(100);
    master.replicator.handle_reply(START, connection, piece(0, old));
    assert!(master.replicator.poll_request().is_none());
    let expected = [transfer(0, (1, 0), 0, old), transfer(100, (1, 0), 0, new)];
    assert_eq!(written(&mut master.replicator, connection), expected.concat());
}

#[test]
fn appends_for_a_slave_that_does_not_read_have_a_ceiling() {
    let mut master = Replicator::without_role(TIMING, Epochs::default());
    master.become_master(epochs(&[(1, 0)]), 0);
    let connection = master.handle_accepted(START, PEER, None);
    master.handle_bytes(START, connection, &[HELLO.encode(), ack(0)].concat());
    for offset in (0..10_000_000).step_by(100_000) {
        master.log_grew(offset + 100_000);
        master.send_appends(START, iter::once(LogPiece::new(offset, vec![0; 100_000].into())));
    }
    assert!((MAX_FRAME_BYTES..2 * MAX_FRAME_BYTES).contains(&written(&mut master, connection).len()));
    assert!(matches!(master.poll_request(), Some((_, Request::Log { range, .. })) if range.start == 300_000));
}

#[test]
fn only_an_urgent_confirm_offset_gets_a_frame_of_its_own() {
    let mut master = Node::master(Store::new(&[(1, 0)], &[1]));
    let connection = greeted(&mut master, HELLO);
    master.exchange(connection, &ack(100));
    for (is_urgent, expected) in [(false, vec![]), (true, transfer(100, (1, 0), 100, &[])), (true, vec![])] {
        master.replicator.set_confirm_offset(START, 100, is_urgent);
        assert_eq!(written(&mut master.replicator, connection), expected);
    }
}

#[test]
fn a_slave_that_connects_again_replaces_itself() {
    let mut master = Node::master(Store::new(&[(1, 0)], &[1, 1]));
    let delayed = master.replicator.handle_accepted(START, PEER, None);
    let older = greeted(&mut master, HELLO);
    master.exchange(older, &ack(200));
    let newer = greeted(&mut master, SlaveHello { is_learner: true, ..HELLO });
    assert_closed(&mut master.replicator, older, Fault::Replaced(1));

    master.exchange(newer, &ack(50));
    master.exchange(delayed, &HELLO.encode());
    assert!(actions(&mut master.replicator).contains(&Action::Close(delayed)));
    assert_eq!(replicas(&master), [Replica { id: 1, is_learner: true, stored: 50 }]);
}

#[test]
fn it_names_what_is_wrong_with_a_slave() {
    let classic = |offset: u64| Bytes::copy_from_slice(&offset.to_be_bytes());
    for (frames, fault) in [
        (vec![classic(0)], Fault::ClassicSlave),
        (vec![classic(5 << 30)], Fault::ClassicSlave),
        (vec![classic(9 << 30), classic(9 << 30)], Fault::ClassicSlave),
        (vec![HELLO.encode(), ack(5097)], Fault::SlaveAhead(5097)),
        (vec![HELLO.encode(), ack(u64::MAX)], Fault::SlaveAhead(u64::MAX)),
        (vec![HELLO.encode(), ack(100)], Fault::SlaveTooFarBehind(100)),
        (vec![HELLO.encode(), ack(5000), ack(5001)], Fault::FalseReport(5001)),
        (vec![HELLO.encode(), ack(5000), HELLO.encode()], Fault::LateHello),
    ] {
        let mut master = Node::master(Store { start: FILE_SIZE, ..Store::new(&[(1, 0)], &[1; 50]) });
        let connection = master.replicator.handle_accepted(START, PEER, None);
        master.exchange(connection, &frames.concat());
        assert_closed(&mut master.replicator, connection, fault);
        assert_eq!(replicas(&master), []);
    }
}

#[test]
fn without_a_role_it_has_no_slaves_and_ignores_the_store() {
    let mut master = Node::master(Store::new(&[(1, 0)], &[1]));
    let connection = master.replicator.handle_accepted(START, PEER, None);
    master.replicator.handle_bytes(START, connection, &[HELLO.encode(), ack(0)].concat());
    assert_eq!(written(&mut master.replicator, connection), hello(&[(1, 0)], 100));
    assert!(master.replicator.poll_request().is_some());
    master.replicator.resign(START);
    assert!(actions(&mut master.replicator).contains(&Action::Close(connection)));
    master.replicator.handle_reply(START, connection, piece(0, &master.store.log));
    assert!(master.replicator.poll_action().is_none() && master.replicator.poll_event().is_none());

    let connection = master.replicator.handle_accepted(START, PEER, None);
    assert_closed(&mut master.replicator, connection, "the broker has no role yet");
}
