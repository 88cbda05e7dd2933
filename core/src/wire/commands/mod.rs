//! The typed headers and JSON bodies of the protocol's commands. The numbers in their descriptions are
//! [`RequestCode`](super::RequestCode)s, and each header field gives the key that it has on the wire.
//!
//! | Part | To write it | To read it |
//! |---|---|---|
//! | A header | [`Frame::new`](super::Frame::new) | [`Fields::parse`](super::Fields::parse) |
//! | A JSON body | [`json::to_vec`](super::json::to_vec) | [`json::from_slice`](super::json::from_slice) |
//! | The body of a batch send | [`BatchEntry::try_encode`](crate::message::BatchEntry::try_encode) | [`BatchEntry::parse_all`](crate::message::BatchEntry::parse_all) |
//! | A body of stored records | [`Record::try_encode`](crate::message::Record::try_encode) | [`Record::parse_all`](crate::message::Record::parse_all) |
//!
//! These types gain fields as the protocol does, so start from `default()`. Then chain a header's setters, or assign to
//! a body's fields. Declare a header of your own with [`header!`](crate::header).
//!
//! ```
//! use ogive_core::wire::commands::SendRequest;
//! use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode, ShortKeys};
//!
//! let header = SendRequest::default().producer_group("shop").topic("orders").queue_id(3);
//! let head = Head::request(Encoding::Binary, RequestCode::SEND_MESSAGE_V2, 1);
//! let mut bytes = Frame::new(head, &ShortKeys(header)).with_body("2 coffees").try_encode()?;
//!
//! let frame = Decoder::default().decode(&mut bytes)?.expect("the frame is whole");
//! assert_eq!(frame.fields.get("b"), Some("orders"));
//! assert_eq!(frame.fields.parse::<SendRequest>()?, header);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod admin;
mod assignment;
mod cluster;
mod controller;
mod heartbeat;
mod membership;
mod offset;
mod pop;
mod pull;
mod query;
mod registration;
mod route;
mod send;
mod settings;
mod status;
mod tools;
mod transaction;

pub use admin::*;
pub use assignment::*;
pub use cluster::*;
pub use controller::*;
pub use heartbeat::*;
pub use membership::*;
pub use offset::*;
pub use pop::*;
pub use pull::*;
pub use query::*;
pub use registration::*;
pub use route::*;
pub use send::*;
pub use settings::*;
pub use status::*;
pub use tools::*;
pub use transaction::*;
