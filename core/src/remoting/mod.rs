//! Connections, and the requests and responses on them: what every machine stands on.
//!
//! A client signs with [`Credentials`], a server guards itself with [`Limits`], and a broker's processor answers an
//! [`IncomingRequest`] with a [`Response`].

mod connection;
mod credentials;
mod endpoint;
mod exchange;
mod frame_reader;
mod limit_closes;
mod write_buffer;

use alloc::sync::Arc;
use core::time::Duration;

pub use credentials::Credentials;
pub(crate) use endpoint::Endpoint;
pub(crate) use exchange::{Encoded, Request, RequestId, RequestWriter};
pub use exchange::{IncomingRequest, Responder, Response};
#[doc(hidden)]
pub use frame_reader::FrameReader;
pub use limit_closes::LimitCloses;

use crate::ConnectionId;
use crate::wire::{DecodeError, Decoder, Encoding, Frame, MAX_FRAME_BYTES, MAX_HEADER_BYTES};

/// The limits and habits of an [`Endpoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointConfig {
    /// The header encoding of our requests. JSON by default.
    pub encoding: Encoding,
    /// The account that signs our requests. None by default.
    pub credentials: Option<Credentials>,
    /// How long connecting may take. 3 s by default.
    pub connect_timeout: Duration,
    /// A connection with no traffic either way for this long is closed. 120 s by default.
    pub idle_timeout: Duration,
    /// What peers may cost.
    pub limits: Limits,
    /// Which timeouts close a connection that we opened.
    pub close_on_timeout: CloseOnTimeout,
}

impl Default for EndpointConfig {
    fn default() -> Self {
        Self {
            encoding: Encoding::default(),
            credentials: None,
            connect_timeout: Duration::from_secs(3),
            idle_timeout: Duration::from_secs(120),
            limits: Limits::default(),
            close_on_timeout: CloseOnTimeout::default(),
        }
    }
}

/// What peers may cost a machine. A connection that passes a limit is closed, and the [`CloseCause`] names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The longest frame that is read or written. 16 MiB by default.
    pub max_frame_bytes: usize,
    /// The longest header that is read. 1 MiB by default.
    pub max_header_bytes: usize,
    /// How long a frame may take from its first byte to its last. 60 s by default.
    pub frame_timeout: Duration,
    /// With this many connections, a further one is closed as it is accepted. 10,000 by default.
    pub max_connections: usize,
    /// An accepted connection is not read while this many bytes wait to be written to it. 4 MiB by default.
    pub pause_at_unwritten_bytes: usize,
    /// The most bytes of unfinished frames and unwritten responses on one connection. 256 MiB by default.
    pub max_buffered_bytes: usize,
    /// The most such bytes on all connections. Past it, the one that has held the most for the longest is closed.
    /// A broker also counts all else that it holds for clients. 1 GiB by default.
    pub max_total_buffered_bytes: usize,
}

impl Limits {
    fn decoder(&self) -> Decoder {
        Decoder::new(self.max_frame_bytes, self.max_header_bytes)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_frame_bytes: MAX_FRAME_BYTES,
            max_header_bytes: MAX_HEADER_BYTES,
            frame_timeout: Duration::from_secs(60),
            max_connections: 10_000,
            pause_at_unwritten_bytes: 4 << 20,
            max_buffered_bytes: 256 << 20,
            max_total_buffered_bytes: 1 << 30,
        }
    }
}

/// When a request that timed out takes its connection with it.
///
/// One that never left does so if the socket is full, and no byte has passed either way for the connect timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseOnTimeout {
    /// If nothing at all arrived since it was sent. Otherwise the connection works, and its other requests go on.
    #[default]
    WhenSilent,
    /// Always, as Java does.
    Always,
}

/// What came of an [`Endpoint`]'s inputs. Each request's token comes back exactly once, unless it is cancelled.
#[derive(Debug)]
pub(crate) enum Incoming<T> {
    /// A connection was accepted, or has connected.
    Opened(ConnectionId),
    /// A connection is gone, or could not be opened. The failures of its requests follow.
    Closed(Closed),
    /// The peer asks for something.
    Request(IncomingRequest),
    /// The peer answered a request of ours.
    Response {
        /// The request's token.
        token: T,
        /// The answer, whatever its code.
        frame: Frame,
    },
    /// The socket has taken all of a oneway request.
    Written(T),
    /// A request of ours will get no answer.
    Failed {
        /// The request's token.
        token: T,
        /// Why not.
        failure: Failure,
    },
}

/// The end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{address}: {cause}")]
#[non_exhaustive]
pub struct Closed {
    /// The connection.
    pub connection: ConnectionId,
    /// The address that we dialled, or else the peer's.
    pub address: Arc<str>,
    /// Why it ended.
    pub cause: CloseCause,
}

/// Why a connection ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseCause {
    /// It could not be opened, for the reason that the event loop gave.
    #[error("cannot connect: {0}")]
    Unreachable(Arc<str>),
    /// It was not open within the time allowed.
    #[error("cannot connect within {0:?}")]
    ConnectTimeout(Duration),
    /// The peer or the network ended it, for the reason that the event loop gave.
    #[error("the connection was lost: {0}")]
    Lost(Arc<str>),
    /// The peer sent something that is not a frame.
    #[error("the connection was closed because {0}")]
    Malformed(DecodeError),
    /// It had no traffic for this long.
    #[error("the connection was closed after {0:?} without traffic")]
    Idle(Duration),
    /// A request timed out, as [`CloseOnTimeout`] describes.
    #[error("the connection was closed because the peer stopped answering")]
    Silent,
    /// A frame was not finished within [`Limits::frame_timeout`].
    #[error("the connection was closed because a frame took over the limit of {0:?} to arrive")]
    SlowFrame(Duration),
    /// It came when there were [`Limits::max_connections`] already.
    #[error("the connection was refused at the limit of {0} connections")]
    TooManyConnections(usize),
    /// It passed [`Limits::max_buffered_bytes`].
    #[error("the connection was closed because it held over the limit of {0} buffered bytes")]
    BufferFull(usize),
    /// It had held the most for the longest when [`Limits::max_total_buffered_bytes`] was passed.
    #[error("the connection was closed because all connections held over the limit of {0} buffered bytes")]
    AllBuffersFull(usize),
    /// Our side had no more use for it.
    #[error("the connection was closed by this side")]
    Local,
    /// It led to a master, and routes now name another.
    #[error("the connection was closed because the broker has a new master")]
    MasterReplaced,
}

/// Why a request got no answer, and whether the peer may have seen it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub cause: FailureCause,
    /// If false, no byte of the request left, and none will.
    pub sent: bool,
}

/// What kept a request from being answered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FailureCause {
    /// Its deadline passed.
    #[error("no answer in time")]
    TimedOut,
    /// Its deadline passed while its connection was still being opened.
    #[error("cannot connect in time")]
    StillConnecting,
    /// Its connection ended.
    #[error(transparent)]
    Closed(CloseCause),
    /// Its frame would be longer than this limit.
    #[error("the request is over the frame limit of {0} bytes")]
    TooLarge(usize),
}

#[cfg(test)]
mod tests;
