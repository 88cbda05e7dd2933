//! Runs Ogive's state machines on any async runtime.
//!
//! Applications do not depend on this crate, but on `ogive-tokio`, `ogive-async-std` or `ogive-smol`. To support
//! another runtime, implement [`Runtime`] and call [`export!`].

mod engine;
mod runtime;
#[cfg(feature = "tls")]
pub mod tls;

pub use engine::SocketOptions;
pub use ogive_core::message::{self, Message};
pub use ogive_core::remoting::Credentials;
pub use runtime::Runtime;

/// Declares everything that an adapter crate offers its users, with each handle bound to `$runtime`.
#[macro_export]
macro_rules! export {
    ($runtime:ty) => {
        #[cfg(feature = "tls")]
        pub use $crate::tls;
        pub use $crate::{Credentials, Message, SocketOptions, message};
    };
}
