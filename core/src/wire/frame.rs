//! One request or response, and how it is written.

use alloc::borrow::Cow;
use alloc::string::String;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Fields, Language, RequestCode, ResponseCode, VERSION, WriteFields, binary, json};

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

    /// The frame as it goes on the wire.
    pub fn encode(&self) -> Bytes {
        let mut out = BytesMut::new();
        self.head.encode(&self.remark(), &self.fields, self.body.len(), &mut out);
        out.extend_from_slice(&self.body);
        out.freeze()
    }
}

/// The part of a header that every frame has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// How the header is written.
    pub encoding: Encoding,
    /// A [`RequestCode`] or a [`ResponseCode`].
    pub code: i32,
    /// The sender's language.
    pub language: Language,
    /// The sender's protocol version.
    pub version: i32,
    /// The number by which a response names its request.
    pub opaque: i32,
    /// Bit 0 marks a response, bit 1 a request that wants none.
    pub flag: i32,
}

impl Head {
    const RESPONSE: i32 = 1;
    const ONEWAY: i32 = 2;

    /// The head of a request of ours.
    pub fn request(encoding: Encoding, code: RequestCode, opaque: i32) -> Self {
        Self { encoding, code: code.0, language: Language::RUST, version: VERSION, opaque, flag: 0 }
    }

    /// The head of our response to this request.
    pub fn response(self, code: ResponseCode) -> Self {
        Self { code: code.0, language: Language::RUST, version: VERSION, flag: Self::RESPONSE, ..self }
    }

    /// Marks a request as wanting no response.
    pub fn oneway(self) -> Self {
        Self { flag: self.flag | Self::ONEWAY, ..self }
    }

    /// Whether the sender is one of Apache's programs from before 5.0.0.
    pub(crate) fn is_from_apache_4(self) -> bool {
        const VERSION_5_0_0: i32 = 413;
        self.language == Language::JAVA && self.version < VERSION_5_0_0
    }

    /// Whether this is a response.
    pub fn is_response(self) -> bool {
        self.flag & Self::RESPONSE != 0
    }

    /// Whether this request wants no response.
    pub fn is_oneway(self) -> bool {
        self.flag & Self::ONEWAY != 0
    }

    /// Appends all of a frame but its body, which the caller may then copy or send by reference.
    ///
    /// The result is only meaningful if the frame is at most [`MAX_FRAME_BYTES`](super::MAX_FRAME_BYTES) long.
    #[doc(hidden)]
    pub fn encode(self, remark: &str, fields: &dyn WriteFields, body_length: usize, out: &mut BytesMut) {
        let start = out.len();
        out.put_u64(0);
        // The binary header has 16 bits for these two.
        let fits_binary = i16::try_from(self.code).is_ok() && i16::try_from(self.version).is_ok();
        let encoding = if fits_binary { self.encoding } else { Encoding::Json };
        match encoding {
            Encoding::Json => json::header::write(self, remark, fields, out),
            Encoding::Binary => binary::write(self, remark, fields, out),
        }
        let header_length = out.len() - start - 8;
        let mut lengths = &mut out[start..];
        lengths.put_u32((4 + header_length + body_length) as u32);
        lengths.put_u8(encoding as u8);
        lengths.put_uint(header_length as u64, 3);
    }
}

/// How a frame's header is written. Each frame says so itself, and a response follows its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// JSON, which Apache's programs send unless told otherwise.
    #[default]
    Json = 0,
    /// The compact form that Apache calls `ROCKETMQ`.
    Binary = 1,
}
