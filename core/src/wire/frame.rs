//! One request or response.

use alloc::borrow::Cow;
use alloc::string::String;

use bytes::Bytes;

use super::{Fields, Head, RequestCode, ResponseCode, WriteFields};

/// A whole request or response.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The fixed part of the header.
    pub head: Head,
    /// The header's free text; empty if it has none. See [`remark`](Self::remark).
    pub remark: Bytes,
    /// The header's `extFields`.
    pub fields: Fields,
    /// The body; empty if there is none.
    pub body: Bytes,
}

impl Frame {
    /// A frame with no remark and no body.
    pub fn new(head: Head, fields: &dyn WriteFields) -> Self {
        Self { head, remark: Bytes::new(), fields: Fields::new(fields), body: Bytes::new() }
    }

    /// Sets the body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the remark.
    pub fn with_remark(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into().into(), ..self }
    }

    /// The remark as text. In a failed response it tells why.
    pub fn remark(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.remark)
    }

    /// The code, if this is a request.
    pub fn request_code(&self) -> RequestCode {
        RequestCode(self.head.code)
    }

    /// The code, if this is a response.
    pub fn response_code(&self) -> ResponseCode {
        ResponseCode(self.head.code)
    }
}
