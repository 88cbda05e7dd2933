//! Replica sets under Apache's controller, as child processes, with a load that shows what a fault has cost.
//!
//! Like [`crate::apache`], everything here blocks, and panics when it fails.
//!
//! ```no_run
//! use ogive_tests::failover::{Controller, Fault, Host, Load, Program, ReplicaSet};
//! use ogive_tests::system::ogive;
//!
//! let controller = Controller::start(Host::LOOPBACK, "");
//! let mut set = ReplicaSet::new(&controller, controller.namesrv(), "broker-a");
//! set.add(Program::Ogive(ogive), Host::LOOPBACK);
//! set.add(Program::Ogive(ogive), Host::LOOPBACK);
//! let load = Load::start(&set, "orders", 200, |config| config);
//! let outage = set.fail_master(Fault::Kill, &load);
//! set.recover(&outage);
//! assert_eq!(load.finish().lost_on(set.master().address()), 0);
//! ```

mod controller;
mod host;
mod load;
mod member;
mod set;

pub use controller::{Controller, Replica, SetState};
pub use host::Host;
pub use load::{Load, Mark, Outcome};
pub use member::{Member, Program};
pub use set::{Fault, Outage, ReplicaSet};
