//! The headers and bodies of the protocol's commands.

mod admin;
mod cluster;
mod heartbeat;
mod registration;
mod route;
mod send;
mod settings;
mod transaction;

pub use admin::*;
pub use cluster::*;
pub use heartbeat::*;
pub use registration::*;
pub use route::*;
pub use send::*;
pub use settings::*;
pub use transaction::*;
