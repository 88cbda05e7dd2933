//! The state of one connection.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use super::write_buffer::WriteBuffer;
use super::{CloseCause, EndpointConfig, Limits, Request, RequestId};
use crate::wire::Decoder;
use crate::{Action, Addresses, ConnectionId, Instant};

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) id: ConnectionId,
    /// The address that we dialled, or else the peer's.
    pub(super) address: Arc<str>,
    pub(super) dialled: bool,
    /// Known once it is open.
    pub(super) addresses: Option<Addresses>,
    pub(super) decoder: Decoder,
    /// What an unfinished frame takes in a [`FrameReader`](super::FrameReader), if the host uses one in its place.
    pub(super) reader_bytes: usize,
    pub(super) write_buffer: WriteBuffer,
    /// Requests that are not encoded yet. Some may have ended meanwhile.
    pub(super) queued: VecDeque<RequestId>,
    /// What those take, on a connection that was accepted. A client limits its own requests.
    pub(super) queued_bytes: usize,
    /// Encoded requests that wait for a response, oldest first. Some may have ended meanwhile.
    pub(super) unanswered: VecDeque<RequestId>,
    /// Encoded oneway requests, each with the stream position at which it ends.
    pub(super) oneways: VecDeque<(u64, RequestId)>,
    /// Counts the reads, to tell whether there was one since a request left.
    pub(super) read_count: u64,
    pub(super) last_traffic: Instant,
    /// When the frame that is partly here began to arrive.
    pub(super) frame_started: Option<Instant>,
    /// Since when the peer has had something to read, and has finished no chunk of it.
    pub(super) backlog_since: Option<Instant>,
    /// When the endpoint will next look at this connection's [`expiry`](Self::expiry).
    pub(super) check_at: Instant,
    /// This connection's part of the endpoint's total, as last counted.
    pub(super) buffered_bytes: usize,
    /// The event loop was told to transmit, and has not come up empty since.
    pub(super) transmitting: bool,
    pub(super) paused: bool,
    /// Set if the connection speaks another protocol, whose bytes the endpoint never sees.
    pub(super) foreign: Option<ForeignBuffers>,
}

/// What the server of another protocol holds for a connection, as it has last told.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ForeignBuffers {
    pub(super) input_bytes: usize,
    pub(super) output_bytes: usize,
}

impl Connection {
    pub(super) fn new(
        now: Instant,
        id: ConnectionId,
        address: Arc<str>,
        addresses: Option<Addresses>,
        config: &EndpointConfig,
    ) -> Self {
        Self {
            id,
            address,
            dialled: addresses.is_none(),
            addresses,
            decoder: config.limits.decoder(),
            reader_bytes: 0,
            write_buffer: WriteBuffer::new(config.limits.max_frame_bytes, addresses.is_none()),
            queued: VecDeque::new(),
            queued_bytes: 0,
            unanswered: VecDeque::new(),
            oneways: VecDeque::new(),
            read_count: 0,
            last_traffic: now,
            frame_started: None,
            backlog_since: None,
            check_at: now + if addresses.is_some() { config.idle_timeout } else { config.connect_timeout },
            buffered_bytes: 0,
            transmitting: false,
            paused: false,
            foreign: None,
        }
    }

    /// When the connection is to be closed if nothing happens on it, and for what.
    pub(super) fn expiry(&self, config: &EndpointConfig) -> (Instant, CloseCause) {
        let EndpointConfig { connect_timeout, idle_timeout, limits: Limits { frame_timeout, .. }, .. } = *config;
        let idle_at = self.last_traffic + idle_timeout;
        // The server of a foreign connection times each request itself, since several can arrive at once.
        let frame_started = self.frame_started.filter(|_| !self.paused && self.foreign.is_none());
        match frame_started.map(|started| started + frame_timeout) {
            _ if self.addresses.is_none() => {
                (self.last_traffic + connect_timeout, CloseCause::ConnectTimeout(connect_timeout))
            }
            Some(due) if due < idle_at => (due, CloseCause::SlowFrame(frame_timeout)),
            _ => (idle_at, CloseCause::Idle(idle_timeout)),
        }
    }

    /// The memory that is taken by what the peer has yet to read.
    pub(super) fn backlog_bytes(&self) -> usize {
        self.queued_bytes + self.write_buffer.held_bytes() + self.foreign.unwrap_or_default().output_bytes
    }

    /// The memory that is taken by what the peer has yet to finish sending.
    pub(super) fn input_bytes(&self) -> usize {
        self.decoder.held_bytes() + self.reader_bytes + self.foreign.unwrap_or_default().input_bytes
    }

    /// Notes that `request` has joined the queue, or with [`dequeue`](Self::dequeue) that it has left it.
    pub(super) fn enqueue(&mut self, request: &Request) {
        self.queued_bytes += if self.dialled { 0 } else { request.memory_bytes() };
    }

    pub(super) fn dequeue(&mut self, request: &Request) {
        self.queued_bytes -= if self.dialled { 0 } else { request.memory_bytes() };
    }

    pub(super) fn has_output(&self) -> bool {
        !self.queued.is_empty() || self.write_buffer.unwritten_bytes() > 0
    }

    pub(super) fn start_transmitting(&mut self) -> Option<Action> {
        let start = !self.transmitting && self.addresses.is_some() && self.has_output();
        self.transmitting |= start;
        start.then_some(Action::Transmit(self.id))
    }

    /// Only the accepting side pauses. If both did, each could wait for the other for ever.
    pub(super) fn regulate_reading(&mut self, limits: &Limits) -> Option<Action> {
        let limit = if self.paused { limits.pause_at_unwritten_bytes / 2 } else { limits.pause_at_unwritten_bytes };
        let unwritten_bytes = self.write_buffer.unwritten_bytes() + self.foreign.unwrap_or_default().output_bytes;
        let pause = !self.dialled && unwritten_bytes > limit;
        let changed = pause != self.paused;
        self.paused = pause;
        if changed {
            // The time in which we did not read is not the peer's fault.
            self.frame_started = self.frame_started.and(Some(self.last_traffic));
        }
        changed.then_some(if pause { Action::PauseReading(self.id) } else { Action::ResumeReading(self.id) })
    }
}
