//! Finding the brokers of a topic: name servers and failover between them, shared lookups, their refresh, and changes of
//! master.

mod error;
mod master_checks;
mod name_servers;
mod replica_sets;
mod rewrite;
mod router;
pub(crate) mod shares;

pub use error::{ConfigError, RouteError, RouteErrorKind};
pub use name_servers::NameServerUrl;
pub(crate) use name_servers::{parse_list, split_address};
pub(crate) use replica_sets::{MasterChange, ReplicaSets};
pub(crate) use rewrite::Rewrites;
pub(crate) use router::{LookupId, RouteUpdate, Router, RouterConfig, Template};

/// As much of a peer's remark as an error should keep.
pub(crate) fn excerpt(remark: &[u8]) -> alloc::string::String {
    alloc::string::String::from_utf8_lossy(&remark[..remark.len().min(512)]).into()
}
