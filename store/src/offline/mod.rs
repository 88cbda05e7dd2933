//! Checking, repairing and copying a data directory, outside any server.

mod backup;
mod open;
mod queue_check;
mod repair;
mod report;
mod sparse_copy;
mod verify;

pub use backup::{Backup, backup};
pub use repair::{Repair, drop_damaged, repair};
pub use report::{Problem, Report};
pub use verify::verify;
