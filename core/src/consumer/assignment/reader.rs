//! Finding the place to read one queue from, and pulling from it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bytes::Bytes;

use super::committer::Committer;
use super::records;
use super::suggestion::Suggestion;
use super::window::Window;
use crate::Instant;
use crate::consumer::config::Position;
use crate::consumer::context::{Context, RETRY_DELAY};
use crate::consumer::message::{AssignmentId, Source};
use crate::consumer::report::{ConsumerError, Event};
use crate::consumer::request::{Answer, Destination, Purpose, ReaderId, Server};
use crate::consumer::topics::Subscribed;
use crate::message::{Record, SysFlag};
use crate::remoting::Request;
use crate::wire::commands::{
    OffsetResponse, PullFlags, PullRequest, PullResponse, QueryOffsetRequest, QueueRequest, SearchOffsetRequest,
};
use crate::wire::{RequestCode, ResponseCode};

/// How long a broker may hold a pull for which it has nothing.
const WAIT: Duration = Duration::from_secs(15);
/// Apache looks at held pulls only every few seconds, and a full answer takes time to arrive.
const WAIT_WITH_SLACK: Duration = Duration::from_secs(27);
/// A slave that was suggested holds no pull, but it reads old messages from its disk.
const SLAVE_SLACK: Duration = Duration::from_secs(2);
/// The least time between two pulls of one offset, for brokers that do not hold them or that throttle.
const REPEAT_PAUSE: Duration = Duration::from_millis(100);
/// The codes of a pull that brings no message, and has not failed.
const NO_MESSAGES: [ResponseCode; 3] =
    [ResponseCode::PULL_NOT_FOUND, ResponseCode::PULL_RETRY_IMMEDIATELY, ResponseCode::PULL_OFFSET_MOVED];

/// The facts about an assigned queue that do not change.
#[derive(Clone, Debug)]
pub(super) struct QueueInfo {
    pub(super) source: Arc<Source>,
    pub(super) topic: Arc<Subscribed>,
    /// Whether the queue was added to its topic after the consumer had started.
    pub(super) is_late: bool,
}

impl QueueInfo {
    pub(super) fn broker(&self, server: Server) -> Destination {
        Destination::Broker { topic: self.topic.id, name: self.source.on_wire.broker.clone(), server }
    }
}

/// Fills a [`Window`] from one queue, with one request in flight at most.
#[derive(Debug)]
pub(super) struct Reader {
    id: ReaderId,
    info: QueueInfo,
    step: Step,
    is_in_flight: bool,
    not_before: Instant,
    is_stalled: bool,
    suggestion: Suggestion,
    /// Pulls before this offset take one message each, so that a damaged record cannot hide its neighbours.
    pulls_singly_before: u64,
    /// Apache 4.x finds the message nearest to a time, which may be an earlier one.
    skips_before_ms: Option<i64>,
    queue_end: Option<u64>,
    is_apache_4: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Asks for the group's offset.
    Resume,
    /// Asks which offset a position is.
    Seek(Position),
    Pull,
}

impl Reader {
    /// A reader that starts at the group's offset.
    pub(super) fn new(assignment: AssignmentId, info: QueueInfo) -> Self {
        Self {
            id: ReaderId { assignment, restarts: 0 },
            info,
            step: Step::Resume,
            is_in_flight: false,
            not_before: Instant::START,
            is_stalled: false,
            suggestion: Suggestion::default(),
            pulls_singly_before: 0,
            skips_before_ms: None,
            queue_end: None,
            is_apache_4: false,
        }
    }

    /// Whether the window's offsets are known.
    pub(super) fn is_pulling(&self) -> bool {
        self.step == Step::Pull
    }

    /// Whether the broker has yet to tell which offset a position is.
    pub(super) fn is_seeking(&self) -> bool {
        matches!(self.step, Step::Seek(_))
    }

    /// Whether the last request failed.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Whether it could pull, and does not.
    pub(super) fn is_held_back(&self) -> bool {
        self.is_pulling() && !self.is_in_flight && !self.is_stalled
    }

