//! The two halves of an exchange, as an endpoint's owner sees them.

use core::fmt;
use core::net::SocketAddr;

use bytes::Bytes;

use super::Credentials;
use super::write_buffer::WriteBuffer;
use crate::ConnectionId;
use crate::wire::commands::SendBackRequest;
use crate::wire::{Fields, Frame, Head, Language, RequestCode, ResponseCode, WriteFields};

/// A request of ours.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) code: RequestCode,
    pub(crate) fields: Fields,
    pub(crate) body: Bytes,
    pub(crate) language: Language,
    pub(super) oneway: bool,
}

impl Request {
    /// A request with no body, which expects a response.
    pub(crate) fn new(code: RequestCode, fields: &dyn WriteFields) -> Self {
        Self { code, fields: Fields::new(fields), body: Bytes::new(), language: Language::RUST, oneway: false }
    }

    /// Sets the body.
    pub(crate) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Announces another language than Rust.
    pub(crate) fn with_language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// About what it takes while it waits to be encoded.
    pub(super) fn memory_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 256;
        OVERHEAD_BYTES
            + self.fields.entries().map(|(key, value)| key.len() + value.len()).sum::<usize>()
            + self.body.len()
    }

    /// Expects no response: the request ends when it is written.
    pub(crate) fn oneway(self) -> Self {
        Self { oneway: true, ..self }
    }
}

/// Names a request of ours until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RequestId(pub(super) i32);

/// Writes a deferred request straight into its connection's buffer.
#[derive(Debug)]
pub(crate) struct RequestWriter<'a> {
    pub(super) head: Head,
    pub(super) write_buffer: &'a mut WriteBuffer,
    pub(super) credentials: Option<&'a Credentials>,
}

impl RequestWriter<'_> {
    /// Writes the request, signed if the endpoint has credentials.
    pub(crate) fn write(self, code: RequestCode, fields: &dyn WriteFields, body: &Bytes) -> Encoded {
        let mut head = Head { code: code.0, ..self.head };
        let signed = self.credentials.map(|credentials| credentials.sign(&mut head, fields, body));
        let fields = signed.as_ref().map_or(fields, |signed| signed);
        Encoded { fits: self.write_buffer.push(head, "", fields, body) }
    }
}

/// Shows that a [`RequestWriter`] was used.
#[derive(Debug)]
pub(crate) struct Encoded {
    pub(super) fits: bool,
}

/// A request from a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IncomingRequest {
    /// The connection that it came on.
    pub connection: ConnectionId,
    /// The peer's end of that connection.
    pub peer: SocketAddr,
    /// The request. It keeps the buffer that it was read into alive, so copy what is kept for long.
    pub frame: Frame,
}

impl IncomingRequest {
    /// What it takes to answer, now or later.
    pub fn responder(&self) -> Responder {
        Responder { connection: self.connection, request: self.frame.head }
    }

    /// If this is a consumer's request to get a message again later, that message's position in the log.
    pub fn sent_back_log_offset(&self) -> Option<u64> {
        let is_send_back = self.frame.request_code() == RequestCode::CONSUMER_SEND_MSG_BACK;
        let header: SendBackRequest<'_> = is_send_back.then(|| self.frame.fields.parse())?.ok()?;
        Some(header.log_offset)
    }
}

/// Where a [`Response`] goes. Answering a oneway request, or on a connection that has closed, does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Responder {
    pub(super) connection: ConnectionId,
    pub(super) request: Head,
}

impl Responder {
    pub(crate) fn new(connection: ConnectionId, request: Head) -> Self {
        Self { connection, request }
    }

    /// The connection that the request came on.
    pub fn connection(self) -> ConnectionId {
        self.connection
    }

    /// The request's code, language and version.
    pub fn request(self) -> Head {
        self.request
    }
}

/// A response of ours. It borrows its parts, because it is encoded at once.
#[derive(Clone)]
#[non_exhaustive]
pub struct Response<'a> {
    /// How the request ended.
    pub code: ResponseCode,
    /// Free text; for a failure, why.
    pub remark: &'a str,
    /// The header's fields.
    pub fields: &'a dyn WriteFields,
    /// The body.
    pub body: Bytes,
}

impl<'a> Response<'a> {
    /// A response with a code and a remark, which may be empty.
    pub fn new(code: ResponseCode, remark: &'a str) -> Self {
        Self { code, remark, fields: &(), body: Bytes::new() }
    }

    /// A response with code 0.
    pub fn success() -> Self {
        Self::new(ResponseCode::SUCCESS, "")
    }

    /// Sets the header's fields.
    pub fn with_fields(self, fields: &'a dyn WriteFields) -> Self {
        Self { fields, ..self }
    }

    /// Sets the body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }
}

impl fmt::Debug for Response<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("code", &self.code).field("remark", &self.remark).finish_non_exhaustive()
    }
}
