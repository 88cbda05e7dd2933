//! Frames, their two header encodings, and the commands that they carry.
//!
//! A frame is a 4-byte length, 1 byte that names the header's encoding, 3 bytes of header length, the header and the
//! body. [`Decoder`] cuts a byte stream into [`Frame`]s whose bodies are views of the input.
//!
//! Text that is not UTF-8, such as GBK from a C++ client, is read as Java reads it: with U+FFFD for the bad bytes.

mod binary;
mod code;
#[doc(hidden)]
pub mod commands;
mod decoder;
mod fields;
mod frame;
mod header;
#[doc(hidden)]
pub mod json;
pub(crate) mod queue;
pub(crate) mod sys_flag;
mod text;
mod value;

pub use code::{Language, RequestCode, ResponseCode};
pub use decoder::{DecodeError, Decoder};
pub use fields::{FieldWriter, Fields, WriteFields};
pub use frame::{Encoding, Frame, Head};
pub(crate) use header::header;
#[doc(inline)]
pub use json::JsonError;
pub(crate) use text::text;
pub(crate) use value::FieldValue;
#[doc(hidden)]
pub use {
    fields::{FieldError, ReadFields, ShortKeys},
    queue::{Permissions, Queue},
    sys_flag::{SysFlag, TransactionState},
};

/// The protocol version that we announce: that of Apache RocketMQ 4.9.8. It gets routes as standard JSON and promises
/// nothing that came with 5.x.
pub const VERSION: i32 = 409;

/// The longest frame that Apache's programs accept, its length field included.
pub const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;

/// The longest header that we accept by default. The largest properties take 192 KiB if every byte is escaped.
pub const MAX_HEADER_BYTES: usize = 1024 * 1024;

#[cfg(test)]
mod tests;
