//! The meaning of each request, in terms of a [`Backend`].

use alloc::format;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::batch::Step;
use super::reader::Reader;
use super::{Appended, Backend, BadRecord, Batch, Error, ErrorKind, Reply, Request, StoredRecord};

impl Batch {
    /// Runs the requests on `store`, leaving their [replies](Self::replies). Consecutive appends share one write.
    pub fn execute(&mut self, store: &mut impl Backend) {
        let mut steps = mem::take(&mut self.steps);
        let mut staged = Staged::default();
        for (index, step) in steps.iter().enumerate() {
            let reply = match step {
                Step::Append(size) => {
                    let records = &mut self.records[staged.bytes..][..*size];
                    let Err(error) = check_append(records).and_then(|()| store.stage(records)) else {
                        staged.bytes += size;
                        continue;
                    };
                    self.write_staged(store, &steps[staged.first_step..index], staged.bytes);
                    drop(self.records.split_to(*size));
                    Err(error)
                }
                Step::Other(request) => {
                    self.write_staged(store, &steps[staged.first_step..index], staged.bytes);
                    answer(store, request, &mut self.bad_records)
                }
            };
            self.replies.push(reply);
            staged = Staged { first_step: index + 1, bytes: 0 };
        }
        self.write_staged(store, &steps[staged.first_step..], staged.bytes);
        steps.clear();
        self.steps = steps;
    }

    fn write_staged(&mut self, store: &mut impl Backend, appends: &[Step], bytes: usize) {
        if appends.is_empty() {
            return;
        }
        let mut records = self.records.split_to(bytes).freeze();
        let written = store.write_staged(&records);
        for step in appends {
            if let Step::Append(size) = step {
                self.replies.push(written.clone().map(|()| Reply::Appended(Appended(records.split_to(*size)))));
            }
        }
    }
}

/// The appends that are staged and not yet written.
#[derive(Default)]
struct Staged {
    first_step: usize,
    bytes: usize,
}

fn check_append(records: &[u8]) -> Result<(), Error> {
    let illegal = |reason| Error::new(ErrorKind::Illegal, format!("not stored: {reason}"));
    let first = StoredRecord::parse(records)?;
    let mut record = first;
    let mut rest = records;
    loop {
        if (record.topic(), record.queue_id()) != (first.topic(), first.queue_id()) {
            return Err(illegal("the records of one append must share a queue"));
        }
        if !record.is_queued() {
            return Err(illegal("sysFlag marks the message as prepared or rolled back, so nobody could consume it"));
        }
        if record.may_be_torn() {
            return Err(illegal("the properties end in NUL or hold 512 in a row, which reads as a torn write"));
        }
        rest = &rest[record.size()..];
        if rest.is_empty() {
            return Ok(());
        }
        record = StoredRecord::parse(rest)?;
    }
}

fn answer(store: &mut impl Backend, request: &Request, bad_records: &mut Vec<BadRecord>) -> Result<Reply, Error> {
    let mut reader = Reader { store, bad_records };
    Ok(match request {
        Request::Read(request) => Reply::Page(reader.read(request)?),
        Request::Record(log_offset) => Reply::Record(reader.record_at(*log_offset)?.map(Bytes::from)),
        Request::StoreTime { queue, offset } => Reply::StoreTime(reader.store_time(queue, *offset)?),
        Request::Search { queue, time, now } => Reply::Position(reader.search(queue, *time, *now)?),
        Request::FindKey(query) => Reply::Records(reader.find_key(query)?.into()),
        Request::DeleteTopic(topic) => {
            store.delete_topic(topic);
            Reply::Done
        }
        Request::Save { name, content } => {
            store.save(name, content.clone());
            Reply::Done
        }
        Request::SaveDeferred { name, content } => {
            store.save_deferred(name, content);
            Reply::Done
        }
        Request::SaveInBackground { name, content } => {
            store.save_in_background(name, content);
            Reply::Done
        }
        Request::SetRetention(policy) => {
            store.set_retention(policy);
            Reply::Done
        }
        Request::Status => Reply::Status(store.status()?),
        Request::Log { range, max_bytes } => Reply::Log(store.files()?.log(range.clone(), *max_bytes)?),
        Request::LogTail { max_bytes } => Reply::Log(store.files()?.log_tail(*max_bytes)?),
        Request::Copy(records) => Reply::Copied(store.files()?.copy(records)?),
        Request::Entries { queue, offsets } => Reply::Entries(reader.entries(queue, offsets.clone())?),
        Request::Cut { offset } => Reply::Cut(store.files()?.cut(*offset)?),
        Request::SaveReplicaFile { file, content } => {
            store.files()?.save_replica_file(*file, content.as_deref())?;
            Reply::Done
        }
        Request::RemoveExpired => {
            store.remove_expired()?;
            Reply::Done
        }
    })
}
