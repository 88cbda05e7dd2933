//! Pulling from a lane's queue.

use alloc::vec::Vec;
use core::cell::LazyCell;
use core::ops::Range;
use core::time::Duration;

use bytes::Bytes;

use super::call::{Answer, Purpose, Server};
use super::lane::{Lane, LaneId, Step};
use super::{Consumer, ConsumerError, Event, FAILURE_PAUSE, Position, Timer, batch, position};
use crate::Now;
use crate::filter::Filter;
use crate::message::{Properties, Record, SysFlag};
use crate::remoting::Request;
use crate::wire::commands::{BrokerData, PullFlags, PullRequest, PullResponse};
use crate::wire::{RequestCode, ResponseCode};

/// How long a broker may hold a pull for which it has nothing.
const WAIT: Duration = Duration::from_secs(15);
/// Apache looks at held pulls only every few seconds, and a full answer takes time to arrive.
const WAIT_WITH_SLACK: Duration = Duration::from_secs(27);
/// The least time between two pulls of one offset, for brokers that do not hold them or that throttle.
const REPEAT_PAUSE: Duration = Duration::from_millis(100);

impl Consumer {
    /// Sends a lane's next request, if it is free to.
    pub(super) fn read(&mut self, now: Now, id: LaneId) {
        let lane = &self.lanes[&id];
        let reader = &lane.reader;
        // A position that was sought is still found, so that it can be committed.
        let has_left = lane.leaving.is_some() && !matches!(reader.step, Step::Find(_));
        if reader.is_asking || has_left || now.monotonic < reader.not_before || !lane.may_read(now.monotonic) {
            return;
        }
        let (request, wait) = match reader.step {
            Step::Resume => (Some(self.offset_query(lane)), Duration::ZERO),
            Step::Find(position) => (Some(position::query(lane, position)), Duration::ZERO),
            Step::Pull => (self.pull_request(lane), WAIT_WITH_SLACK),
        };
        let Some(request) = request else { return };
        let (server, purpose) = (Server::Preferably(reader.broker_id), Purpose::Step { lane: id, epoch: reader.epoch });
        let request = self.ask_about(now, id, server, request, wait, purpose);
        if let Some(Lane { reader, .. }) = self.lanes.get_mut(&id) {
            (reader.is_asking, reader.request, reader.not_before) = (true, request, now.monotonic + REPEAT_PAUSE);
        }
    }

    pub(super) fn handle_step(&mut self, now: Now, id: LaneId, epoch: u64, answer: &Answer) {
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.reader.epoch == epoch) else { return };
        (lane.reader.is_asking, lane.reader.request) = (false, None);
        let before = (lane.reader.step, lane.window.next_offset, lane.reader.isolates_before);
        let result = match lane.reader.step {
            Step::Pull => self.handle_pull(id, answer),
            _ => lane.handle_offset(self.config.start, answer),
        };
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let was_stalled = core::mem::replace(&mut lane.reader.is_stalled, result.is_err());
        match result {
            Ok(()) if before != (lane.reader.step, lane.window.next_offset, lane.reader.isolates_before) => {
                lane.reader.not_before = now.monotonic;
                // Were a new group's first place not stored at once, the next member would start at a later end.
                lane.commits.is_wanted |= before.0 != Step::Pull && self.config.auto_commit;
            }
            Ok(()) | Err(ConsumerError::Refused { code: ResponseCode::FLOW_CONTROL, .. }) => {
                self.timers.insert(lane.reader.not_before, Timer::Lane(id));
            }
            Err(error) => {
                (lane.reader.not_before, lane.reader.broker_id) =
                    (now.monotonic + FAILURE_PAUSE, BrokerData::MASTER_ID);
                // A broker that restarts may come back with an older offset.
                lane.commits.stored.take_if(|_| self.config.auto_commit);
                self.timers.insert(lane.reader.not_before, Timer::Lane(id));
                self.router.refresh(now.monotonic, &lane.source.on_wire.topic);
                self.report_failure(error, was_stalled);
            }
        }
        self.drive(now, id);
    }

    /// `None` while flow control holds the lane back.
    fn pull_request(&self, lane: &Lane) -> Option<Request> {
        let room = self.config.max_held_per_queue.saturating_sub(lane.window.len());
        // Waiting for some room keeps a slow application from causing one pull per message.
        if room < self.config.pull_messages.min(self.config.max_held_per_queue.div_ceil(2)) {
            return None;
        }
        let share_bytes = self.config.max_held_bytes.div_ceil(self.lanes.len());
        let room_bytes = share_bytes.saturating_sub(lane.window.bytes());
        if room_bytes < share_bytes.div_ceil(4) {
            return None;
        }
        let count = if lane.isolates() { 1 } else { room.min(self.config.pull_messages) };
        let (queue, subscription) = (&lane.source.on_wire, &self.topics[lane.topic].subscription);
        let header = PullRequest {
            group: &self.group,
            topic: &queue.topic,
            queue_id: queue.id,
            queue_offset: lane.window.next_offset.try_into().unwrap_or(i64::MAX),
            max_count: count.min(i16::MAX as usize) as i32,
            max_bytes: Some(room_bytes.try_into().unwrap_or(i32::MAX)),
            // With its own filter, a pull does not depend on whose heartbeat the broker saw last.
            flags: PullFlags::WAIT | PullFlags::EXPRESSION,
            commit_offset: 0,
            wait_ms: WAIT.as_millis() as i64,
            expression: Some(&subscription.expression),
            expression_type: subscription.expression_type.as_deref(),
            subscription_version: subscription.version,
            broker_name: Some(&queue.broker),
        };
        Some(Request::new(RequestCode::PULL_MESSAGE, &header))
    }

    fn handle_pull(&mut self, id: LaneId, answer: &Answer) -> Result<(), ConsumerError> {
        const EMPTY: [ResponseCode; 3] =
            [ResponseCode::PULL_NOT_FOUND, ResponseCode::PULL_RETRY_IMMEDIATELY, ResponseCode::PULL_OFFSET_MOVED];

        let Some(lane) = self.lanes.get_mut(&id) else { return Ok(()) };
        let from = lane.window.next_offset;
        let (code, header, body, is_reset) =
            answer.read(format_args!("pull from {}", lane.source.shown), &EMPTY, |frame| {
                let (code, header) = (frame.response_code(), frame.fields.parse::<PullResponse>()?);
                if code == ResponseCode::SUCCESS && header.next_offset <= from {
                    return Err("it brings messages, but the next offset does not advance".into());
                }
                Ok((code, header, frame.body.clone(), frame.remark == "OFFSET_RESET"))
            })?;
        // This is how 5.x tells of a reset. It may go either way, and what is held no longer counts.
        if is_reset {
            let to = header.next_offset;
            (lane.commits.stored, lane.commits.is_wanted) = (None, true);
            self.events.push_back(Event::OffsetMoved { queue: lane.source.shown.clone(), from, to });
            self.restart_lane(id, Some(Position::Offset(to)));
            return Ok(());
        }
        // Going back drops what is held, so it must reach the oldest message that is not finished.
        let to =
            if header.next_offset < from { header.next_offset.min(lane.window.position()) } else { header.next_offset };
        (lane.reader.broker_id, lane.reader.queue_end) = (header.suggested_broker_id, Some(header.max_offset));
        if code == ResponseCode::SUCCESS {
            let before = lane.window.len();
            lane.accept(&body, to, &self.topics[lane.topic].filter);
            self.stats.pulled += (lane.window.len() - before) as u64;
            return Ok(());
        }
        if to < from || (to > from && code == ResponseCode::PULL_OFFSET_MOVED) {
            self.events.push_back(Event::OffsetMoved { queue: lane.source.shown.clone(), from, to });
        }
        if to < from {
            self.restart_lane(id, Some(Position::Offset(to)));
        } else {
            lane.window.next_offset = to;
        }
        Ok(())
    }
}

