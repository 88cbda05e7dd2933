//! Finding messages by position, time, key and id.

use core::ops::RangeInclusive;

use bytes::Bytes;

use super::Consume;
use crate::acl::{Identity, Use};
use crate::broker::common::{Caller, Refusal, ReplyTo, readable_message};
use crate::broker::work::{Answer, Pending, Step};
use crate::message::name;
use crate::storage::{Bounds, KeyQuery, QueueName, Request, StoredRecords, TimePosition};
use crate::wire::ResponseCode;

/// The most messages that a search by key returns.
const MAX_KEY_MATCHES: usize = 64;

/// A search for the messages of a topic that have a key.
pub(crate) struct KeySearch<'a> {
    pub(crate) topic: &'a str,
    pub(crate) key: &'a str,
    /// Store times, in Unix milliseconds.
    pub(crate) times: RangeInclusive<i64>,
    pub(crate) max_count: usize,
}

impl Consume<'_> {
    /// The offsets that a consumer can read in a queue.
    pub(crate) fn bounds(&self, caller: &Caller, topic: &str, queue_id: u32) -> Result<Bounds, Refusal> {
        caller.identity.check_topic(Use::Inspect, topic)?;
        self.check_knows_confirmed_part()?;
        Ok(self.log.queues().readable(topic, queue_id))
    }

    /// Answers with the first offset that was stored at or after a time. With `wants_last`, it is the last offset at or
    /// before that time.
    pub(crate) fn search_time(
        &mut self,
        caller: &Caller,
        queue: QueueName,
        time_ms: i64,
        wants_last: bool,
    ) -> Result<(), Refusal> {
        check_topic(caller, Use::Inspect, &queue.topic)?;
        self.check_knows_confirmed_part()?;
        let safe_end = self.log.queues().safe_end(&queue.topic, queue.id);
        // The last message at or before a time is the one before the first that is after it.
        let time = time_ms.saturating_add(wants_last.into());
        let search = Request::Search { queue, time, now: self.env.now.unix_ms };
        self.look_up(caller, search, Step::TimePosition { wants_last, safe_end })
    }

    pub(crate) fn handle_time_position(&mut self, to: ReplyTo, wants_last: bool, safe_end: u64, found: TimePosition) {
        let offset = found.offset - u64::from(wants_last && found.before.is_some());
        self.outbox.answer(to, Answer::Offset(offset.min(safe_end)));
    }

    /// Answers with the store time of a queue's oldest message.
    pub(crate) fn earliest_store_time(&mut self, caller: &Caller, queue: QueueName) -> Result<(), Refusal> {
        check_topic(caller, Use::Inspect, &queue.topic)?;
        let offset = self.log.queues().bounds(&queue.topic, queue.id).min;
        self.look_up(caller, Request::StoreTime { queue, offset }, Step::EarliestStoreTime)
    }

    pub(crate) fn search_key(&mut self, caller: &Caller, search: KeySearch<'_>) -> Result<(), Refusal> {
        check_topic(caller, Use::Subscribe, search.topic)?;
        let query = KeyQuery {
            topic: search.topic.into(),
            key: search.key.into(),
            times: search.times,
            max_count: search.max_count.min(MAX_KEY_MATCHES),
            max_bytes: self.env.config.max_frame_size as usize / 2,
        };
        self.look_up(caller, Request::FindKey(query), Step::KeyMatches)
    }

    pub(crate) fn handle_key_matches(&mut self, to: ReplyTo, records: Bytes) -> Result<(), Refusal> {
        let confirm_offset = self.log.queues().confirm_offset();
        let unconfirmed = StoredRecords::new(&records).take_while(|record| record.log_offset() >= confirm_offset);
        let records = records.slice(unconfirmed.map(|record| record.size()).sum::<usize>()..);
        let newest = StoredRecords::new(&records).next();
        let newest = newest.ok_or_else(|| Refusal::new(ResponseCode::QUERY_NOT_FOUND, "no message has that key"))?;
        self.outbox.answer(to, Answer::Found { newest_log_offset: newest.log_offset(), records });
        Ok(())
    }

    /// Answers with the record at `log_offset`. Only that record tells which right the caller needs.
    pub(crate) fn view_message(&mut self, caller: &Caller, log_offset: u64) -> Result<(), Refusal> {
        let step = Step::Message { identity: caller.identity.clone(), log_offset };
        self.look_up(caller, Request::Record(log_offset), step)
    }

    pub(crate) fn handle_message(
        &mut self,
        to: ReplyTo,
        identity: &Identity,
        log_offset: u64,
        found: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let found = found.filter(|_| log_offset < self.log.queues().confirm_offset());
        self.outbox.answer(to, Answer::Body(readable_message(identity, log_offset, found)?));
        Ok(())
    }

    /// After a restart, a broker's queues may end in records that it has yet to cut.
    fn check_knows_confirmed_part(&self) -> Result<(), Refusal> {
        match self.log.queues().is_readable_part_confirmed() {
            true => Ok(()),
            false => self.log.role().check_master(ResponseCode::SYSTEM_BUSY),
        }
    }

    fn look_up(&mut self, caller: &Caller, request: Request, step: Step) -> Result<(), Refusal> {
        self.log.read_for(caller.connection(), request, Pending::Operation(caller.reply_to, step))
    }
}

fn check_topic(caller: &Caller, wanted: Use, topic: &str) -> Result<(), Refusal> {
    caller.identity.check_topic(wanted, topic)?;
    Ok(name::check_topic(topic)?)
}
