//! The flags of `ogive serve`, and the server that they come to with the variables and the file.

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, ensure};
use ogive_tokio::server::{BrokerConfig, FlushMode, NameServerConfig};
use ogive_tokio::{Grpc, ServerConfig};

use crate::certificates::Certificates;
use crate::server_tls::ServerTls;
use crate::sources::{Setting, Sources};
use crate::{broker_conf, namesrv};

/// That of Apache's proxy.
const DEFAULT_GRPC_PORT: u16 = 8081;
/// The broker's state takes one input at a time, so more threads would only wait for it.
const MAX_DEFAULT_THREADS: usize = 8;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) sources: Sources,
    /// The data directory (storePathRootDir) [default: ./ogive-data; with --config, ~/store, as on Apache]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep up to 1 GiB of messages in memory, and nothing on disk
    #[arg(long, conflicts_with = "data")]
    memory: bool,
    /// Leave every write to the store's thread: a lone send takes longer, but a stalled disk holds up nothing else
    #[arg(long, conflicts_with = "memory")]
    no_blocking_appends: bool,
    /// How many threads serve the connections; the store has its own [default: half of the cores, at most 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// The broker's port, or 0 for a free one; it also listens on this port minus 2, for VIP channels [default: 10911]
    #[arg(long)]
    port: Option<u16>,
    /// The port for RocketMQ 5's gRPC clients, or 0 for a free one (grpcServerPort) [default: 8081 if that is
    /// free; with --port 0, any free one]
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    /// Do not serve gRPC
    #[arg(long, conflicts_with = "grpc_port")]
    no_grpc: bool,
    /// The name server's port, or 0 for a free one [default: 9876, but none in controller mode if namesrvAddr is set]
    #[arg(long, value_name = "PORT")]
    namesrv_port: Option<u16>,
    /// Run no name server, and register with these instead: host:port;host:port
    #[arg(short, long, value_name = "ADDRS", conflicts_with = "namesrv_port")]
    namesrv: Option<String>,
    /// The host that clients are told to connect to; any but loopback listens on every interface [default: 127.0.0.1]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Serve /live, /ready, /health and Prometheus metrics at /metrics, over HTTP on this ip:port
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics: Option<String>,
    /// Give routes the fixed queue lists of ordered topics, like Apache's orderMessageEnable
    #[arg(long, conflicts_with = "namesrv")]
    ordered_routes: bool,
    /// Turn access control on, with this plain_acl.yml or directory of such files; changes apply within a second
    #[arg(long, value_name = "PATH")]
    acl: Vec<PathBuf>,
    #[command(flatten)]
    tls: ServerTls,
}

/// What the flags, the variables and the file come to.
pub(super) struct Settings {
    pub(super) broker: BrokerConfig,
    /// `None` with `--memory`.
    pub(super) directory: Option<PathBuf>,
    rules: Vec<PathBuf>,
    is_tls_switched_off: bool,
}

impl Args {
    /// By default, half of the cores are left to the store's threads and the kernel.
    pub(crate) fn thread_count(&self) -> usize {
        let core_count = thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or((core_count / 2).clamp(1, MAX_DEFAULT_THREADS), usize::from)
    }

    /// Adds the flags to the settings that are `given` by their keys, and reads the certificates.
    pub(super) fn resolve(&self, given: &[Setting]) -> Result<(Settings, Certificates)> {
        let broker_conf::Settings { broker, tls } = broker_conf::parse_settings(given)?;
        let broker = self.broker(broker)?;
        let directory = self.directory(&broker, given)?;
        let tls = self.tls.merged_with(&tls)?;
        let is_tls_switched_off = tls.is_switched_off();
        let certificates = Certificates::load(tls, !broker.name_servers().is_empty())?;
        let rules = self.access_rules(&broker)?;
        Ok((Settings { broker, directory, rules, is_tls_switched_off }, certificates))
    }

    pub(super) fn server(&self, settings: &Settings, certificates: &Certificates) -> ServerConfig {
        let mut config = self.with_grpc(settings).socket_options(certificates.sockets());
        for path in &settings.rules {
            config = config.access_rules(path);
        }
        if let Some(directory) = &settings.directory {
            config = config.data_directory(directory).blocking_appends(!self.no_blocking_appends);
        }
        // A name server that ends with its broker could not route clients to the next master.
        let has_name_servers_of_set =
            settings.broker.is_controller_mode() && !settings.broker.name_servers().is_empty();
        if self.namesrv.is_some() || (has_name_servers_of_set && self.namesrv_port.is_none()) {
            return config.without_name_server();
        }
        let name_server = NameServerConfig::default().ordered_routes(self.ordered_routes);
        let port = self.namesrv_port.unwrap_or(namesrv::DEFAULT_PORT);
        config.name_server_port(port).name_server(name_server.limits(settings.broker.limits()))
    }

    /// The file's settings, overridden by the flags.
    fn broker(&self, mut broker: BrokerConfig) -> Result<BrokerConfig> {
        if let Some(port) = self.port {
            broker = broker.with_port(port);
        }
        if let Some(port) = self.grpc_port {
            broker = broker.with_grpc_port(port);
        }
        if let Some(host) = &self.advertise {
            broker = broker.with_advertised_host(host);
        }
        if let Some(addresses) = &self.namesrv {
            let (parsed, _) = BrokerConfig::from_pairs([("namesrvAddr", addresses)]).context("--namesrv")?;
            ensure!(!parsed.name_servers().is_empty(), "--namesrv needs at least one host:port");
            broker = broker.with_name_servers(parsed.name_servers().to_vec());
        }
        Ok(broker)
    }

    /// A server for the broker, with gRPC unless that is switched off. A port that nobody has asked for may be taken.
    fn with_grpc(&self, settings: &Settings) -> ServerConfig {
        let broker = settings.broker.clone();
        let grpc = if settings.is_tls_switched_off { Grpc::new().without_own_certificate() } else { Grpc::new() };
        match broker.grpc_port() {
            _ if self.no_grpc => ServerConfig::default().broker(broker),
            // Servers with `--port 0` are meant to run side by side, so they take a free port here too.
            None if broker.listen_address().port() != 0 => {
                ServerConfig::default().broker(broker.with_grpc_port(DEFAULT_GRPC_PORT)).grpc_if_free(grpc)
            }
            _ => ServerConfig::default().broker(broker).grpc(grpc),
        }
    }

    fn access_rules(&self, broker: &BrokerConfig) -> Result<Vec<PathBuf>> {
        if broker.access_control() && self.acl.is_empty() {
            return broker_conf::access_rules(self.sources.config.as_deref());
        }
        Ok(self.acl.clone())
    }

    /// The data directory, or `None` with `--memory`.
    fn directory(&self, broker: &BrokerConfig, given: &[Setting]) -> Result<Option<PathBuf>> {
        if self.memory {
            ensure!(
                broker.store().flush != FlushMode::Sync,
                "flushDiskType = SYNC_FLUSH needs a disk, but --memory has none"
            );
            return Ok(None);
        }
        let directory = match (self.data.clone(), &self.sources.config) {
            (Some(directory), _) => directory,
            (None, Some(_)) => {
                broker_conf::data_directory(broker).context("there is no home directory; give --data")?
            }
            (None, None) => broker.store().root_dir.as_deref().unwrap_or("ogive-data").into(),
        };
        let is_from_file = |key: &str| given.iter().any(|setting| setting.is(key) && setting.is_from_file());
        broker_conf::check_owns_paths(&directory, broker, is_from_file)?;
        Ok(Some(directory))
    }
}
