//! The open calls of one connection, each from its headers to its status.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::marker::PhantomData;
use std::mem;
use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use ogive_driver::Runtime;
use rustc_hash::FxBuildHasher;
use tonic::Status;

use super::context::{Context, Request};
use super::requests::Requests;
use super::response::Response;
use super::status;
use super::telemetry::{Progress, Telemetry};
use super::waits::{Outcome, Wait, Waits};
use crate::http2::{self, Event, Headers, Session, StreamId};
use crate::translate::{Method, Responses};

/// The most requests that the broker is given in one turn of its mutex.
const MAX_BATCH: usize = 64;
/// After this many, other tasks get their turn.
const MAX_OUTCOMES_PER_TURN: usize = 1024;

pub(super) struct Calls<R> {
    pub(super) http2: Session,
    context: Arc<Context>,
    open: HashMap<StreamId, Call, FxBuildHasher>,
    waits: Waits,
    /// The calls that the present read has opened.
    new: Vec<StreamId>,
    /// The requests that have wholly come in the present read.
    batch: Vec<Request>,
    /// The calls that have more to write than they had room for.
    blocked: BTreeSet<StreamId>,
    /// They take turns from this one on, so that a small response does not wait for the whole of a large one.
    next_blocked: StreamId,
    /// The receives whose last frame waits for the socket, oldest first.
    undelivered: VecDeque<Undelivered>,
    runtime: PhantomData<fn() -> R>,
}

enum Call {
    Reading(Reading),
    /// The broker has its request.
    Waiting {
        _reply: Wait,
    },
    Blocked(Box<Response>),
    Telemetry(Box<Telemetry>),
}

/// A call that has one request, which has not wholly arrived.
struct Reading {
    method: Method,
    headers: Headers,
    requests: Requests,
    /// Only a call that outlasts the read that has opened it needs one.
    timer: Option<Wait>,
}

struct Undelivered {
    id: StreamId,
    /// The position in the connection's output at which it ends.
    end: u64,
    response: Response,
}

/// Requests.
impl<R: Runtime> Calls<R> {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            http2: Session::new(),
            context,
            open: HashMap::default(),
            waits: Waits::default(),
            new: Vec::new(),
            batch: Vec::new(),
            blocked: BTreeSet::new(),
            next_blocked: 0,
            undelivered: VecDeque::new(),
            runtime: PhantomData,
        }
    }

    /// Serves one read. What is left of `input` is the start of a frame.
    pub(super) fn handle_input(&mut self, input: &mut &[u8]) -> Result<(), http2::Error> {
        while let Some((id, event)) = self.http2.next_event(input)? {
            match event {
                Event::Opened { headers, is_last } => match self.new_call(id, headers) {
                    Ok(call) => {
                        self.open.insert(id, call);
                        self.new.push(id);
                        self.handle_data(id, &[], is_last);
                    }
                    Err(status) => status::refuse(&mut self.http2, id, &status),
                },
                Event::Data { bytes, is_last } => self.handle_data(id, bytes, is_last),
                Event::Reset => {
                    self.open.remove(&id);
                    self.undelivered.retain(|undelivered| undelivered.id != id);
                }
            }
        }
        self.begin_batch();
        self.start_timers();
        Ok(())
    }

    fn new_call(&mut self, id: StreamId, headers: Headers) -> Result<Call, Status> {
        let path = str::from_utf8(headers.path()).unwrap_or_default();
        let method =
            Method::from_path(path).ok_or_else(|| Status::unimplemented(format!("{path:.200} is not served")))?;
        let requests = Requests::new(method.max_request_bytes().min(self.context.limits.max_frame_bytes));
        if method != Method::Telemetry {
            return Ok(Call::Reading(Reading { method, headers, requests, timer: None }));
        }
        let telemetry = Telemetry::new(id, self.context.clone(), headers, requests)?;
        status::begin(&mut self.http2, id);
        Ok(Call::Telemetry(Box::new(telemetry)))
    }

    fn handle_data(&mut self, id: StreamId, bytes: &[u8], is_last: bool) {
        match self.open.get_mut(&id) {
            Some(Call::Reading(reading)) => {
                reading.requests.push(bytes);
                match reading.requests.only(is_last) {
                    Ok(None) => {}
                    Ok(Some(message)) => self.handle_request(id, message),
                    Err(status) => self.refuse(id, &status),
                }
            }
            Some(Call::Telemetry(_)) => self.with_telemetry(id, |telemetry| telemetry.handle_data(bytes, is_last)),
            // Their clients have sent all.
            Some(Call::Waiting { .. } | Call::Blocked(_)) | None => {}
        }
    }

    fn handle_request(&mut self, id: StreamId, message: Bytes) {
        let Some(Call::Reading(Reading { method, headers, timer, .. })) = self.open.remove(&id) else { return };
        self.batch.push(Request { id, method, headers, message });
        // A request that has taken several reads may be large, and many of those can end in one read.
        if timer.is_some() || self.batch.len() == MAX_BATCH {
            self.begin_batch();
        }
    }

    fn begin_batch(&mut self) {
        // The calls may wait for long, and nothing counts their headers from here on.
        for (begun, Request { id, .. }) in self.context.begin_all(&self.batch).zip(self.batch.drain(..)) {
            if self.http2.is_open(id) {
                self.open.insert(id, Call::Waiting { _reply: self.waits.add(id, begun.outcome()) });
            }
        }
    }

    fn start_timers(&mut self) {
        let limit = self.context.limits.frame_timeout;
        for id in self.new.drain(..) {
            if let Some(Call::Reading(reading)) = self.open.get_mut(&id) {
                reading.requests.count(&reading.headers, &self.context.buffers);
                reading.timer = Some(self.waits.add(id, async move {
                    R::sleep(limit).await;
                    Outcome::TooSlow
                }));
            }
        }
    }

    fn refuse(&mut self, id: StreamId, status: &Status) {
        self.open.remove(&id);
        status::refuse(&mut self.http2, id, status);
    }
}

