//! How far each group has consumed each queue.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::documents::Document;
use super::{Broker, Refusal};
use crate::message::name;
use crate::remoting::{IncomingRequest, Response};
use crate::storage::{Page, QueueName, Read, Request, Status};
use crate::wire::ResponseCode;
use crate::wire::commands::{CommitOffsetRequest, DataVersion, QueryOffsetRequest};
use crate::wire::json::BareKeyMap;

const MAX_OFFSETS: usize = 1_000_000;
/// A queue is young while its first message is among the log's newest so many bytes. A new group starts a young queue
/// at 0 even if it asks for the end, and so misses nothing that was sent while it was starting. Apache draws the line
/// at 40% of the machine's memory.
const YOUNG_BYTES: u64 = 4 << 30;

/// `consumerOffset.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Offsets {
    /// An Apache 5 slave fails on a master's document without it.
    #[serde(rename = "dataVersion")]
    version: DataVersion,
    /// By `topic@group`, then by queue. Apache stores whatever it is sent, so a negative one may have been loaded.
    #[serde(rename = "offsetTable")]
    table: BTreeMap<String, BareKeyMap<i64, i64>>,
    #[serde(skip)]
    count: usize,
}

impl Offsets {
    /// Counts a table that was loaded or cut down.
    pub(super) fn recount(&mut self) {
        self.count = self.table.values().map(|queues| queues.len()).sum();
    }

    pub(super) fn get(&self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        (*self.table.get(&key(group, topic))?.get(&queue_id.into())?).try_into().ok()
    }

    /// Every group, topic, queue id and offset.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str, u32, u64)> {
        let tables = self.table.iter().filter_map(|(key, queues)| Some((key.split_once('@')?, queues)));
        tables.flat_map(|((topic, group), queues)| {
            queues
                .iter()
                .filter_map(move |(&id, &offset)| Some((group, topic, id.try_into().ok()?, offset.try_into().ok()?)))
        })
    }
}

impl Broker {
    pub(super) fn commit_offset(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let CommitOffsetRequest { group, topic, queue_id, offset, .. } = request.frame.fields.parse()?;
        self.commit(group, topic, queue_id, offset)?;
        self.answer(request.responder(), Response::success());
        Ok(())
    }

    pub(super) fn query_offset(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let QueryOffsetRequest { group, topic, queue_id, zero_if_missing, .. } = request.frame.fields.parse()?;
        let (to, bounds) = (request.responder(), self.queues.bounds(topic, queue_id));
        let none = || Refusal::new(ResponseCode::QUERY_NOT_FOUND, "the group has no offset in this queue");
        match self.offsets.get(group, topic, queue_id) {
            Some(offset) => return self.answer_offset(to, offset),
            None if zero_if_missing == Some(false) || bounds.min > 0 => return Err(none()),
            None if bounds.max == 0 => return self.answer_offset(to, 0),
            None => {}
        }
        let first = Request::Read(Read::one(QueueName::new(topic, queue_id), 0));
        self.fetch_for(to, Request::Status, move |broker, Status { log_end, .. }| {
            if log_end <= YOUNG_BYTES {
                return broker.answer_offset(to, 0);
            }
            broker.fetch_for(to, first, move |broker, page: Page| {
                page.entries.first().filter(|first| first.log_offset + YOUNG_BYTES >= log_end).ok_or_else(none)?;
                broker.answer_offset(to, 0)
            })
        })
    }

    /// Stores an offset that a client has sent.
    pub(super) fn commit(&mut self, group: &str, topic: &str, queue_id: u32, offset: u64) -> Result<(), Refusal> {
        name::check_group(group)?;
        self.topics.require(topic)?;
        if group.starts_with(super::groups::SYSTEM_PREFIX) && name::is_system_topic(topic) {
            return Err(Refusal::forbidden("that offset is the broker's own place in a system topic"));
        }
        if self.offsets.count >= MAX_OFFSETS && self.offsets.get(group, topic, queue_id).is_none() {
            return Err(Refusal::error(format_args!("the broker has its limit of {MAX_OFFSETS} consumer offsets")));
        }
        self.set_offset(group, topic, queue_id, offset);
        Ok(())
    }

    /// Forgets the offsets of each group and topic that `is_gone` picks.
    pub(super) fn remove_offsets(&mut self, is_gone: impl Fn(&str, &str) -> bool) {
        self.offsets.table.retain(|key, _| !key.split_once('@').is_some_and(|(topic, group)| is_gone(group, topic)));
        self.offsets.recount();
        self.offsets.version.advance(self.now.unix_ms);
        self.documents.save_now(Document::Offsets);
    }

    pub(super) fn set_offset(&mut self, group: &str, topic: &str, queue_id: u32, offset: u64) {
        let offset = offset.cast_signed();
        let before = self.offsets.table.entry(key(group, topic)).or_default().insert(queue_id.into(), offset);
        self.offsets.count += usize::from(before.is_none());
        if let Some(before) = before.filter(|&before| before < offset) {
            self.meter.note_commit(group, offset.abs_diff(before));
        }
        if before != Some(offset) {
            self.offsets.version.advance(self.now.unix_ms);
            self.documents.save_later(Document::Offsets);
        }
    }

    /// After a repair has cut the log, an offset past its queue's end would skip the messages that come next.
    pub(super) fn pull_back_offsets(&mut self) {
        let ahead = self.offsets.iter().filter_map(|(group, topic, queue_id, offset)| {
            let end = self.queues.bounds(topic, queue_id).max;
            (offset > end).then(|| (String::from(group), String::from(topic), queue_id, end))
        });
        for (group, topic, queue_id, end) in ahead.collect::<alloc::vec::Vec<_>>() {
            self.set_offset(&group, &topic, queue_id, end);
            self.documents.save_now(Document::Offsets);
        }
    }
}

fn key(group: &str, topic: &str) -> String {
    format!("{topic}@{group}")
}
