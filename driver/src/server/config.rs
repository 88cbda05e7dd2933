//! What a [`Server`](super::Server) is made of.

use std::fmt;
use std::path::Path;

use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::namesrv::NameServerConfig;

use super::ServerError;
use super::broker::{Additions, Storage};
use crate::SocketOptions;

/// The default size of the in-memory store. Memory is taken as messages come.
pub(crate) const MEMORY_BYTES: u64 = 1 << 30;

/// A [`Server`](super::Server)'s settings. By default it has its own name server, listens on free loopback ports and
/// keeps up to 1 GiB of messages in memory.
#[must_use]
pub struct ServerConfig {
    pub(super) broker: BrokerConfig,
    pub(super) storage: StorageConfig,
    #[cfg(feature = "store")]
    blocking_appends: bool,
    pub(super) name_server: NameServerConfig,
    pub(super) name_server_port: Option<u16>,
    pub(super) sockets: SocketOptions,
    pub(super) additions: Additions,
    #[cfg(feature = "acl")]
    pub(super) rule_files: Vec<std::path::PathBuf>,
}

impl ServerConfig {
    /// Sets the broker's settings, its port included: that is 10911 by default there, and 0 picks a free one.
    pub fn broker(self, broker: BrokerConfig) -> Self {
        Self { broker, ..self }
    }

    /// Keeps everything in `directory`, in Apache's format.
    #[cfg(feature = "store")]
    pub fn data_directory(self, directory: impl Into<std::path::PathBuf>) -> Self {
        Self { storage: StorageConfig::Directory(directory.into()), ..self }
    }

    /// Lets the server's own task write up to 16 KiB of messages while the store is idle, or read as much that was just
    /// written, in place of the store's thread. A lone send is then acknowledged and delivered sooner, but a stalled disk
    /// holds up a thread of the runtime. Turn it on if the server has its runtime to itself.
    #[cfg(feature = "store")]
    pub fn blocking_appends(self, blocking_appends: bool) -> Self {
        Self { blocking_appends, ..self }
    }

    /// Keeps messages in memory, and refuses sends while they take `capacity_bytes`.
    pub fn memory(self, capacity_bytes: u64) -> Self {
        Self { storage: StorageConfig::Memory { capacity_bytes }, ..self }
    }

    /// Sets the name server's port; 0 picks a free one. It listens on the broker's IP address.
    pub fn name_server_port(self, port: u16) -> Self {
        Self { name_server_port: Some(port), ..self }
    }

    /// Sets the name server's other settings.
    pub fn name_server(self, name_server: NameServerConfig) -> Self {
        Self { name_server, ..self }
    }

    /// Runs the broker alone. It registers with the name servers in its own settings.
    pub fn without_name_server(self) -> Self {
        Self { name_server_port: None, ..self }
    }

    /// Sets buffer sizes and TLS, for the broker and the name server.
    pub fn socket_options(self, sockets: SocketOptions) -> Self {
        Self { sockets, ..self }
    }

    /// Turns the broker's access control on, with the rules at `path`: a file in the form of Apache's
    /// `plain_acl.yml`, or a directory of such files. Each call adds to the earlier ones.
    ///
    /// A change takes effect within a second. One that breaks a file is logged, and the old rules stay.
    #[cfg(feature = "acl")]
    pub fn access_rules(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.rule_files.push(path.into());
        self
    }

    /// Also serves gRPC, with the adapter's `Grpc` as `service`. The port is that of
    /// [`BrokerConfig::with_grpc_port`], or else a free one.
    #[cfg(feature = "grpc")]
    pub fn grpc(mut self, service: impl crate::grpc::Service) -> Self {
        self.additions.grpc = Some(crate::grpc::Setup { service: std::sync::Arc::new(service), is_optional: false });
        self
    }

    /// Like [`grpc`](Self::grpc), but if the port is taken, the server warns and starts without gRPC.
    #[cfg(feature = "grpc")]
    pub fn grpc_if_free(mut self, service: impl crate::grpc::Service) -> Self {
        self.additions.grpc = Some(crate::grpc::Setup { service: std::sync::Arc::new(service), is_optional: true });
        self
    }

    /// Calls `setup` on the broker's state machine before its first connection, to add hooks and processors.
    pub fn setup(mut self, setup: impl FnOnce(&mut Broker) + Send + Sync + 'static) -> Self {
        self.additions.setups.push(Box::new(setup));
        self
    }

    /// Checks the settings and the access rules as a start does. It opens no port and no data directory, so it works
    /// beside a server that has them.
    #[cfg_attr(not(feature = "acl"), expect(unused_mut))]
    pub async fn check(mut self) -> Result<(), ServerError> {
        #[cfg(feature = "acl")]
        super::access::RuleFiles::load(&mut self).await?;
        self.broker.validate().map_err(ServerError::config)?;
        if self.storage.directory().is_none() {
            self.broker.for_memory_store().map_err(ServerError::config)?;
        }
        Ok(())
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            broker: BrokerConfig::default().with_port(0),
            storage: StorageConfig::Memory { capacity_bytes: MEMORY_BYTES },
            #[cfg(feature = "store")]
            blocking_appends: false,
            name_server: NameServerConfig::default(),
            name_server_port: Some(0),
            sockets: SocketOptions::default(),
            additions: Additions::default(),
            #[cfg(feature = "acl")]
            rule_files: Vec::new(),
        }
    }
}

impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig")
            .field("broker", &self.broker)
            .field("storage", &self.storage)
            .finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(super) enum StorageConfig {
    Memory {
        capacity_bytes: u64,
    },
    #[cfg(feature = "store")]
    Directory(std::path::PathBuf),
}

impl ServerConfig {
    pub(super) async fn open_storage(&self, settings: &BrokerConfig) -> Result<Storage, ServerError> {
        match &self.storage {
            StorageConfig::Memory { capacity_bytes } => Ok(Storage::Memory(settings.memory_store(*capacity_bytes))),
            #[cfg(feature = "store")]
            StorageConfig::Directory(directory) => {
                super::disk::Disk::open(directory, settings, self.blocking_appends).await.map(Storage::Disk)
            }
        }
    }
}

impl StorageConfig {
    pub(super) fn directory(&self) -> Option<&Path> {
        match self {
            Self::Memory { .. } => None,
            #[cfg(feature = "store")]
            Self::Directory(directory) => Some(directory),
        }
    }
}
