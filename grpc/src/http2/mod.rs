//! The server's side of HTTP/2, RFC 9113, as far as gRPC needs it. It does no I/O.
//!
//! It takes the place of the crate `h2`, which would about double the work of a send. `docs/architecture.md` has the
//! figures.
//!
//! Three choices keep it small:
//!
//! - Data is handed over as it arrives, so the client's windows are opened again at once, and its owner limits what it keeps.
//! - Data to send is asked for only when it can be sent, so nothing waits here but [`Output`].
//! - Whatever breaks the protocol ends the connection, even where the RFC would allow ending only the stream.
//!
//! Priorities are ignored, and nothing is pushed. No request is passed on to another server, so its headers are checked
//! only for their size and for control characters.

mod frame;
mod headers;
mod hpack;
mod huffman;
mod output;
mod session;
#[cfg(test)]
mod tests;

use std::fmt;

use frame::code;
pub(crate) use headers::Headers;
pub(crate) use output::{Output, Payload};
pub(crate) use session::Session;

pub(crate) type StreamId = u32;

/// What a client has done on a stream. After `is_last`, it can only reset it.
pub(crate) enum Event<'a> {
    /// It has begun a request.
    Opened { headers: Headers, is_last: bool },
    /// It has sent more of it, which may be nothing.
    Data { bytes: &'a [u8], is_last: bool },
    /// It has cancelled the request. The server may have ended the stream meanwhile.
    Reset,
}

/// The client has broken the protocol or a limit, and the connection is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Error {
    code: u32,
    cause: &'static str,
}

impl Error {
    const fn new(code: u32, cause: &'static str) -> Self {
        Self { code, cause }
    }

    const fn protocol(cause: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, cause)
    }

    const fn compression(cause: &'static str) -> Self {
        Self::new(code::COMPRESSION_ERROR, cause)
    }

    const fn excess(cause: &'static str) -> Self {
        Self::new(code::ENHANCE_YOUR_CALM, cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad HTTP/2: {}", self.cause)
    }
}

impl std::error::Error for Error {}