    /// Takes an end that no pull has told. A pull may have overtaken it.
    pub(super) fn note_queue_end(&mut self, end: u64) {
        self.queue_end = self.queue_end.max(Some(end));
    }

    /// The end of the queue, as its broker last told it.
    pub(super) fn queue_end(&self) -> Option<u64> {
        self.queue_end
    }

    /// Whether Apache 4.x answered the last pull.
    pub(super) fn is_apache_4(&self) -> bool {
        self.is_apache_4
    }

    /// Empties the window, and reads on from `position` or else from the group's offset.
    pub(super) fn restart(&mut self, context: &mut Context, window: &mut Window, position: Option<Position>) {
        self.cancel(context);
        let id = ReaderId { restarts: self.id.restarts + 1, ..self.id };
        *self = Self { id, ..Self::new(id.assignment, self.info.clone()) };
        window.clear();
        if let Some(position) = position {
            self.go_to(window, position);
        }
    }

    /// Starts the request in flight again, since a held pull would pass over messages that only the new filter takes.
    pub(super) fn set_filter(&mut self, context: &mut Context, topic: &Arc<Subscribed>) {
        self.cancel(context);
        self.id.restarts += 1;
        self.is_in_flight = false;
        self.not_before = Instant::START;
        self.info.topic = topic.clone();
    }

    /// Ends the pause after a failure at the old master.
    pub(super) fn handle_new_master(&mut self) {
        self.not_before = Instant::START;
    }

    /// Gives up the request in flight.
    pub(super) fn cancel(&self, context: &mut Context) {
        if self.is_in_flight {
            context.cancel_read(self.id);
        }
    }

    /// Sends the next request if it is time to. The bytes that may be held are divided among `queue_count` windows.
    pub(super) fn read(&mut self, now: Instant, context: &mut Context, window: &Window, queue_count: usize) {
        if self.is_in_flight || now < self.not_before {
            return;
        }
        let (request, wait) = match self.step {
            Step::Resume => (self.resume_request(context), Duration::ZERO),
            Step::Seek(position) => (self.seek_request(position), Duration::ZERO),
            Step::Pull => match self.pull_request(context, window, queue_count) {
                Some(request) if self.suggestion.is_slave() => (request, SLAVE_SLACK),
                Some(request) => (request, WAIT_WITH_SLACK),
                None => return,
            },
        };
        self.is_in_flight = true;
        self.not_before = now + REPEAT_PAUSE;
        context.send_with_wait(
            self.info.broker(Server::Preferably(self.suggestion.broker_id())),
            request,
            wait,
            Purpose::Read(self.id),
        );
    }

    /// Takes the answer to the request in flight. Returns when to [`read`](Self::read) again, unless that is now.
    pub(super) fn handle_answer(
        &mut self,
        now: Instant,
        context: &mut Context,
        window: &mut Window,
        committer: &mut Committer,
        id: ReaderId,
        answer: &Answer,
    ) -> Option<Instant> {
        if id != self.id {
            return None;
        }
        self.is_in_flight = false;
        let was_pulling = self.is_pulling();
        let was_at_slave = self.suggestion.is_slave();
        let before = self.progress(window);
        let result = if was_pulling {
            window.pulled_at = now;
            self.handle_pull(now, context, window, committer, answer)
        } else {
            self.handle_offset(context, window, committer, answer)
        };
        if was_at_slave && self.progress(window) == before {
            self.suggestion.reject(now);
            self.not_before = now;
            return None;
        }
        let was_stalled = mem::replace(&mut self.is_stalled, result.is_err());
        match result {
            Ok(()) if self.progress(window) != before => {
                self.not_before = now;
                // A new group's first position is stored at once. Otherwise the next member would start at a later end.
                if !was_pulling && context.config.auto_commit {
                    committer.request(None);
                }
                return None;
            }
            Ok(()) | Err(ConsumerError::Refused { code: ResponseCode::FLOW_CONTROL, .. }) => {}
            Err(error) => {
                self.not_before = now + RETRY_DELAY;
                // A broker that restarts may come back with an older offset.
                if context.config.auto_commit {
                    committer.set_stored(None);
                }
                context.refresh_route(self.info.source.on_wire.topic.clone());
                context.report_failure(error, was_stalled);
            }
        }
        Some(self.not_before)
    }

