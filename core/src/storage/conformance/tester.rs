//! Asks a store one thing at a time, and compares its answers.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{Arguments, Debug};

use bytes::Bytes;

use crate::message::Record;
use crate::storage::{
    Appended, Batch, Completion, Error, KeyQuery, MemoryStore, Page, QueueName, Read, Recovered, Reply, Request, Status,
};

/// A store as [`check`](super::check) drives it.
pub trait TestedStore {
    /// Runs a batch and any sync that it needs, and gives the completions in order.
    fn run(&mut self, batch: Batch) -> Vec<Completion>;

    /// Closes the store, opens it again, and gives what it then holds.
    fn restart(&mut self) -> Recovered;
}

impl TestedStore for MemoryStore {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        self.submit(batch).collect()
    }

    fn restart(&mut self) -> Recovered {
        self.recovered()
    }
}

pub(super) struct Tester<S> {
    store: S,
    /// The rule that is being checked.
    rule: &'static str,
    batch_count: u64,
}

impl<S: TestedStore> Tester<S> {
    pub(super) fn new(store: S, rule: &'static str) -> Self {
        Self { store, rule, batch_count: 0 }
    }

    /// Checks that `ask` gives what is `expected`.
    #[track_caller]
    pub(super) fn expect<T: PartialEq<U> + Debug, U: Debug>(&mut self, ask: impl FnOnce(&mut Self) -> T, expected: U) {
        let found = ask(self);
        self.compare(found, expected);
    }

    #[track_caller]
    pub(super) fn compare<T: PartialEq<U> + Debug, U: Debug>(&self, found: T, expected: U) {
        if found != expected {
            self.fail(format_args!("it gave {found:?}, not {expected:?}"));
        }
    }

    pub(super) fn restart(&mut self) -> Recovered {
        self.store.restart()
    }

    /// Runs the batch that `fill` makes and gives its replies. Checks that it comes back, and is synced if it must be.
    pub(super) fn run(&mut self, fill: impl FnOnce(&mut Batch)) -> Vec<Result<Reply, Error>> {
        self.batch_count += 1;
        let id = self.batch_count;
        let mut batch = Batch::new(id);
        fill(&mut batch);
        let request_count = batch.len();

        let mut completions = self.store.run(batch).into_iter();
        let mut batch = match completions.next() {
            Some(Completion::Executed(batch)) if batch.id() == id => batch,
            other => self.fail(format_args!("the first completion must be the executed batch, not {other:?}")),
        };
        let is_synced =
            |completion| matches!(completion, Completion::Synced { through, result: Ok(()) } if through == id);
        if batch.needs_sync() && !completions.any(is_synced) {
            self.fail(format_args!("no successful `Synced` covers batch {id}, which needs a sync"));
        }
        let replies: Vec<_> = batch.replies().collect();
        if replies.len() != request_count {
            self.fail(format_args!("{request_count} requests got {} replies", replies.len()));
        }
        replies
    }

    pub(super) fn ask(&mut self, request: Request) -> Reply {
        let reply = self.run(|batch| batch.push(request.clone())).remove(0);
        reply.unwrap_or_else(|error| self.fail(format_args!("{request:?} failed: {error}")))
    }

    pub(super) fn append(&mut self, records: &[Record<'_>]) -> Appended {
        match self.run(|batch| add_append(batch, records)).remove(0) {
            Ok(Reply::Appended(appended)) => appended,
            other => self.fail(format_args!("an append gave {other:?}")),
        }
    }

    pub(super) fn read(&mut self, read: Read) -> Page {
        let Reply::Page(page) = self.ask(Request::Read(read)) else { unreachable!("a read gives a page") };
        page
    }

    pub(super) fn status(&mut self) -> Status {
        let Reply::Status(status) = self.ask(Request::Status) else { unreachable!("that request gives a status") };
        status
    }

    pub(super) fn record_at(&mut self, log_offset: u64) -> Option<Bytes> {
        let Reply::Record(record) = self.ask(Request::Record(log_offset)) else { unreachable!("it gives a record") };
        record
    }

    /// The bodies of all records in queue 0 of `topic`.
    pub(super) fn bodies_in(&mut self, topic: &str) -> Vec<String> {
        bodies(&self.read(Read::new(QueueName::new(topic, 0), 0)).records)
    }

    /// The bodies of the records that a search by key finds.
    pub(super) fn find(&mut self, query: KeyQuery) -> Vec<String> {
        let Reply::Records(records) = self.ask(Request::FindKey(query)) else { unreachable!("a search gives records") };
        bodies(&records)
    }

    #[track_caller]
    pub(super) fn fail(&self, what: Arguments<'_>) -> ! {
        panic!("the store breaks the rule that {}: {what}", self.rule)
    }
}

pub(super) fn add_append(batch: &mut Batch, records: &[Record<'_>]) {
    batch.append_records(records).expect("these records are within the limits");
}

pub(super) fn bodies(records: &[u8]) -> Vec<String> {
    Record::parse_all(records).flatten().map(|record| String::from_utf8_lossy(record.body).into()).collect()
}
