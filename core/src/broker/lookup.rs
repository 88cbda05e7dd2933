//! Finding messages by position, time, key and id.

use bytes::Bytes;

use super::{Broker, Refusal};
use crate::acl::Use;
use crate::message::{OffsetId, Record, UniqueKey, name, property};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::storage::{KeyQuery, QueueName, Request, StoredRecords, TimePosition};
use crate::wire::ResponseCode;
use crate::wire::commands::{
    OffsetResponse, QueryMessageRequest, QueryMessageResponse, QueueRequest, SearchOffsetRequest, StoreTimeResponse,
    ViewMessageRequest,
};

/// The most messages that a search by key returns.
const MAX_KEY_MATCHES: i32 = 64;
/// How many a search by unique key returns, whatever it asks for.
const UNIQUE_KEY_MATCHES: i32 = 32;

impl Broker {
    pub(super) fn min_offset(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let QueueRequest { topic, queue_id, .. } = request.frame.fields.parse()?;
        self.answer_offset(request.responder(), self.queues.bounds(topic, queue_id).min)
    }

    pub(super) fn max_offset(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let QueueRequest { topic, queue_id, .. } = request.frame.fields.parse()?;
        self.answer_offset(request.responder(), self.queues.readable(topic, queue_id).max)
    }

    pub(super) fn search_offset(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let SearchOffsetRequest { topic, queue_id, time_ms, boundary, .. } = request.frame.fields.parse()?;
        name::check_topic(topic)?;
        let to = request.responder();
        // The last message at or before a time is the one before the first that is after it.
        let wants_last = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
        let time = time_ms.saturating_add(wants_last.into());
        let search = Request::Search { queue: QueueName::new(topic, queue_id), time, now: self.now.unix_ms };
        self.fetch_for(to, search, move |broker, TimePosition { offset, before, .. }| {
            broker.answer_offset(to, offset - u64::from(wants_last && before.is_some()))
        })
    }

    pub(super) fn earliest_store_time(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let QueueRequest { topic, queue_id, .. } = request.frame.fields.parse()?;
        name::check_topic(topic)?;
        let (to, offset) = (request.responder(), self.queues.bounds(topic, queue_id).min);
        let first = Request::StoreTime { queue: QueueName::new(topic, queue_id), offset };
        self.fetch_for(to, first, move |broker, time_ms: Option<i64>| {
            broker.answer(to, Response::success().with_fields(&StoreTimeResponse { time_ms: time_ms.unwrap_or(-1) }));
            Ok(())
        })
    }

    pub(super) fn query_message(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let QueryMessageRequest { topic, key, max_count, begin_ms, end_ms, by_unique_key } =
            request.frame.fields.parse()?;
        name::check_topic(topic)?;
        let to = request.responder();
        let max_count = if by_unique_key == Some(true) { UNIQUE_KEY_MATCHES } else { max_count };
        let query = KeyQuery {
            topic: topic.into(),
            key: key.into(),
            times: begin_ms..=end_ms,
            max_count: max_count.clamp(0, MAX_KEY_MATCHES) as usize,
            max_bytes: self.config.max_frame_size as usize / 2,
        };
        self.fetch_for(to, Request::FindKey(query), move |broker, records: Bytes| {
            let newest = StoredRecords::new(&records).next();
            let newest =
                newest.ok_or_else(|| Refusal::new(ResponseCode::QUERY_NOT_FOUND, "no message has that key"))?;
            // The index never lags, so it reaches to the present.
            let fields =
                QueryMessageResponse { indexed_ms: broker.now.unix_ms, indexed_log_offset: newest.log_offset() };
            broker.answer(to, Response::success().with_fields(&fields).with_body(records));
            Ok(())
        })
    }

    pub(super) fn view_message(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let ViewMessageRequest { log_offset, .. } = request.frame.fields.parse()?;
        let to = request.responder();
        self.fetch_message(request, log_offset, move |broker, record| {
            broker.answer(to, Response::success().with_body(record));
            Ok(())
        })
    }

    /// Reads the record at `log_offset` for a request, whose sender must have the right to consume it.
    pub(super) fn fetch_message(
        &mut self,
        request: &IncomingRequest,
        log_offset: u64,
        then: impl FnOnce(&mut Self, Bytes) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        let caller = self.caller(request)?;
        self.fetch_for(request.responder(), Request::Record(log_offset), move |broker, record: Option<Bytes>| {
            let record = record.ok_or_else(|| no_message_at(log_offset))?;
            caller.check_record(Use::Subscribe, &Record::parse_unchecked(&record)?.0)?;
            then(broker, record)
        })
    }

    /// Returns what a processor does, so that it can end one.
    pub(super) fn answer_offset(&mut self, to: Responder, offset: u64) -> Result<(), Refusal> {
        self.answer(to, Response::success().with_fields(&OffsetResponse { offset: offset.cast_signed() }));
        Ok(())
    }
}

pub(super) fn no_message_at(log_offset: u64) -> Refusal {
    Refusal::error(format_args!(
        "no message starts at offset {log_offset} of the log; it may have expired or be damaged"
    ))
}

/// After a power loss, another message may lie at the offset that a client remembers. `id` is what the client calls
/// its message, if it says: the unique key, or the offset id, which has the same form.
pub(super) fn check_is_meant(record: &Record<'_>, id: Option<UniqueKey>) -> Result<(), Refusal> {
    let is_offset_id = |id: &str| id.parse().is_ok_and(|id: OffsetId| id.log_offset == record.log_offset);
    match id.as_ref().map(UniqueKey::as_str).zip(record.properties.get(property::UNIQUE_KEY)) {
        Some((id, key)) if id != key && !is_offset_id(id) => Err(Refusal::error(format_args!(
            "another message is at offset {} of the log; a power loss may have taken the one that is meant",
            record.log_offset
        ))),
        _ => Ok(()),
    }
}
