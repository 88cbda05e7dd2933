//! A replicator in controller mode with a store in memory, and the frames that its peers send.

use core::ops::Range;

use super::*;
use crate::replication::epochs::Epoch;
use crate::replication::frames::{MasterHello, Transfer};
use crate::storage::{Cut, Status, StoredRecords};

pub(super) const SETTINGS: SlaveSettings =
    SlaveSettings { id: 1, is_learner: false, from_last_file: false, file_size: FILE_SIZE };

pub(super) struct Node {
    pub(super) replicator: Replicator,
    pub(super) store: Store,
}

#[derive(Clone, Default)]
pub(super) struct Store {
    /// From offset 0, whatever `start` is.
    pub(super) log: Vec<u8>,
    pub(super) records: Vec<Range<u64>>,
    pub(super) start: u64,
    pub(super) epoch_file: Epochs,
    /// Each change, in order.
    pub(super) changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Cut(u64),
    Saved(Epochs),
    CopiedTo(u64),
}

impl Node {
    pub(super) fn new(store: Store) -> Self {
        Self { replicator: Replicator::without_role(TIMING, store.epoch_file.clone()), store }
    }

    pub(super) fn master(store: Store) -> Self {
        let mut node = Self::new(store);
        node.replicator.become_master(node.store.epoch_file.clone(), node.store.end());
        node
    }

    /// A slave that has sent its hello.
    pub(super) fn slave(store: Store) -> (Self, ConnectionId) {
        let mut node = Self::new(store);
        node.replicator.become_slave(SETTINGS);
        node.replicator.follow(START, "master:1");
        let connection = node.connect();
        (node, connection)
    }

    pub(super) fn connect(&mut self) -> ConnectionId {
        let Some(Action::Connect { connection, .. }) = actions(&mut self.replicator).pop() else { panic!() };
        self.replicator.handle_connected(connection);
        self.serve_request();
        assert_eq!(written(&mut self.replicator, connection), hex("00000001 0000 0000 0000000000000001"));
        connection
    }

    /// Gives it `bytes` and runs its store. Returns what it writes.
    pub(super) fn exchange(&mut self, connection: ConnectionId, bytes: &[u8]) -> Vec<u8> {
        self.replicator.handle_bytes(START, connection, bytes);
        while self.serve_request() {}
        written(&mut self.replicator, connection)
    }

    pub(super) fn serve_request(&mut self) -> bool {
        let Some((connection, request)) = self.replicator.poll_request() else { return false };
        self.replicator.handle_reply(START, connection, Ok(self.store.serve(request)));
        true
    }

    /// Appends a record as a master's broker does.
    pub(super) fn append(&mut self, fill: u8, size: usize) {
        let piece = self.store.append(fill, size);
        self.replicator.log_grew(self.store.end());
        self.replicator.send_appends(START, iter::once(piece));
    }
}

impl Store {
    /// One record of 100 bytes for each of `fills`.
    pub(super) fn new(list: &[(u32, u64)], fills: &[u8]) -> Self {
        let mut store = Self { epoch_file: epochs(list), ..Self::default() };
        for &fill in fills {
            store.append(fill, 100 - Record::MIN_BYTES - 1);
        }
        store
    }

    pub(super) fn end(&self) -> u64 {
        self.log.len() as u64
    }

    pub(super) fn append(&mut self, fill: u8, body_size: usize) -> LogPiece {
        let room = FILE_SIZE - self.end() % FILE_SIZE;
        let offset = self.end() + if (Record::MIN_BYTES + 1 + body_size + 8) as u64 > room { room } else { 0 };
        let mut bytes = Vec::new();
        Record { log_offset: offset, ..Record::new("T", &vec![fill; body_size]) }.encode(&mut bytes);
        self.write(offset, &bytes);
        LogPiece::new(offset, bytes.into())
    }

    pub(super) fn cut(&mut self, offset: u64) {
        self.records.retain(|record| record.end <= offset);
        self.log.truncate(self.records.last().map_or(0, |last| last.end as usize));
    }

    fn write(&mut self, offset: u64, record: &[u8]) {
        if offset != self.end() {
            let room = FILE_SIZE - self.end() % FILE_SIZE;
            assert!(offset == self.end() + room || self.log.is_empty());
            self.log.extend(end_marker(room));
            self.log.resize(offset as usize, 0);
        }
        self.log.extend_from_slice(record);
        self.records.push(offset..self.end());
    }

    fn read(&self, range: Range<u64>, max_bytes: usize) -> Reply {
        let offset = range.start.clamp(self.start, self.end());
        let end =
            range.end.min(self.end()).min((offset + 1).next_multiple_of(FILE_SIZE)).min(offset + max_bytes as u64);
        piece(offset, &self.log[offset as usize..end as usize]).unwrap()
    }

    fn serve(&mut self, request: Request) -> Reply {
        let last_file_start = self.end().saturating_sub(1) / FILE_SIZE * FILE_SIZE;
        match request {
            Request::Log { range, max_bytes } => self.read(range, max_bytes),
            Request::LogTail { max_bytes } => self.read(last_file_start..self.end(), max_bytes),
            Request::Status => Reply::Status(Status { log_start: self.start, last_file_start, ..Status::default() }),
            Request::Copy(records) => {
                StoredRecords::new(&records).for_each(|record| self.write(record.log_offset(), record.as_bytes()));
                self.changes.push(Change::CopiedTo(self.end()));
                Reply::Copied(Copied::new(self.end(), Vec::new()))
            }
            Request::Cut { offset } => {
                self.cut(offset);
                self.changes.push(Change::Cut(offset));
                Reply::Cut(Cut::new(self.end(), Vec::new()))
            }
            Request::SaveReplicaFile { content, .. } => {
                self.epoch_file = content.map(|content| Epochs::parse(&content).unwrap()).unwrap_or_default();
                self.changes.push(Change::Saved(self.epoch_file.clone()));
                Reply::Done
            }
            _ => panic!("{request:?}"),
        }
    }
}

pub(super) fn epochs(list: &[(u32, u64)]) -> Epochs {
    Epochs::from_list(list.iter().map(|&(number, start)| Epoch { number, start }).collect()).unwrap()
}

pub(super) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

pub(super) fn hello(list: &[(u32, u64)], log_end: u64) -> Bytes {
    MasterHello::encode(&epochs(list), log_end)
}

pub(super) fn transfer(offset: u64, (number, start): (u32, u64), confirm_offset: u64, log: &[u8]) -> Vec<u8> {
    let header = Transfer { length: log.len() as u32, offset, epoch: Epoch { number, start }, confirm_offset };
    [&header.encode(), log].concat()
}
