//! The types that every other folder of the broker uses. Nothing here imports those folders.

mod budget;
mod caller;
pub(crate) mod clock;
mod environment;
mod event;
mod event_queue;
mod hook;
mod lookup;
mod meter;
mod refusal;
mod role;
mod scan;
mod stats;
mod traffic;

pub(crate) use budget::{Budget, Charge, Priority};
pub use caller::CallId;
pub(crate) use caller::{Caller, ReplyTo};
pub(crate) use environment::Environment;
pub use event::{Event, StartError};
pub(crate) use event_queue::EventQueue;
pub use hook::{Hook, IncomingMessage, Verdict};
pub(crate) use lookup::{check_is_meant, readable_message};
pub(crate) use meter::SendTimes;
pub use refusal::Refusal;
pub(crate) use role::RoleState;
pub use role::{ReplicaStatus, SlaveLag};
pub use scan::ScanPosition;
pub use stats::{GroupLag, Latencies, Progress, Stats};
pub(crate) use traffic::{Count, Period, Subject};
