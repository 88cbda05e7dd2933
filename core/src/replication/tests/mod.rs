//! The classic stream, and in the modules below that of controller mode.

mod epoch_file;
mod epoch_master;
mod epoch_slave;
mod histories;
mod node;

use alloc::string::ToString;
use alloc::vec;
use core::iter;
use core::time::Duration;

use proptest::prelude::*;

use super::copier::MAX_WAITING_BYTES;
use super::master::{MAX_FRAME_BYTES, MAX_SLAVES, header};
use super::slave::RETRY_DELAY;
use super::stream::Stream;
use super::*;
use crate::message::Record;
use crate::storage::{Copied, Damage, LogPiece, end_marker};

const FILE_SIZE: u64 = 4096;
const START: Instant = Instant::START;
const TIMING: Timing = Timing { heartbeat: Duration::from_secs(5), silence: Duration::from_secs(20) };
const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(core::net::Ipv4Addr::LOCALHOST), 1);

/// A log in files of `file_size` with bodies of these sizes, and its records alone.
fn log(file_size: u64, body_sizes: &[usize]) -> (Vec<u8>, Vec<u8>) {
    let mut log = Vec::new();
    let mut records = Vec::new();
    for &size in body_sizes {
        let room = file_size - log.len() as u64 % file_size;
        if (Record::MIN_BYTES + 1 + size + 8) as u64 > room {
            // Apache's broker leaves whatever was there after a marker.
            log.extend(end_marker(room).into_iter().chain(iter::repeat(0xEE)).take(room as usize));
        }
        let start = log.len();
        let body = vec![7; size];
        let record = Record { log_offset: start as u64, ..Record::new("T", &body) };
        record.encode(&mut log);
        records.extend_from_slice(&log[start..]);
    }
    (log, records)
}

fn frame(offset: u64, bytes: &[u8]) -> Vec<u8> {
    [&header(offset, bytes.len())[..], bytes].concat()
}

fn piece(offset: u64, bytes: &[u8]) -> Result<Reply, Error> {
    Ok(Reply::Log(LogPiece { offset, bytes: Bytes::copy_from_slice(bytes) }))
}

fn written(replicator: &mut Replicator, connection: ConnectionId) -> Vec<u8> {
    let mut chunks = Vec::new();
    replicator.poll_transmit(connection, &mut chunks);
    replicator.handle_written(connection, chunks.iter().map(Bytes::len).sum());
    chunks.concat()
}

fn actions(replicator: &mut Replicator) -> Vec<Action> {
    iter::from_fn(|| replicator.poll_action()).collect()
}

#[track_caller]
fn assert_closed(replicator: &mut Replicator, connection: ConnectionId, why: impl ToString) {
    assert!(actions(replicator).contains(&Action::Close(connection)));
    let Some(Event::Failed { reason, .. }) = iter::from_fn(|| replicator.poll_event()).last() else { panic!() };
    assert_eq!(reason, why.to_string());
}

fn master_with_slave(log_end: u64, first_report: u64) -> (Replicator, ConnectionId) {
    let mut master = Replicator::master(TIMING, log_end);
    let connection = master.handle_accepted(START, PEER, None);
    master.handle_bytes(START, connection, &first_report.to_be_bytes());
    (master, connection)
}

fn slave_with_tail(file_size: u64, offset: u64, tail: &[u8]) -> (Replicator, ConnectionId) {
    let mut slave = Replicator::slave(TIMING, file_size);
    slave.follow(START, "master:1");
    let Some(Action::Connect { connection, .. }) = slave.poll_action() else { panic!() };
    slave.handle_connected(connection);
    assert!(matches!(slave.poll_request(), Some((_, Request::LogTail { .. }))));
    slave.handle_reply(START, connection, piece(offset, tail));
    (slave, connection)
}

proptest! {
    #[test]
    fn frames_and_reads_cut_anywhere_give_the_same_records(
        sizes in prop::collection::vec(0..3000_usize, 1..12),
        frame_size in 1..5000_usize,
        read_size in 1..5000_usize,
    ) {
        let (log, records) = log(FILE_SIZE, &sizes);
        let frames = log.chunks(frame_size).enumerate().flat_map(|(index, bytes)| {
            let offset = (index * frame_size) as u64;
            [frame(offset, &[]), frame(offset, bytes)].concat()
        });
        let mut stream = Stream::new(FILE_SIZE, LogPiece::default());
        let mut taken = Vec::new();
        for read in frames.collect::<Vec<_>>().chunks(read_size) {
            prop_assert_eq!(stream.push(read), Ok(()));
            taken.extend(stream.take_records().into_iter().flatten());
        }
        prop_assert_eq!(taken, records);
    }

    #[test]
    fn changed_bytes_never_panic_either_side(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..9)) {
        let mut bytes = frame(0, &log(512, &[0, 100, 200, 10, 300]).0);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        for (mut side, connection) in [slave_with_tail(512, 0, &[]), master_with_slave(1000, 0)] {
            bytes.chunks(100).for_each(|read| side.handle_bytes(START, connection, read));
        }
    }
}