/// Responses.
impl<R: Runtime> Calls<R> {
    /// Frames the responses that are ready, as far as there is room. This must follow every other input, and wakes `task`
    /// when there are more.
    pub(super) fn respond(&mut self, task: &mut task::Context<'_>) {
        self.resume_blocked();
        for _ in 0..MAX_OUTCOMES_PER_TURN {
            let Poll::Ready((id, outcome)) = self.waits.poll(task) else { return };
            match outcome {
                Outcome::Responses(responses) => self.handle_responses(id, responses),
                Outcome::CheckBack(result) => self.with_telemetry(id, |telemetry| telemetry.handle_check_back(result)),
                Outcome::TooSlow => {
                    let limit = self.context.limits.frame_timeout;
                    let cause = format!("the request took over the limit of {limit:?} to arrive");
                    self.refuse(id, &Status::deadline_exceeded(cause));
                }
            }
        }
        task.waker().wake_by_ref();
    }

    /// The socket has taken `count` more bytes of the output.
    pub(super) fn handle_written(&mut self, count: usize) {
        self.http2.output.advance(count);
        while self.undelivered.front().is_some_and(|first| first.end <= self.http2.output.written_bytes())
            && let Some(delivered) = self.undelivered.pop_front()
        {
            delivered.response.deliver();
        }
    }

    pub(super) fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    fn handle_responses(&mut self, id: StreamId, responses: Responses) {
        if let Some(Call::Telemetry(_)) = self.open.get(&id) {
            return self.with_telemetry(id, |telemetry| telemetry.handle_responses(responses));
        }
        let mut response = Response::new(self.context.clone(), responses);
        status::begin(&mut self.http2, id);
        if response.write(&mut self.http2, id) {
            self.open.remove(&id);
            self.finish(id, response);
        } else {
            self.open.insert(id, Call::Blocked(Box::new(response)));
            self.blocked.insert(id);
        }
    }

    fn resume_blocked(&mut self) {
        let mut earlier = mem::take(&mut self.blocked);
        for id in earlier.split_off(&self.next_blocked).into_iter().chain(earlier) {
            let end = self.http2.output.end();
            self.resume(id);
            if self.http2.output.end() > end {
                self.next_blocked = id + 1;
            }
        }
    }

    fn resume(&mut self, id: StreamId) {
        let Some(Call::Blocked(response)) = self.open.get_mut(&id) else { return self.with_telemetry(id, |_| ()) };
        if !response.write(&mut self.http2, id) {
            self.blocked.insert(id);
        } else if let Some(Call::Blocked(response)) = self.open.remove(&id) {
            self.finish(id, *response);
        }
    }

    /// Ends a call whose messages are all framed.
    fn finish(&mut self, id: StreamId, response: Response) {
        status::finish(&mut self.http2, id);
        if response.has_messages() {
            self.undelivered.push_back(Undelivered { id, end: self.http2.output.end(), response });
        }
    }

    /// Gives a `Telemetry` stream an input, and does what follows from it.
    fn with_telemetry(&mut self, id: StreamId, give: impl FnOnce(&mut Telemetry)) {
        let Some(Call::Telemetry(telemetry)) = self.open.get_mut(&id) else { return };
        give(telemetry);
        match telemetry.advance(&mut self.http2, &mut self.waits) {
            Progress::Idle => {}
            Progress::Blocked => _ = self.blocked.insert(id),
            Progress::Ended => _ = self.open.remove(&id),
        }
    }
}
