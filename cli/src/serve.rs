//! `ogive serve`: a broker, and by default a name server too.

use std::convert::Infallible;
use std::env;
use std::future::pending;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ogive_tokio::server::{BrokerConfig, FlushMode, NameServerConfig};
use ogive_tokio::{Grpc, Server, ServerConfig};

use crate::monitor::{Monitor, Subject};
use crate::server_tls::ServerTls;
use crate::sources::{Setting, Sources};
use crate::{broker_conf, namesrv, open_files, signals, systemd};

/// That of Apache's proxy.
const DEFAULT_GRPC_PORT: u16 = 8081;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The data directory (storePathRootDir) [default: ./ogive-data; with --config, ~/store, as on Apache]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep up to 1 GiB of messages in memory, and nothing on disk
    #[arg(long, conflicts_with = "data")]
    memory: bool,
    /// Leave every write to the store's thread: a lone send takes longer, but a stalled disk holds up nothing else
    #[arg(long, conflicts_with = "memory")]
    no_blocking_appends: bool,
    /// The broker's port, or 0 for a free one; it also listens on this port minus 2, for VIP channels [default: 10911]
    #[arg(long)]
    port: Option<u16>,
    /// The port for RocketMQ 5's gRPC clients, or 0 for a free one (grpcServerPort) [default: 8081, if that is free]
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    /// Do not serve gRPC
    #[arg(long, conflicts_with = "grpc_port")]
    no_grpc: bool,
    /// The name server's port, or 0 for a free one
    #[arg(long, value_name = "PORT", default_value_t = namesrv::DEFAULT_PORT)]
    namesrv_port: u16,
    /// Run no name server, and register with these instead: host:port;host:port
    #[arg(short, long, value_name = "ADDRS", conflicts_with = "namesrv_port")]
    namesrv: Option<String>,
    /// The host that clients are told to connect to; any but loopback listens on every interface [default: 127.0.0.1]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Serve /live, /ready, /health and Prometheus metrics at /metrics, over HTTP on this ip:port
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Give routes the fixed queue lists of ordered topics, like Apache's orderMessageEnable
    #[arg(long, conflicts_with = "namesrv")]
    ordered_routes: bool,
    /// Turn access control on, with this plain_acl.yml or directory of such files; changes apply within a second
    #[arg(long, value_name = "PATH")]
    acl: Vec<PathBuf>,
    #[command(flatten)]
    tls: ServerTls,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut stop = signals::StopSignals::listen()?;
    let given = args.sources.read()?;
    let file = broker_conf::parse_settings(&given)?;
    let broker = args.broker(file.broker)?;
    warn_of_namesrv_addr(&broker);
    let directory = args.directory(&broker, &given)?;
    let sockets = args.tls.sockets(&file.tls, !broker.name_servers().is_empty())?;
    let limits = broker.limits();
    let rules = args.access_rules(&broker)?;
    open_files::raise_limit(limits.max_connections);
    let mut config = args.with_grpc(broker, &file.tls)?.socket_options(sockets);
    for path in rules {
        config = config.access_rules(path);
    }
    if let Some(directory) = &directory {
        config = config.data_directory(directory).blocking_appends(!args.no_blocking_appends);
    }
    let config = match args.namesrv {
        Some(_) => config.without_name_server(),
        None => config
            .name_server_port(args.namesrv_port)
            .name_server(NameServerConfig::default().ordered_routes(args.ordered_routes).limits(limits)),
    };

    let monitor = Monitor::start(args.metrics.as_deref()).await?;
    let server = Server::start(config).await?;
    serve_until(async || stop.next().await, server, monitor, directory.as_deref()).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Serves until `stop` resolves, or until the server fails. A second `stop` ends the wait for clients.
async fn serve_until(mut stop: impl AsyncFnMut(), server: Server, monitor: Monitor, data: Option<&Path>) -> Result<()> {
    tokio::select! {
        () = stop() => tracing::info!("stopping"),
        stopped = server.stopped() => stopped?,
        never = monitor.answer_for(Subject::Broker(&server)) => match never {},
        never = announce_when_ready(&server, data) => match never {},
    }
    systemd::notify_stopping();
    Ok(server.shutdown_with_deadline(stop()).await?)
}

/// Tells the log and systemd once clients can find the broker.
async fn announce_when_ready(server: &Server, data: Option<&Path>) -> Infallible {
    systemd::notify_waiting_for_name_server();
    if server.registered().await.is_ok() {
        tracing::info!(
            namesrv = %server.name_servers(),
            listening = %server.listen_address(),
            advertised = %server.broker_address(),
            data = ?data.unwrap_or(Path::new("in memory")),
            grpc = server.grpc_address().map(tracing::field::display),
            "ready",
        );
        systemd::notify_ready();
    }
    pending().await
}

/// Apache's broker registers at `NAMESRV_ADDR`. This one must not, because a shell that has it set for the clients
/// would make a server that is started for a trial join that cluster.
fn warn_of_namesrv_addr(broker: &BrokerConfig) {
    let addresses = env::var("NAMESRV_ADDR").unwrap_or_default();
    let is_used = |address: &str| address.is_empty() || broker.name_servers().iter().any(|used| used == address);
    if !addresses.split(';').map(str::trim).all(is_used) {
        tracing::warn!(?addresses, "passing over NAMESRV_ADDR; to register there, give --namesrv or OGIVE_NAMESRV");
    }
}

impl Args {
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

    /// A server for `broker`, with gRPC unless that is switched off. A port that nobody has asked for may be taken.
    fn with_grpc(&self, broker: BrokerConfig, tls_keys: &[(String, String)]) -> Result<ServerConfig> {
        let grpc =
            if self.tls.is_switched_off(tls_keys)? { Grpc::new().without_own_certificate() } else { Grpc::new() };
        Ok(match broker.grpc_port() {
            _ if self.no_grpc => ServerConfig::default().broker(broker),
            Some(_) => ServerConfig::default().broker(broker).grpc(grpc),
            None => ServerConfig::default().broker(broker.with_grpc_port(DEFAULT_GRPC_PORT)).grpc_if_free(grpc),
        })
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
        if given.iter().any(|setting| setting.is("storePathCommitLog") && setting.is_from_file()) {
            broker_conf::check_owns_log(&directory, broker)?;
        }
        Ok(Some(directory))
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[tokio::test]
    async fn serving_ends_with_an_error_when_the_broker_panics() {
        let server = Server::start(ServerConfig::default()).await.unwrap();
        catch_unwind(AssertUnwindSafe(|| server.with_broker(|_, _| panic!("a bug")))).unwrap_err();
        let monitor = Monitor::start(None).await.unwrap();
        let error = serve_until(pending, server, monitor, None).await.unwrap_err();
        assert_eq!(error.to_string(), r#"the broker panicked: "a bug""#);
    }
}
