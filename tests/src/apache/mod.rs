//! Apache RocketMQ's servers and clients, as child processes on loopback.
//!
//! Everything here blocks, installs what it needs on first use, and panics when it fails. A panic prints the last
//! output of each process that its thread has used.
//!
//! ```no_run
//! use ogive_tests::apache::{Cluster, Java, Message, Mode, Version, unique_name};
//!
//! let java = Java::new(Version::V4, Cluster::shared(Version::V5).namesrv());
//! let topic = unique_name("orders");
//! java.send(Mode::Sync, &[Message::new(&topic, "hello").tag("new")]);
//! assert_eq!(java.read(&topic, 1)[0].body, b"hello");
//! ```

mod applications;
mod codec;
mod grpc;
mod java;
mod member;
mod message;
mod mqadmin;
mod native;
mod port;
mod probe;
mod process;
mod proxy;
mod secured;
mod server;

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

pub use applications::{check_applications, check_applications_except};
pub use codec::Recoded;
pub use grpc::{Checks, GrpcServer};
pub use java::{Encoding, Java, Mode, Responder};
pub use member::{Member, Progress};
pub use message::{Failure, Message, Receipt, Sent, Stored};
pub use mqadmin::{check_mqadmin, check_mqadmin_upkeep};
pub use native::{check_cpp_client, check_go_client, check_spring_starter};
pub use port::Port;
pub use process::{Process, eventually, scratch_dir};
pub use proxy::{LocalProxy, Proxy};
pub use secured::run_signed_go_client;
pub use server::{Broker, BrokerConfig, Cluster, NameServer};

/// A release of Apache RocketMQ. `tests/apache/parts.sh` has their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 4.9.
    V4,
    /// 5.3, or the release that `OGIVE_APACHE_5` names.
    V5,
    /// The oldest release that Ogive's clients work with. Only its servers are used.
    Oldest,
    /// The newest release.
    Newest,
}

impl Version {
    /// The two versions that most tests run on.
    pub const ALL: [Self; 2] = [Self::V4, Self::V5];

    /// The command `tests/apache/run VERSION PROGRAM`, tuned for a quick start and not for speed.
    pub fn command(self, program: &str) -> Command {
        self.command_with_flags(program, "")
    }

    fn command_with_flags(self, program: &str, flags: &str) -> Command {
        let version = match self {
            Self::V4 => "4",
            Self::V5 => "5",
            Self::Oldest => "oldest",
            Self::Newest => "newest",
        };
        let mut command = run_script();
        command.args([version, program]).env("JAVA_OPTS", format!("{QUICK_START} {flags}"));
        command
    }
}

/// A topic or group name that no other test of this process has.
pub fn unique_name(prefix: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms256m -Xmx1g";

fn run_script() -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/apache/run"));
    command.env("OGIVE_APACHE_SCRATCH", scratch_dir());
    command
}
