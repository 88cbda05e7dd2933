//! A name server and a broker inside this process.

#[cfg(feature = "acl")]
mod access;
pub(crate) mod broker;
mod broker_log;
mod config;
#[cfg(feature = "store")]
mod disk;
mod error;
mod exit;
mod exposure;
mod key_values;
mod name_server;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
#[cfg(feature = "acl")]
use std::sync::{Arc, atomic::AtomicBool, atomic::Ordering};

pub(crate) use config::MEMORY_BYTES;
pub use config::ServerConfig;
pub use error::{ServerError, ServerErrorKind};
use futures_lite::future::or;
pub use name_server::NameServer;
use ogive_core::Now;
pub use ogive_core::broker::{
    BrokerConfig, ConfigError, ConfigErrorKind, ConfigWarning, ControllerConfig, FlushMode, GroupLag, Latencies,
    Progress, ReplicaStatus, ReplicationConfig, Role, ScanPosition, SlaveLag, Stats, StoreConfig,
};
pub use ogive_core::namesrv::{NameServerConfig, NameServerStats};
pub use ogive_core::remoting::{LimitCloses, Limits};
pub use ogive_core::storage::Status as StoreStatus;

use crate::Runtime;
use crate::engine::Engine;
use broker::{HostedBroker, RunningBroker};
use name_server::HostedNameServer;

/// A broker, and unless told otherwise a name server, that stock RocketMQ clients can use.
///
/// Dropping it stops it as a crash would: no acknowledged message is lost, but the latest consumer offsets may be.
/// [`shutdown`](Self::shutdown) saves everything. If a part of it fails, all of it stops: see
/// [`stopped`](Self::stopped).
pub struct Server<R> {
    broker: RunningBroker,
    name_server: Option<NameServer<R>>,
    name_servers: String,
    #[cfg(feature = "acl")]
    must_reload_rules: Option<Arc<AtomicBool>>,
}

impl<R: Runtime> Server<R> {
    /// Starts it, and waits until its topics have routes. With only other name servers, it waits until each has
    /// answered or failed once. In controller mode it waits for neither, since the broker has no routes until it has a
    /// role; [`registered`](Self::registered) waits for that. Dropping the future stops what it has started.
    pub async fn start(mut config: ServerConfig) -> Result<Self, ServerError> {
        #[cfg(feature = "acl")]
        let rule_files = access::RuleFiles::load(&mut config).await?;
        let mut settings = config.broker.clone();
        settings.validate().map_err(ServerError::config)?;
        // This comes first because it takes the directory's lock, which a second server must not get past.
        let storage = config.open_storage(&settings).await?;

        // The name servers that must know the broker before this returns.
        let mut awaited = settings.name_servers().to_vec();
        let mut name_server = None;
        if let Some(port) = config.name_server_port {
            let address = SocketAddr::new(settings.listen_address().ip(), port);
            let file = config.storage.directory().map(|directory| directory.join("namesrv/kvConfig.json"));
            let started = NameServer::start_with(address, config.name_server, config.sockets.clone(), file).await?;
            let own = local_address(started.address()).to_string();
            config.sockets = config.sockets.with_own_server(&own);
            let others = awaited.into_iter().filter(|other| *other != own);
            settings = settings.with_name_servers([own.clone()].into_iter().chain(others).collect());
            awaited = vec![own];
            name_server = Some(started);
        }

        let name_servers = awaited.join(";");
        let broker = match RunningBroker::start::<R>(settings, storage, config.sockets, config.additions).await {
            Ok(broker) => broker,
            Err(error) => {
                // The caller may try again at once, and then needs the name server's port and file.
                if let Some(name_server) = name_server {
                    name_server.shutdown().await;
                }
                return Err(error);
            }
        };
        if let Some(name_server) = &name_server {
            R::spawn(stop_together(broker.engine.clone(), name_server.engine().clone()));
        }
        if !broker.settings().is_controller_mode() {
            broker.registered(&awaited).await;
        }
        #[cfg(feature = "acl")]
        let must_reload_rules = rule_files.as_ref().map(|files| files.must_reload.clone());
        #[cfg(feature = "acl")]
        if let Some(files) = rule_files {
            broker.engine.spawn_until_stopped::<R>(files.watch::<R>(broker.engine.clone()));
        }
        let server = Self {
            broker,
            name_server,
            name_servers,
            #[cfg(feature = "acl")]
            must_reload_rules,
        };
        if server.broker.engine.inspect(|hosted| hosted.closed) {
            server.stopped().await?;
        }
        Ok(server)
    }

    /// What to give clients as their name servers: its own, or else those that it registers with.
    pub fn name_servers(&self) -> &str {
        &self.name_servers
    }

    /// The `host:port` that routes give for the broker.
    pub fn broker_address(&self) -> String {
        self.broker.settings().advertised_address()
    }