    /// While this stays the same, the next request would only repeat the last.
    fn progress(&self, window: &Window) -> (Step, u64, u64) {
        (self.step, window.next_offset, self.pulls_singly_before)
    }
}

/// Finding the offset to pull from.
impl Reader {
    fn go_to(&mut self, window: &mut Window, position: Position) {
        if let Position::Offset(offset) = position {
            self.step = Step::Pull;
            window.next_offset = offset;
        } else {
            self.step = Step::Seek(position);
        }
    }

    fn resume_request(&self, context: &Context) -> Request {
        let Context { config, group, .. } = context;
        let queue = &self.info.source.on_wire;
        // A broker calls a young queue's missing offset 0. That is right for a queue that was added to the topic, whose
        // end would skip messages, but must not overrule an application that chose where to start.
        let zero_if_missing = config.start.is_none_or(|start| start == Position::Last && self.info.is_late);
        let header = QueryOffsetRequest {
            group,
            topic: &queue.topic,
            queue_id: queue.id,
            zero_if_missing: Some(zero_if_missing),
            broker_name: Some(&queue.broker),
        };
        Request::new(RequestCode::QUERY_CONSUMER_OFFSET, &header)
    }

    fn seek_request(&self, position: Position) -> Request {
        let queue = &self.info.source.on_wire;
        let topic = &*queue.topic;
        let queue_id = queue.id;
        let broker_name = Some(&*queue.broker);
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

    fn handle_offset(
        &mut self,
        context: &Context,
        window: &mut Window,
        committer: &mut Committer,
        answer: &Answer,
    ) -> Result<(), ConsumerError> {
        let source = &self.info.source;
        let missing: &[_] = if self.step == Step::Resume { &[ResponseCode::QUERY_NOT_FOUND] } else { &[] };
        let offset = answer.read(format_args!("find the offset of {}", source.shown), missing, |frame| {
            if frame.response_code() != ResponseCode::SUCCESS {
                return Ok(None);
            }
            Ok(Some(frame.fields.parse::<OffsetResponse>()?.offset.max(0).cast_unsigned()))
        })?;
        match self.step {
            // A broker may give 0 for an offset that it does not have, and Apache refuses to reset a group that has not
            // stored one for every queue. So a 0 is committed anyway.
            Step::Resume => committer.set_stored(offset.filter(|&offset| offset > 0)),
            Step::Seek(Position::Time(time_ms)) => self.skips_before_ms = Some(time_ms),
            _ => {}
        }
        // Every message in the retry topic is for this group, however old it is.
        let start = if source.is_retry { Position::First } else { context.config.start.unwrap_or_default() };
        self.go_to(window, offset.map_or(start, Position::Offset));
        Ok(())
    }
}

/// Pulling.
impl Reader {
    /// `None` while the window is too full.
    fn pull_request(&self, context: &Context, window: &Window, queue_count: usize) -> Option<Request> {
        let Context { config, group, .. } = context;
        let (room, room_bytes) = window.room(config, queue_count)?;
        let count = if self.pulls_singly(window) { 1 } else { room.min(config.pull_messages) };
        let queue = &self.info.source.on_wire;
        let subscription = &self.info.topic.subscription;
        // A slave that lacks the messages must say so at once, since its master has them.
        let wait = if self.suggestion.is_slave() { PullFlags::default() } else { PullFlags::WAIT };
        let header = PullRequest {
            group,
            topic: &queue.topic,
            queue_id: queue.id,
            queue_offset: window.next_offset.try_into().unwrap_or(i64::MAX),
            max_count: count.min(i16::MAX as usize) as i32,
            max_bytes: Some(room_bytes.try_into().unwrap_or(i32::MAX)),
            // With its own filter, a pull does not depend on whose heartbeat the broker saw last.
            flags: wait | PullFlags::EXPRESSION,
            commit_offset: 0,
            wait_ms: WAIT.as_millis() as i64,
            expression: Some(&subscription.expression),
            expression_type: subscription.expression_type.as_deref(),
            subscription_version: subscription.version,
            broker_name: Some(&queue.broker),
        };
        Some(Request::new(RequestCode::PULL_MESSAGE, &header))
    }

