//! Asking for the end of a queue that is too full to be pulled from, so that its lag stays true.

use core::time::Duration;

use super::reader::QueueInfo;
use super::shared::{Shared, Timer};
use crate::Instant;
use crate::consumer::context::Context;
use crate::consumer::message::AssignmentId;
use crate::consumer::request::{Answer, Purpose, Server};
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::{OffsetResponse, QueueRequest};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum EndProbe {
    #[default]
    Idle,
    Due(Instant),
    InFlight,
}

impl EndProbe {
    /// Asks once in each interval for as long as the queue `is_full`.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        context: &mut Context,
        shared: &mut Shared,
        id: AssignmentId,
        info: &QueueInfo,
        is_full: bool,
    ) {
        match *self {
            Self::Idle if is_full => {
                *self = Self::Due(now + INTERVAL);
                shared.timers.insert(now + INTERVAL, Timer::Advance(id));
            }
            Self::Due(due) if due <= now && is_full => {
                *self = Self::InFlight;
                let queue = &info.source.on_wire;
                let header = QueueRequest { topic: &queue.topic, queue_id: queue.id, broker_name: Some(&queue.broker) };
                let request = Request::new(RequestCode::GET_MAX_OFFSET, &header);
                context.send(info.broker(Server::ANY), request, Purpose::QueueEnd(id));
            }
            Self::Due(due) if due <= now => *self = Self::Idle,
            Self::Idle | Self::Due(_) | Self::InFlight => {}
        }
    }

    /// Returns the end. A failure is not reported, since it only leaves the last one in place.
    pub(super) fn handle_answer(&mut self, answer: &Answer) -> Option<u64> {
        *self = Self::Idle;
        let end = answer.read("find the queue's end", &[], |frame| Ok(frame.fields.parse::<OffsetResponse>()?.offset));
        end.ok()?.try_into().ok()
    }
}
