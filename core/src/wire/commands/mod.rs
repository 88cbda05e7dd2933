//! The headers and bodies of the protocol's commands.

mod admin;
mod cluster;
mod heartbeat;
mod membership;
mod offset;
mod pull;
mod query;
mod registration;
mod route;
mod send;
mod settings;
mod status;
mod transaction;

pub use admin::*;
pub(crate) use cluster::*;
pub use heartbeat::*;
pub use membership::*;
pub use offset::*;
pub use pull::*;
pub use query::*;
pub(crate) use registration::*;
pub use route::*;
pub use send::*;
pub use settings::*;
pub(crate) use status::*;
pub use transaction::*;