#[test]
fn a_slave_names_what_is_wrong_with_a_stream() {
    let sound = log(FILE_SIZE, &[10]).0;
    for (bytes, fault) in [
        (frame(0, &log(FILE_SIZE / 2, &[1500, 1500]).0), Fault::FileSize(1592)),
        (frame(0, &log(FILE_SIZE * 2, &[3000, 3000]).0), Fault::FileSize(3092)),
        (frame(FILE_SIZE / 2, &[]), Fault::FileSize(2048)),
        (frame(FILE_SIZE, &sound), Fault::Damaged(FILE_SIZE, Damage::Offset)),
        (frame(0, &[1; 200]), Fault::Damaged(0, Damage::Magic)),
        (frame(0, &[&[0x7F][..], &sound[1..]].concat()), Fault::Damaged(0, Damage::Lengths)),
        ([frame(0, &sound), frame(200, &[])].concat(), Fault::OutOfPlace { sent: 200, expected: 102 }),
        (frame(u64::MAX - 4095, &sound), Fault::OutOfPlace { sent: u64::MAX - 4095, expected: 0 }),
    ] {
        let (mut slave, connection) = slave_with_tail(FILE_SIZE, 0, &[]);
        slave.handle_bytes(START, connection, &bytes);
        assert_closed(&mut slave, connection, fault);
        assert!(slave.poll_request().is_none());
        assert_eq!(slave.poll_timeout(), Some(START + RETRY_DELAY));
    }
}

#[test]
fn a_slave_confirms_its_tail_only_once_the_master_has_sent_the_same() {
    let (mut slave, connection) = slave_with_tail(FILE_SIZE, 0, b"tail");
    assert_eq!(written(&mut slave, connection), 1_u64.to_be_bytes());
    slave.handle_bytes(START, connection, &frame(1, b"ai"));
    slave.handle_timeout(START + TIMING.heartbeat);
    assert_eq!(written(&mut slave, connection), 1_u64.to_be_bytes());
    slave.handle_bytes(START, connection, &frame(3, b"l"));
    assert_eq!(written(&mut slave, connection), 4_u64.to_be_bytes());

    let (mut slave, connection) = slave_with_tail(FILE_SIZE, 100, b"tail");
    slave.handle_bytes(START, connection, &frame(100, b"tall"));
    assert_closed(&mut slave, connection, Fault::Diverged(104));
}

#[test]
fn a_slave_reports_only_what_is_stored_and_stops_reading_while_its_store_is_behind() {
    let (mut slave, connection) = slave_with_tail(1 << 30, 0, &[]);
    slave.handle_bytes(START, connection, &frame(0, &log(1 << 30, &[MAX_WAITING_BYTES]).0));
    let Some((_, Request::Copy(records))) = slave.poll_request() else { panic!() };
    assert!(actions(&mut slave).contains(&Action::PauseReading(connection)));
    assert_eq!(written(&mut slave, connection), [0; 8]);

    let log_end = records.len() as u64;
    slave.handle_reply(START, connection, Ok(Reply::Copied(Copied { log_end, queues: Vec::new() })));
    assert!(actions(&mut slave).contains(&Action::ResumeReading(connection)));
    assert_eq!(written(&mut slave, connection), log_end.to_be_bytes());
}

#[test]
fn a_master_believes_only_reports_of_what_it_has_sent() {
    let (mut master, connection) = master_with_slave(100, 60);
    master.handle_bytes(START, connection, &60_u64.to_be_bytes());
    assert_eq!(master.as_master().unwrap().confirmed(), 0);

    assert!(matches!(master.poll_request(), Some((_, Request::Log { range, .. })) if range == (60..100)));
    master.handle_reply(START, connection, piece(60, &[1; 20]));
    assert_eq!(written(&mut master, connection), frame(60, &[1; 20]));
    master.handle_bytes(START, connection, &[70_u64, 81].map(u64::to_be_bytes).concat());
    assert_eq!(master.as_master().unwrap().confirmed(), 70);
    assert_closed(&mut master, connection, Fault::FalseReport(81));
}

#[test]
fn the_first_frame_for_an_empty_slave_is_at_the_start_of_the_log_even_if_a_heartbeat_is_due() {
    let (mut master, connection) = master_with_slave(FILE_SIZE + 1, 0);
    master.handle_timeout(START + TIMING.heartbeat);
    master.handle_reply(START + TIMING.heartbeat, connection, piece(FILE_SIZE, &[1]));
    assert_eq!(written(&mut master, connection), frame(FILE_SIZE, &[1]));
}

#[test]
fn a_master_drops_a_slave_that_it_cannot_serve() {
    let (mut master, connection) = master_with_slave(100, 101);
    assert_closed(&mut master, connection, Fault::SlaveAhead(101));

    let (mut master, connection) = master_with_slave(9000, 60);
    master.handle_reply(START, connection, piece(FILE_SIZE, &[1]));
    assert_closed(&mut master, connection, Fault::SlaveTooFarBehind(60));

    let last = iter::repeat_with(|| master.handle_accepted(START, PEER, None)).nth(MAX_SLAVES).unwrap();
    assert_closed(&mut master, last, "the master has its limit of 16 slaves");
}

#[test]
fn a_slave_that_does_not_read_costs_two_frames_and_is_dropped_when_silent() {
    let (mut master, connection) = master_with_slave(1 << 30, 0);
    let mut count = 0;
    while let Some((_, Request::Log { range, max_bytes })) = master.poll_request() {
        master.handle_reply(START, connection, piece(range.start, &vec![0; max_bytes]));
        count += 1;
    }
    master.handle_timeout(START + TIMING.heartbeat);
    assert!(count > 0 && written(&mut master, connection).len() <= 2 * (MAX_FRAME_BYTES + 12));

    master.handle_timeout(START + TIMING.heartbeat * 2);
    assert_eq!(written(&mut master, connection), frame(count * MAX_FRAME_BYTES as u64, &[]));
    master.handle_timeout(START + TIMING.silence);
    assert_closed(&mut master, connection, "nothing arrived for 20s (haHousekeepingInterval)");
}
