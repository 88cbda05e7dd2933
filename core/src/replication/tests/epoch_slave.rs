use super::node::{Change, Node, SETTINGS, Store, epochs, hello, hex, transfer};
use super::*;
use crate::replication::frames::{SlaveHello, ack};
use crate::storage::ErrorKind;

fn saved(list: &[(u32, u64)]) -> Change {
    Change::Saved(epochs(list))
}

#[test]
fn it_follows_apaches_recorded_master_a_byte_at_a_time() {
    let (log, _) = log(1 << 30, &[0x5523 - 92, 7860 - 92]);
    let mut slave = Replicator::without_role(TIMING, epochs(&[(1, 0)]));
    slave.become_slave(SlaveSettings { file_size: 1 << 30, ..SETTINGS });
    slave.follow(START, "master:1");
    let Some(Action::Connect { connection, .. }) = slave.poll_action() else { panic!() };
    slave.handle_connected(connection);
    let receive = |slave: &mut Replicator, bytes: &[u8]| {
        bytes.chunks(1).for_each(|byte| slave.handle_bytes(START, connection, byte));
    };
    let reply = |slave: &mut Replicator, reply| {
        let (_, request) = slave.poll_request().unwrap();
        slave.handle_reply(START, connection, reply);
        request
    };
    reply(&mut slave, piece(0x5523, &[]));
    assert_eq!(written(&mut slave, connection), hex("00000001 0000 0000 0000000000000001"));

    let hello = "00000001 00000018 0000000000005691 00000002  00000001 0000000000000000  00000002 0000000000005523";
    receive(&mut slave, &hex(hello));
    reply(&mut slave, Ok(Reply::Done));
    assert_eq!(written(&mut slave, connection), hex("00000002 0000000000005523"));

    receive(&mut slave, &hex("00000002 00000000 0000000000005523 00000002 0000000000005523 00000000000073d7"));
    receive(&mut slave, &hex("00000002 00001eb4 0000000000005523 00000002 0000000000005523 00000000000073d7"));
    receive(&mut slave, &log[0x5523..]);
    assert_eq!(slave.confirm_offset(), Some(0x5523));
    let Request::SaveReplicaFile { content, .. } = reply(&mut slave, Ok(Reply::Done)) else { panic!() };
    assert_eq!(content.unwrap(), "2\n2086631441\n1-0\n2-21795\n");
    let Request::Copy(records) = reply(&mut slave, Ok(Reply::Copied(Copied::new(0x73d7, vec![])))) else { panic!() };
    assert_eq!(records, log[0x5523..]);
    assert_eq!(written(&mut slave, connection), hex("00000002 00000000000073d7"));
    assert_eq!(slave.confirm_offset(), Some(0x73d7));
}

#[test]
fn it_cuts_before_it_drops_epochs_and_saves_each_new_one_as_its_log_reaches_it() {
    let list = [(1, 0), (3, 200), (4, 200), (5, 400)];
    let log = Store::new(&list, &[1, 1, 4, 4, 5]).log;
    let (mut slave, connection) = Node::slave(Store::new(&[(1, 0), (2, 300)], &[1, 1, 1, 2]));
    assert_eq!(slave.exchange(connection, &hello(&list, 500)), ack(1));
    assert!(slave.exchange(connection, &transfer(1, (1, 0), 500, &log[1..199])).is_empty());
    assert_eq!(slave.replicator.confirm_offset(), None);
    assert_eq!(slave.store.changes, [Change::Cut(200), saved(&[(1, 0)])]);

    // Apache's master gives a frame that ends an epoch the number of the next.
    assert_eq!(
        slave.exchange(connection, &transfer(199, (5, 400), 500, &log[199..350])),
        [ack(200), ack(300)].concat()
    );
    assert_eq!(slave.exchange(connection, &transfer(350, (5, 400), 450, &log[350..])), ack(500));
    assert_eq!(
        slave.store.changes[2..],
        [saved(&list[..3]), Change::CopiedTo(300), saved(&list), Change::CopiedTo(500)]
    );
    assert_eq!(slave.replicator.confirm_offset(), Some(450));
}