impl Lane {
    fn isolates(&self) -> bool {
        self.window.next_offset < self.reader.isolates_before
    }

    /// Holds the records of a pull that reached up to `end`.
    fn accept(&mut self, body: &Bytes, end: u64, filter: &Filter) {
        let (records, unreadable) = split_records(body);
        let is_sound = unreadable.is_empty() && are_in_order(&records, self.window.next_offset..end);
        if !is_sound && !self.isolates() {
            // No checksum covers lengths and offsets, so only the broker can tell which record is where.
            self.reader.isolates_before = end;
            return;
        }
        for (record, stored) in records {
            match record.sys_flag.contains(SysFlag::PACKED_BATCH).then(|| batch::unpack(stored)).flatten() {
                Some(messages) => self.accept_batch(messages, end, filter),
                None => self.hold(&record, end, filter, || body.slice_ref(stored)),
            }
        }
        if !unreadable.is_empty() {
            // The broker stops at the one record that it was asked for, after any that the filter leaves out.
            self.window.push(end - 1, body.slice_ref(unreadable));
        }
        self.window.next_offset = end;
    }

    fn accept_batch<'a>(&mut self, messages: impl Iterator<Item = Record<'a>>, end: u64, filter: &Filter) {
        // A pull from the middle of a batch brings all of it.
        let (wanted, topic) = (self.window.next_offset..end, self.source.on_wire.topic.clone());
        for message in messages.filter(|message| wanted.contains(&message.queue_offset)) {
            // Each repeats the topic, so its length must not be the broker's choice.
            let message = Record { topic: &topic, ..message };
            self.hold(&message, end, filter, || {
                let mut bytes = Vec::with_capacity(message.encoded_len());
                message.encode(&mut bytes);
                bytes.into()
            });
        }
    }

    /// Moves past a record, and holds its `bytes` if it is for the application.
    fn hold(&mut self, record: &Record<'_>, end: u64, filter: &Filter, bytes: impl FnOnce() -> Bytes) {
        let offset = record.queue_offset.max(self.window.next_offset).min(end - 1);
        self.reader.skips_before_ms.take_if(|time_ms| record.store_ms >= *time_ms);
        // Brokers compare only the hashes of tags.
        let text = LazyCell::new(|| record.properties.to_text());
        let is_wanted = filter.is_sql() || filter.matches(|name| Properties::new(&**text).get(name));
        if is_wanted && self.reader.skips_before_ms.is_none() {
            self.window.push(offset, bytes());
        }
        self.window.next_offset = offset + 1;
    }
}

/// The records that `body` starts with, each with its bytes, and the rest, which is no record.
fn split_records(mut body: &[u8]) -> (Vec<(Record<'_>, &[u8])>, &[u8]) {
    let mut records = Vec::new();
    while let Ok((record, rest)) = Record::parse_unchecked(body) {
        records.push((record, &body[..body.len() - rest.len()]));
        body = rest;
    }
    (records, body)
}

/// Whether the records name rising offsets among those that were `pulled`.
fn are_in_order(records: &[(Record<'_>, &[u8])], mut pulled: Range<u64>) -> bool {
    records.iter().all(|(record, _)| {
        // A pull from the middle of a packed batch brings all of it.
        let is_packed = record.sys_flag.contains(SysFlag::PACKED_BATCH);
        let offset = if is_packed { record.queue_offset.max(pulled.start) } else { record.queue_offset };
        let is_in_order = pulled.contains(&offset);
        pulled.start = offset.saturating_add(1);
        is_in_order
    })
}