    /// The `host:port` to give gRPC clients, if it serves them.
    pub fn grpc_address(&self) -> Option<String> {
        self.broker.settings().grpc_address()
    }

    /// The address that the broker listens on.
    pub fn listen_address(&self) -> SocketAddr {
        self.broker.settings().listen_address()
    }

    /// Waits until clients can find the broker, which is when every name server has been tried and one has taken its
    /// registration. It fails if the server stops first. Dropping the future changes nothing.
    pub async fn registered(&self) -> Result<(), ServerError> {
        if self.broker.routed().await { Ok(()) } else { self.stopped().await.and(Err(ServerError::broker_stopped())) }
    }

    /// The figures of its own name server, if it has one.
    pub fn name_server_stats(&self) -> Option<NameServerStats> {
        self.name_server.as_ref().map(NameServer::stats)
    }

    /// Gives `action` the broker's state machine, to read its figures or to answer a request that a processor has
    /// kept. The broker does nothing else meanwhile, so `action` must not block. If it panics, the server stops.
    pub fn with_broker<T>(&self, action: impl FnOnce(&mut ogive_core::broker::Broker, Now) -> T) -> T {
        self.broker.engine.update(|hosted, now, _| action(&mut hosted.broker, now))
    }

    /// Takes from `config` every setting that needs no restart; [`BrokerConfig::changes_needing_restart`] names the
    /// others. A value that a request has set stays, unless `config` changes that very setting.
    pub fn reconfigure(&self, config: &BrokerConfig) -> Result<(), ServerError> {
        self.with_broker(|broker, now| broker.reconfigure(now, config)).map_err(ServerError::config)
    }

    /// Has the files of [`ServerConfig::access_rules`] applied within a second and the result logged, as if they had
    /// changed.
    #[cfg(feature = "acl")]
    pub fn reload_access_rules(&self) {
        if let Some(must_reload) = &self.must_reload_rules {
            must_reload.store(true, Ordering::Relaxed);
        }
    }

    /// How full the store is, and whether it takes sends. The answer queues behind the store's other work, so it also
    /// shows that the store is alive. Dropping the future changes nothing.
    pub async fn store_status(&self) -> Result<StoreStatus, ServerError> {
        self.broker.store_status().await
    }

    /// What waits for each consumer group on this broker, by the groups' names. Dropping the future changes nothing.
    pub async fn group_lags(&self) -> Result<Vec<GroupLag>, ServerError> {
        self.broker.group_lags().await
    }

    /// Waits until the server has stopped and has freed its ports and its data directory, and tells why.
    ///
    /// A server stops by itself if the broker, a hook, a processor, a thread of the store or the name server panics.
    /// It then closes every connection, on which name servers drop its routes, and the error has the kind
    /// [`Failed`](ServerErrorKind::Failed) and the panic's message. No acknowledged message is lost.
    ///
    /// The future does not borrow the server, and dropping it changes nothing.
    pub fn stopped(&self) -> impl Future<Output = Result<(), ServerError>> + Send + use<R> {
        let broker = self.broker.exit.clone().wait();
        let name_server = self.name_server.as_ref().map(NameServer::stopped);
        async move {
            let broker = broker.await;
            match name_server {
                Some(name_server) => broker.and(name_server.await),
                None => broker,
            }
        }
    }

    /// Leaves the name servers, finishes the requests in hand, saves everything and frees the ports and the data
    /// directory. Clients that are slow to read their answers can delay that by up to 40 s. A server that has failed
    /// gives the error of [`stopped`](Self::stopped). Dropping the future is like dropping the server.
    pub async fn shutdown(self) -> Result<(), ServerError> {
        self.shutdown_with_deadline(std::future::pending()).await
    }

    /// Like [`shutdown`](Self::shutdown), but waits for clients only until `deadline` resolves. Answers that they have
    /// not read by then are lost. Everything is saved all the same.
    pub async fn shutdown_with_deadline(self, deadline: impl Future<Output = ()>) -> Result<(), ServerError> {
        self.broker.engine.begin_closing();
        let give_up_on_clients = async {
            deadline.await;
            self.broker.engine.stop_waiting_for_clients();
            std::future::pending().await
        };
        or(self.stopped(), give_up_on_clients).await
    }
}

impl<R> fmt::Debug for Server<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name_servers", &self.name_servers).finish_non_exhaustive()
    }
}

/// Once either part has stopped, stops the other. A broker that has not panicked saves everything first.
async fn stop_together(broker: Engine<HostedBroker>, name_server: Engine<HostedNameServer>) {
    or(broker.stopped(), name_server.stopped()).await;
    broker.begin_closing();
    broker.stopped().await;
    name_server.stop();
}

/// The address at which this host can connect to its own listener.
fn local_address(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}
