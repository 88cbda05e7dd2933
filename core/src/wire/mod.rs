//! Frames, their two header encodings, and the commands that they carry.
//!
//! A frame is a 4-byte length, 1 byte that names the header's encoding, 3 bytes of header length, the header and the
//! body. [`Decoder`] cuts a byte stream into [`Frame`]s whose bodies are views of the input.
//!
//! Text that is not UTF-8, such as GBK from a C++ client, is read as Java reads it: with U+FFFD for the bad bytes.
//!
//! # What survives encoding
//!
//! Within this domain, decoding gives back a value equal to the one that was encoded. Outside it, the function in the
//! second column returns an [`EncodeError`] and writes nothing.
//!
//! | Value | Written by | Read by | Domain |
//! |---|---|---|---|
//! | [`Frame`] | [`Frame::try_encode`] | [`Decoder`] | Within [`MAX_FRAME_BYTES`], [`MAX_HEADER_BYTES`] and [`MAX_KEY_BYTES`], with a remark in UTF-8. In a binary header, the code and the version fit an `i16`. In a JSON header, the language has a name |
//! | Pairs of text, or a typed header | [`Fields::try_new`] | [`Fields::entries`], [`Fields::parse`] | Keys are within [`MAX_KEY_BYTES`], no value is empty, numbers fit an `i64`, and a decision is not `Prepared` |
//! | A JSON body | [`json::try_to_vec`] | [`json::from_slice`] | Numbers are finite, and the `tag_hashes` of a [`Subscription`](commands::Subscription), which are never read, are empty |
//! | A property | [`PropertiesBuf::try_set`] | [`Properties::get`] | The name and the value are not empty and hold no byte 0, 1 or 2. All of them are within [`MAX_PROPERTIES_BYTES`] |
//! | [`BatchEntry`] | [`BatchEntry::try_encode`] | [`BatchEntry::parse_all`] | Less than 2 GiB, with properties within [`MAX_PROPERTIES_BYTES`] |
//! | [`Record`] | [`Record::try_encode`] | [`Record::parse`] | As for a batch entry. The topic has at most 32,767 bytes. The IPv6 bits of `sys_flag` match the hosts, which have no scope id or flow label |
//!
//! [`PropertiesBuf::try_set`]: crate::message::PropertiesBuf::try_set
//! [`Properties::get`]: crate::message::Properties::get
//! [`MAX_PROPERTIES_BYTES`]: crate::message::MAX_PROPERTIES_BYTES
//! [`BatchEntry`]: crate::message::BatchEntry
//! [`BatchEntry::try_encode`]: crate::message::BatchEntry::try_encode
//! [`BatchEntry::parse_all`]: crate::message::BatchEntry::parse_all
//! [`Record`]: crate::message::Record
//! [`Record::try_encode`]: crate::message::Record::try_encode
//! [`Record::parse`]: crate::message::Record::parse

mod binary_header;
mod code;
pub mod commands;
mod decoder;
mod encode_error;
mod encoded_fields;
mod encoder;
mod fields;
mod frame;
mod head;
pub mod json;
mod json_header;
pub(crate) mod queue;
mod search;
pub(crate) mod settings_text;
pub(crate) mod sys_flag;
mod text;
mod typed_header;
mod value;

pub use code::{Language, RequestCode, ResponseCode};
pub use decoder::{DecodeError, Decoder};
pub use encode_error::EncodeError;
pub(crate) use encoded_fields::EncodedFields;
pub use fields::{FieldError, FieldKey, FieldWriter, Fields, ReadFields, ShortKeys, WriteFields};
pub use frame::Frame;
pub use head::{Encoding, Head};
#[doc(inline)]
pub use json::JsonError;
pub use queue::Permissions;
// Other crates find these three in `message`.
pub(crate) use queue::Queue;
pub(crate) use search::length_while;
pub(crate) use sys_flag::{SysFlag, TransactionState};
pub(crate) use text::text;
pub use value::FieldValue;

pub(crate) use crate::header;

/// The protocol version that we announce: that of Apache RocketMQ 4.9.8. It gets routes as standard JSON and promises
/// nothing that came with 5.x.
pub const VERSION: i32 = 409;

/// The longest frame that Apache's programs accept, its length field included.
pub const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;

/// The longest header that we accept by default. The largest properties take 192 KiB if every byte is escaped.
pub const MAX_HEADER_BYTES: usize = 1024 * 1024;

/// The longest key of a header's field. Java reads its length as a signed 16-bit number.
pub const MAX_KEY_BYTES: usize = i16::MAX as usize;

/// What precedes a header: the frame's length, the header's encoding and the header's length.
const PREFIX_BYTES: usize = 8;

#[cfg(test)]
mod tests;
