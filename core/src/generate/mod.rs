//! Generates valid frames, commands, messages and retry inputs, for fuzzing and property tests.
//!
//! | Feature | Gives |
//! |---|---|
//! | `arbitrary` | `arbitrary::Arbitrary` for every type below |
//! | `proptest` | Also `proptest::arbitrary::Arbitrary` for those that own their data, and `strategy` for the others |
//!
//! | Module | Types that own their data | Types that borrow from the input |
//! |---|---|---|
//! | This one | [`Command`] | |
//! | [`wire`](crate::wire) | `Frame`, `Head`, `Fields`, `Encoding`, `Language`, `RequestCode`, `ResponseCode` | |
//! | [`wire::commands`](crate::wire::commands) | Every JSON body | Every typed header |
//! | [`message`](crate::message) | `Message`, `PropertiesBuf`, `Queue` | `Record`, `BatchEntry` |
//! | [`send`](crate::send) | `Input`, `FailedAttempt`, `Mode`, `RetryPolicy` | |
//!
//! Every value is within the [domain](crate::wire#what-survives-encoding) on which decoding inverts encoding, and
//! every `Message` passes its [`check`](crate::message::Message::check). Any input gives a value, even an empty one.
//!
//! Values are small: a list has at most 4 items, a piece of text 32 bytes, and a body of raw bytes 255. Which value an
//! input gives may change from release to release.

mod command;
mod headers_and_bodies;
mod message;
mod retry;
#[cfg(any(feature = "proptest", test))]
mod strategy;
#[cfg(test)]
mod tests;
mod value;
mod wire;

pub use command::Command;
#[cfg(any(feature = "proptest", test))]
pub use strategy::strategy;
