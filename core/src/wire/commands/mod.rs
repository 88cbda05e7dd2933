//! The headers and bodies of the protocol's commands.

mod heartbeat;
mod route;
mod send;
mod transaction;

pub use heartbeat::*;
pub use route::*;
pub use send::*;
pub use transaction::*;
