//! Finding a lane's place in its queue.

use super::call::Answer;
use super::lane::{Lane, Step};
use super::{Consumer, ConsumerError, Position};
use crate::remoting::Request;
use crate::wire::commands::{OffsetResponse, QueryOffsetRequest, QueueRequest, SearchOffsetRequest};
use crate::wire::{RequestCode, ResponseCode};

impl Consumer {
    pub(super) fn offset_query(&self, lane: &Lane) -> Request {
        let queue = &lane.source.on_wire;
        // A broker calls a young queue's missing offset 0. That is right for a queue that was added to the topic, whose
        // end would skip messages, but must not overrule an application that chose where to start.
        let zero_if_missing = !self.config.start_is_chosen
            || (self.config.start == Position::Last && self.topics[lane.topic].is_late(queue));
        let header = QueryOffsetRequest {
            group: &self.group,
            topic: &queue.topic,
            queue_id: queue.id,
            zero_if_missing: Some(zero_if_missing),
            broker_name: Some(&queue.broker),
        };
        Request::new(RequestCode::QUERY_CONSUMER_OFFSET, &header)
    }
}

impl Lane {
    pub(super) fn handle_offset(&mut self, start: Position, answer: &Answer) -> Result<(), ConsumerError> {
        let missing: &[_] = if self.reader.step == Step::Resume { &[ResponseCode::QUERY_NOT_FOUND] } else { &[] };
        let offset = answer.read(format_args!("find the offset of {}", self.source.shown), missing, |frame| {
            let found =
                (frame.response_code() == ResponseCode::SUCCESS).then(|| frame.fields.parse::<OffsetResponse>());
            Ok(found.transpose()?.map(|found| found.offset.max(0).cast_unsigned()))
        })?;
        match self.reader.step {
            // A 0 may be invented, and Apache refuses to reset a group that has not stored an offset for every queue.
            Step::Resume => self.commits.stored = offset.filter(|&offset| offset > 0),
            Step::Find(Position::Time(time_ms)) => self.reader.skips_before_ms = Some(time_ms),
            _ => {}
        }
        // Whatever is in the retry topic, this group put there.
        let start = if self.source.is_retry { Position::First } else { start };
        self.go_to(offset.map_or(start, Position::Offset));
        Ok(())
    }
}

pub(super) fn query(lane: &Lane, position: Position) -> Request {
    let queue = &lane.source.on_wire;
    let (topic, queue_id, broker_name) = (&*queue.topic, queue.id, Some(&*queue.broker));
    match position {
        Position::Time(time_ms) => {
            // Of several messages with the very time asked for, Apache 4.x finds any one.
            let time_ms = time_ms.saturating_sub(1).max(0);
            let header = SearchOffsetRequest { topic, queue_id, time_ms, boundary: None, broker_name };
            Request::new(RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, &header)
        }
        Position::Last => Request::new(RequestCode::GET_MAX_OFFSET, &QueueRequest { topic, queue_id, broker_name }),
        _ => Request::new(RequestCode::GET_MIN_OFFSET, &QueueRequest { topic, queue_id, broker_name }),
    }
}
