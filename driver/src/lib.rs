//! Runs Ogive's state machines on any async runtime.
//!
//! Applications do not depend on this crate, but on `ogive-tokio`, `ogive-async-std` or `ogive-smol`. To support
//! another runtime, implement [`Runtime`] and call [`export!`].

mod engine;
mod runtime;

pub use engine::SocketOptions;
pub use ogive_core::message::{self, Message};
pub use runtime::Runtime;

/// Declares everything that an adapter crate offers its users, with each handle bound to `$runtime`.
#[macro_export]
macro_rules! export {
    ($runtime:ty) => {
        pub use $crate::{Message, SocketOptions, message};
    };
}