#[test]
fn it_records_an_epoch_that_begins_on_an_open_connection() {
    let log = Store::new(&[], &[1, 2]).log;
    let (mut slave, connection) = Node::slave(Store::default());
    assert_eq!(slave.exchange(connection, &hello(&[(1, 0)], 0)), ack(0));
    // Apache's master without a log file has -1 for both offsets.
    for _ in 0..5 {
        slave.exchange(connection, &transfer(u64::MAX, (1, 0), u64::MAX, &[]));
    }
    assert_eq!(slave.replicator.confirm_offset(), Some(0));
    slave.exchange(connection, &transfer(0, (1, 0), 0, &log[..100]));
    slave.exchange(connection, &transfer(100, (2, 100), 0, &log[100..]));
    let expected = [saved(&[(1, 0)]), Change::CopiedTo(100), saved(&[(1, 0), (2, 100)]), Change::CopiedTo(200)];
    assert_eq!(slave.store.changes[1..], expected);
}

#[test]
fn a_tail_that_differs_within_a_common_epoch_is_cut_and_the_slave_starts_again_at_once() {
    let list = [(1, 0), (2, 100)];
    let log = Store::new(&list, &[1, 3, 3]).log;
    let (mut slave, connection) = Node::slave(Store::new(&list, &[1, 2]));
    slave.exchange(connection, &hello(&list, 300));
    let first_difference = iter::zip(&log, &slave.store.log).position(|(theirs, own)| theirs != own).unwrap() as u64;
    assert!(slave.exchange(connection, &transfer(1, (2, 100), 300, &log[1..])).is_empty());
    assert_eq!(slave.store.changes, [saved(&list), Change::Cut(first_difference)]);

    let connection = slave.connect();
    slave.exchange(connection, &hello(&list, 300));
    slave.exchange(connection, &transfer(1, (2, 100), 300, &log[1..]));
    assert_eq!(slave.store.log, log);
}

#[test]
fn it_follows_a_master_that_has_refused_an_epoch_with_an_equal_start() {
    let (mut slave, connection) = Node::slave(Store::new(&[(1, 0), (2, 100), (3, 100)], &[1, 3]));
    assert_eq!(slave.exchange(connection, &hello(&[(1, 0), (2, 100)], 300)), ack(1));
    assert_eq!(slave.store.changes, [Change::Cut(100), saved(&[(1, 0), (2, 100)])]);
}

#[test]
fn without_a_common_epoch_it_cuts_only_what_an_older_epoch_has_written() {
    let (mut slave, connection) = Node::slave(Store::new(&[(1, 0)], &[1, 1]));
    assert_eq!(slave.exchange(connection, &hello(&[(2, 0)], 100)), ack(0));
    assert_eq!((slave.store.end(), slave.store.epoch_file), (0, epochs(&[(1, 0), (2, 0)])));

    let log = Store::new(&[], &[7, 7, 7]).log;
    let first_difference = iter::zip(&log, Store::new(&[], &[1]).log).position(|(a, b)| *a != b).unwrap() as u64;
    for (own, master, master_end, fault) in [
        (&[][..], &[(1, 0)][..], 0, Fault::Unrelated(0)),
        (&[], &[(1, 0)], 300, Fault::Unrelated(first_difference)),
        (&[], &[(1, 300)], 300, Fault::Unrelated(first_difference)),
        (&[(1, 100)], &[(2, 0)], 300, Fault::Unrelated(first_difference)),
        (&[(2, 0)], &[(1, 0), (3, 100)], 300, Fault::Unrelated(first_difference)),
        (&[(1, 0), (2, 100)], &[(1, 0)], 300, Fault::Deposed { master: 1, slave: 2 }),
        (&[(1, 0)], &[], 300, Fault::NoEpochs),
    ] {
        let (mut slave, connection) = Node::slave(Store::new(own, &[1, 1]));
        slave.exchange(connection, &hello(master, master_end));
        slave.exchange(connection, &transfer(1, (0, 0), 0, &log[1..]));
        assert_closed(&mut slave.replicator, connection, fault);
        assert_eq!((slave.store.end(), slave.store.epoch_file), (200, epochs(own)));
    }
}

#[test]
fn it_asks_apaches_master_for_nothing_before_its_first_epoch() {
    let hello = hex("00000001 0000000c 000000000000012c 00000001  00000001 00000000000000c8");
    let (mut slave, connection) = Node::slave(Store::new(&[], &[1, 1, 1]));
    assert_eq!(slave.exchange(connection, &hello), ack(200));

    let (mut slave, connection) = Node::slave(Store::new(&[], &[1]));
    slave.exchange(connection, &hello);
    assert_closed(&mut slave.replicator, connection, Fault::BeforeFirstEpoch { slave_end: 100, first_start: 200 });
}

