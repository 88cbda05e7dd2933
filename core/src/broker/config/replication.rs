//! The settings of masters and slaves.

use alloc::borrow::ToOwned;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use super::syntax::{Addresses, Flag, HOST, Number, Optional, Size, Syntax, Time, settings};
use super::{BrokerConfig, ConfigError, INT, MIB};

settings! {
    /// A broker's part in replication. By default it has none, and opens no port for it.
    pub struct ReplicationConfig {}

    /// Whether it is a master or a slave.
    pub(crate) role, with_role(Role): Option<Role> = None, "brokerRole" as Optional(RoleName);
    /// A slave's number among those of its master, from 1. A master's is 0 whatever is set, as on Apache.
    pub(crate) slave_id, with_slave_id(u32): u32 = 0, "brokerId" as Number(0, INT);
    /// The port on which a master serves its slaves; 0 is the one above the main port.
    pub(crate) port, with_port(u16): u16 = 0, "haListenPort" as Number(0, u16::MAX);
    /// The host that slaves are told to connect to, if it is not the one that clients are told.
    pub(crate) advertised_host, with_advertised_host(impl Into<String> as String): Option<String> = None,
        "brokerIP2" as Optional(HOST);
    /// The `host:port` from which a slave copies the log, in place of the one that the name servers give.
    pub(crate) master_address, with_master_address(impl Into<String> as String): Option<String> = None,
        "haMasterAddress" as Optional(Address);
    /// How long a send waits for a slave under [`Role::SyncMaster`].
    pub(crate) slave_timeout, with_slave_timeout(Duration): Duration = Duration::from_secs(3),
        "slaveTimeout" as Time::millis(1);
    /// A send does not wait for a slave that lacks this many bytes of the log.
    pub(crate) max_lag, with_max_lag(u32): u32 = 256 * MIB, "haSlaveFallbehindMax" as Size(1, INT);
    /// How long either side stays quiet before it shows that it is alive.
    pub(crate) heartbeat_interval, with_heartbeat_interval(Duration): Duration = Duration::from_secs(5),
        "haSendHeartbeatInterval" as Time::millis(1);
    /// How long the other side may stay quiet before the connection is closed.
    pub(crate) silence_timeout, with_silence_timeout(Duration): Duration = Duration::from_secs(20),
        "haHousekeepingInterval" as Time::millis(1);
    /// How often a slave fetches topics, groups, consumer offsets and delay progress.
    pub(crate) metadata_interval, with_metadata_interval(Duration): Duration = Duration::from_secs(10),
        "slaveSyncInterval" as Time::millis(1);
    /// Whether a slave moves a consumer whose offset it does not hold. The master may well hold it.
    pub(crate) correct_offsets, with_correct_offsets(bool): bool = false, "offsetCheckInSlave" as Flag;
    /// Whether a master sends consumers that are far behind to a slave, and whether a slave in controller mode serves
    /// pulls. Any other slave always serves them.
    pub(crate) slave_reads, with_slave_reads(bool): bool = false, "slaveReadEnable" as Flag;
    /// A consumer is far behind if the log goes on for more than this many bytes after what it has pulled.
    pub(crate) slave_read_lag, with_slave_read_lag(u32): u32 = 1024 * MIB, "slaveReadLag" as Size(0, INT);
}

/// A broker's `brokerRole`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It serves slaves, and acknowledges a send without waiting for them.
    AsyncMaster,
    /// It serves slaves, and a send's status is OK only once one of them has stored it.
    SyncMaster,
    /// It copies the master of the same name, serves reads and refuses sends.
    Slave,
}

impl BrokerConfig {
    /// Its part in replication.
    #[must_use]
    pub fn with_replication(self, replication: ReplicationConfig) -> Self {
        Self { replication, ..self }
    }

    /// Whether it is a master or a slave, if either.
    pub fn role(&self) -> Option<Role> {
        self.replication.role
    }

    /// These settings for a store in memory, whose log no slave could copy. A role that promises nothing is dropped.
    pub fn for_memory_store(mut self) -> Result<Self, ConfigError> {
        if self.is_controller_mode() {
            return Err(ConfigError::invalid("enableControllerMode", "true", "a data directory with it"));
        }
        match self.replication.role.take() {
            None | Some(Role::AsyncMaster) => Ok(self),
            Some(role) => Err(ConfigError::invalid("brokerRole", &RoleName.show(&role), "a data directory with it")),
        }
    }

    /// The third address to listen on, for a master and in controller mode. Connections there are its slaves.
    pub fn replication_address(&self) -> Option<SocketAddr> {
        self.as_seen_by_slaves().map(|config| config.listen_address())
    }

    pub(crate) fn is_slave(&self) -> bool {
        self.role() == Some(Role::Slave) && !self.is_controller_mode()
    }

    /// Whether it can be a master that has slaves.
    fn serves_slaves(&self) -> bool {
        self.is_controller_mode() || self.role().is_some_and(|role| role != Role::Slave)
    }

    pub(crate) fn replication_port(&self) -> Option<u16> {
        let port = if self.replication.port == 0 { self.port.checked_add(1) } else { Some(self.replication.port) };
        port.filter(|_| self.serves_slaves())
    }

    /// A master's settings, with the host and port that are meant for slaves.
    pub(crate) fn as_seen_by_slaves(&self) -> Option<Self> {
        let host = self.replication.advertised_host.as_ref().unwrap_or(&self.advertised_host);
        self.replication_port().map(|port| self.clone().with_port(port).with_advertised_host(host))
    }

    pub(super) fn check_replication(&self) -> Result<(), ConfigError> {
        let main_ports = [Some(self.port), self.port.checked_sub(2)];
        if self.is_slave() && self.replication.slave_id == 0 {
            return Err(ConfigError::invalid("brokerId", "0", "1 or more on a slave"));
        }
        let port = self.replication_port();
        if self.serves_slaves() && (port.is_none() || main_ports.contains(&port)) {
            return Err(ConfigError::invalid("haListenPort", &self.replication.port.to_string(), "a port of its own"));
        }
        Ok(())
    }
}

struct RoleName;

impl Syntax for RoleName {
    type Value = Role;

    fn parse(&self, text: &str) -> Result<Role, String> {
        let mut roles = [Role::AsyncMaster, Role::SyncMaster, Role::Slave].into_iter();
        roles.find(|it| self.show(it).eq_ignore_ascii_case(text)).ok_or("ASYNC_MASTER, SYNC_MASTER or SLAVE".into())
    }

    fn show(&self, role: &Role) -> String {
        match role {
            Role::AsyncMaster => "ASYNC_MASTER".to_owned(),
            Role::SyncMaster => "SYNC_MASTER".to_owned(),
            Role::Slave => "SLAVE".to_owned(),
        }
    }
}

struct Address;

impl Syntax for Address {
    type Value = String;

    fn parse(&self, text: &str) -> Result<String, String> {
        Addresses.parse(text).ok().filter(|all| all.len() == 1).and_then(|mut all| all.pop()).ok_or("host:port".into())
    }

    fn show(&self, address: &String) -> String {
        address.clone()
    }
}
