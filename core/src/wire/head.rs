//! The fixed part of a frame's header.

use super::{Language, RequestCode, ResponseCode, VERSION};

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