#[test]
fn it_names_what_is_wrong_with_a_master() {
    let greeting = hello(&[(1, 0), (2, 50)], 9000).to_vec();
    let heartbeat = transfer(1, (1, 0), 0, &[]);
    let future = (3..1005).flat_map(|number| transfer(u64::from(number) - 2, (number, 9000), 0, &[0]));
    for (reads, fault) in [
        (vec![frame(1, &[])], Fault::ClassicMaster),
        (vec![hex("00000001 7ffffff8")], Fault::ClassicMaster),
        (vec![hex("00000001 0000000c 0000000000000000 00000001  ffffffff 0000000000000000")], Fault::BadEpochs),
        (vec![[&greeting[..], &heartbeat].concat()], Fault::Unasked),
        (vec![greeting.clone(), greeting.clone()], Fault::BadTransfer),
        (vec![greeting.clone(), [&hex("00000002 ffffff00"), &heartbeat[8..]].concat()], Fault::BadTransfer),
        (vec![greeting.clone(), transfer(1, (3, 49), 0, &[])], Fault::BadEpochs),
        (vec![greeting.clone(), future.collect()], Fault::BadEpochs),
        (vec![greeting.clone(), transfer(2, (1, 0), 0, &[])], Fault::OutOfPlace { sent: 2, expected: 1 }),
        (vec![greeting.clone(), heartbeat.repeat(3)], Fault::SlaveTooFarBehind(1)),
    ] {
        let (mut slave, connection) = Node::slave(Store { log: vec![0; 2000], ..Store::new(&[(1, 0), (2, 50)], &[]) });
        reads.iter().for_each(|read| drop(slave.exchange(connection, read)));
        assert_closed(&mut slave.replicator, connection, fault);
    }
}

#[test]
fn a_master_that_hangs_up_on_the_hello_is_explained() {
    let (mut slave, connection) = Node::slave(Store::default());
    slave.replicator.handle_closed(START, connection, "closed by the peer");
    let Some(Event::Failed { reason, .. }) = slave.replicator.poll_event() else { panic!() };
    assert!(reason.contains("closed by the peer") && reason.contains("enableControllerMode"), "{reason}");
}

#[test]
fn nothing_is_acked_or_copied_while_the_epochs_are_unsaved() {
    let (mut slave, connection) = Node::slave(Store::default());
    slave.replicator.handle_bytes(START, connection, &hello(&[(1, 0)], 100));
    assert!(matches!(slave.replicator.poll_request(), Some((_, Request::SaveReplicaFile { .. }))));
    slave.replicator.handle_timeout(START + TIMING.heartbeat);
    assert!(written(&mut slave.replicator, connection).is_empty());
    slave.replicator.handle_reply(START, connection, Err(Error::new(ErrorKind::Uncertain, "the disk is full")));
    assert_closed(&mut slave.replicator, connection, "the disk is full");
}

#[test]
fn retries_start_soon_and_back_off_but_a_new_address_is_tried_at_once() {
    let mut slave = Replicator::without_role(TIMING, Epochs::default());
    slave.become_slave(SETTINGS);
    let mut now = START;
    slave.follow(now, "master:1");
    for delay in [100, 200, 400, 800, 1000, 1000] {
        let Some(Action::Connect { connection, .. }) = slave.poll_action() else { panic!() };
        slave.handle_closed(now, connection, "refused");
        now += Duration::from_millis(delay);
        assert_eq!(slave.poll_timeout(), Some(now));
        slave.handle_timeout(now);
    }
    slave.follow(now, "master:2");
    assert!(matches!(actions(&mut slave).last(), Some(Action::Connect { address, .. }) if &**address == "master:2"));
}

proptest! {
    #[test]
    fn changed_bytes_never_panic_either_side(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..5),
        read_size in 1..100_usize,
    ) {
        let list = [(1, 0), (2, 100), (4, 200)];
        let store = Store::new(&list, &[1, 2, 4]);
        let change = |mut bytes: Vec<u8>| {
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes
        };
        let from_master = change([&hello(&list, 300)[..], &transfer(1, (4, 200), 300, &store.log[1..])].concat());
        let (greeting, frames) = from_master.split_at(56);
        let (mut slave, connection) = Node::slave(Store::new(&[(1, 0), (2, 100), (3, 200)], &[1, 2, 3]));
        slave.exchange(connection, greeting);
        frames.chunks(read_size).for_each(|read| slave.replicator.handle_bytes(START, connection, read));

        let hello = SlaveHello { id: 1, is_learner: false, from_last_file: true };
        let mut master = Node::master(store);
        let connection = master.replicator.handle_accepted(START, PEER, None);
        for read in change([hello.encode(), ack(0), ack(200)].concat()).chunks(read_size) {
            master.exchange(connection, read);
        }
    }
}