    fn handle_pull(
        &mut self,
        now: Instant,
        context: &mut Context,
        window: &mut Window,
        committer: &mut Committer,
        answer: &Answer,
    ) -> Result<(), ConsumerError> {
        let queue = &self.info.source.shown;
        let from = window.next_offset;
        let (code, header, body, is_reset) = answer.read(format_args!("pull from {queue}"), &NO_MESSAGES, |frame| {
            let code = frame.response_code();
            let header = frame.fields.parse::<PullResponse>()?;
            if code == ResponseCode::SUCCESS && header.next_offset <= from {
                return Err("it brings messages, but the next offset does not advance".into());
            }
            Ok((code, header, frame.body.clone(), frame.remark == "OFFSET_RESET"))
        })?;
        // This is how Apache 5.x tells of a reset. It may go forward or back, and what is held no longer counts.
        if is_reset {
            let to = header.next_offset;
            committer.set_stored(None);
            committer.request(None);
            context.report(Event::OffsetMoved { queue: queue.clone(), from, to });
            self.restart(context, window, Some(Position::Offset(to)));
            return Ok(());
        }
        self.is_apache_4 = answer.result.as_ref().is_ok_and(|frame| frame.head.is_from_apache_4());
        self.suggestion.follow(now, header.suggested_broker_id);
        self.queue_end = Some(header.max_offset);
        if code == ResponseCode::SUCCESS {
            let before = window.len();
            self.accept(window, &body, header.next_offset);
            context.stats.pulled += (window.len() - before) as u64;
        } else if header.next_offset < from {
            // Going back drops what is held, so it must reach the oldest message that is not finished.
            let to = header.next_offset.min(window.position());
            context.report(Event::OffsetMoved { queue: queue.clone(), from, to });
            self.restart(context, window, Some(Position::Offset(to)));
        } else {
            let to = header.next_offset;
            if to > from && code == ResponseCode::PULL_OFFSET_MOVED {
                context.report(Event::OffsetMoved { queue: queue.clone(), from, to });
            }
            window.next_offset = to;
        }
        Ok(())
    }

    fn pulls_singly(&self, window: &Window) -> bool {
        window.next_offset < self.pulls_singly_before
    }

    /// Holds the records of a pull that reached up to `end`.
    fn accept(&mut self, window: &mut Window, body: &Bytes, end: u64) {
        let (pulled, unreadable) = records::split(body);
        let is_sound = unreadable.is_empty() && records::are_in_order(&pulled, window.next_offset..end);
        if !is_sound && !self.pulls_singly(window) {
            // No checksum covers lengths and offsets, so only the broker can tell which record is where.
            self.pulls_singly_before = end;
            return;
        }
        for (record, stored) in pulled {
            match record.sys_flag.contains(SysFlag::PACKED_BATCH).then(|| records::unpack(stored)).flatten() {
                Some(messages) => self.accept_batch(window, messages, end),
                None => self.hold(window, &record, end, || body.slice_ref(stored)),
            }
        }
        if !unreadable.is_empty() {
            // The broker stops at the one record that it was asked for, after any that the filter leaves out.
            window.push(end - 1, body.slice_ref(unreadable));
        }
        window.next_offset = end;
    }

    fn accept_batch<'a>(&mut self, window: &mut Window, messages: impl Iterator<Item = Record<'a>>, end: u64) {
        // A pull from the middle of a batch brings all of it.
        let wanted = window.next_offset..end;
        let topic = self.info.source.on_wire.topic.clone();
        for message in messages.filter(|message| wanted.contains(&message.queue_offset)) {
            // Each message repeats the topic, so a broker that sent a long one could multiply the memory used.
            let message = Record { topic: &topic, ..message };
            self.hold(window, &message, end, || {
                let mut bytes = Vec::with_capacity(message.encoded_len());
                message.encode(&mut bytes);
                bytes.into()
            });
        }
    }

    /// Moves past a record, and holds its `bytes` if it is for the application.
    fn hold(&mut self, window: &mut Window, record: &Record<'_>, end: u64, bytes: impl FnOnce() -> Bytes) {
        let offset = record.queue_offset.max(window.next_offset).min(end - 1);
        self.skips_before_ms.take_if(|time_ms| record.store_ms >= *time_ms);
        if self.info.topic.passes_tags(record) && self.skips_before_ms.is_none() {
            window.push(offset, bytes());
        }
        window.next_offset = offset + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Now;
    use crate::consumer::ConsumerConfig;
    use crate::consumer::context::Command;
    use crate::consumer::request::TopicId;
    use crate::consumer::topics::Topics;
    use crate::message::Queue;
    use crate::wire::{Encoding, Frame, Head};

    const NOW: Instant = Instant::START;

    struct Rig {
        context: Context,
        window: Window,
        reader: Reader,
    }

    impl Rig {
        fn new() -> Self {
            let context = Context::new(ConsumerConfig::new("G").subscribe("T"), 0);
            let topics = Topics::new(Now::new(Duration::ZERO, Duration::ZERO), &context.config).unwrap();
            let topic = topics[TopicId(0)].subscribed.clone();
            let info = QueueInfo { source: context.source(Queue::new("T", "b", 0)), topic, is_late: false };
            Self { context, window: Window::new(false), reader: Reader::new(AssignmentId(1), info) }
        }

        fn next_request(&mut self) -> (RequestCode, ReaderId) {
            self.reader.read(NOW, &mut self.context, &self.window, 1);
            match self.context.poll_command() {
                Some(Command::Send { request, purpose: Purpose::Read(id), .. }) => (request.code, id),
                other => panic!("no read, but {other:?}"),
            }
        }

        fn answer(&mut self, id: ReaderId, code: ResponseCode, offset: i64) {
            let head = Head::request(Encoding::Json, RequestCode(0), 0).response(code);
            let answer = Answer { broker: "b:1".into(), result: Ok(Frame::new(head, &OffsetResponse { offset })) };
            self.reader.handle_answer(NOW, &mut self.context, &mut self.window, &mut Committer::new(NOW), id, &answer);
        }
    }

    #[test]
    fn a_group_without_an_offset_pulls_from_the_end() {
        let mut rig = Rig::new();
        for (expected, answer) in [
            (RequestCode::QUERY_CONSUMER_OFFSET, ResponseCode::QUERY_NOT_FOUND),
            (RequestCode::GET_MAX_OFFSET, ResponseCode::SUCCESS),
        ] {
            let (code, id) = rig.next_request();
            assert_eq!(code, expected);
            rig.answer(id, answer, 7);
        }
        assert_eq!((rig.next_request().0, rig.window.next_offset), (RequestCode::PULL_MESSAGE, 7));
    }

    #[test]
    fn a_restart_cancels_the_request_in_flight_and_ignores_its_answer() {
        let mut rig = Rig::new();
        let (_, old) = rig.next_request();
        rig.reader.restart(&mut rig.context, &mut rig.window, Some(Position::First));
        assert!(matches!(rig.context.poll_command(), Some(Command::CancelRead(id)) if id == old));
        rig.answer(old, ResponseCode::SUCCESS, 7);
        assert_eq!(rig.next_request().0, RequestCode::GET_MIN_OFFSET);
    }
}
