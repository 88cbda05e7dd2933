//! `ogive namesrv`: a name server without a broker.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ogive_tokio::NameServer;
use ogive_tokio::server::{BrokerConfig, NameServerConfig};

use crate::certificates::Certificates;
use crate::monitor::{Monitor, Subject};
use crate::server_tls::ServerTls;
use crate::sources::{self, Setting, Sources};
use crate::{broker_conf, open_files, output, reload, signals, systemd};

pub(crate) const DEFAULT_PORT: u16 = 9876;

/// The keys that a broker does not have.
pub(crate) const OWN_KEYS: [&str; 2] = ["kvConfigPath", "orderMessageEnable"];
/// The keys that say where a server listens, be it a name server or a broker.
const ADDRESS_KEYS: [&str; 2] = ["listenPort", "bindAddress"];
/// A name server has these limits too.
const LIMIT_KEYS: [&str; 6] = [
    "maxConnections",
    "maxFrameSize",
    "maxHeaderSize",
    "frameTimeoutMillis",
    "maxConnectionBufferSize",
    "maxTotalBufferSize",
];

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Args {
    /// The port, or 0 for a free one (listenPort) [default: 9876]
    #[arg(long)]
    port: Option<u16>,
    /// The address to listen on (bindAddress) [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// Serve /live, /ready, /health and Prometheus metrics at /metrics, over HTTP on this ip:port
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Where to keep keys and values, as Apache's kvConfig.json (kvConfigPath) [default: in memory]
    #[arg(long, value_name = "FILE")]
    kv_file: Option<PathBuf>,
    /// Give routes the fixed queue lists of ordered topics (orderMessageEnable)
    #[arg(long)]
    ordered_routes: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    tls: ServerTls,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut stop = signals::StopSignals::listen()?;
    let reload_signal = signals::ReloadSignal::listen()?;
    let (settings, certificates) = args.resolve(&args.sources.read()?)?;
    if args.sources.check {
        Monitor::check(args.metrics.as_deref()).await?;
        return output::line(sources::VALID);
    }
    let (address, limits) = (settings.shared.listen_address(), settings.shared.limits());
    let config = NameServerConfig::default().ordered_routes(settings.ordered_routes).limits(limits);
    open_files::raise_limit(limits.max_connections);

    let key_value_file = settings.key_value_file.clone();
    let monitor = Monitor::start(args.metrics.as_deref()).await?;
    let name_server = NameServer::start_with(address, config, certificates.sockets(), key_value_file).await?;
    tracing::info!(namesrv = %name_server.address(), "ready");
    systemd::notify_ready();

    let read = move || args.resolve(&args.sources.read_again()?);
    let apply = |new: Settings| {
        name_server.set_ordered_routes(new.ordered_routes);
        let mut keys = settings.shared.changes_needing_restart(&new.shared);
        keys.extend((settings.key_value_file != new.key_value_file).then_some("kvConfigPath"));
        Ok(keys)
    };
    tokio::select! {
        () = stop.next() => systemd::notify_stopping(),
        stopped = name_server.stopped() => stopped?,
        never = monitor.answer_for(Subject::NameServer(&name_server)) => match never {},
        never = reload::keep_current(reload_signal, certificates, read, apply) => match never {},
    }
    let stopped = name_server.stopped();
    name_server.shutdown().await;
    stopped.await?;
    tracing::info!("stopped");
    Ok(())
}

impl Args {
    /// Adds the flags to the settings that are `given` by their keys, and reads the certificates.
    fn resolve(&self, given: &[Setting]) -> Result<(Settings, Certificates)> {
        let mut settings = Settings::parse(given)?;
        let address = settings.shared.listen_address();
        settings.shared = settings
            .shared
            .with_bind_ip(self.bind.unwrap_or(address.ip()))
            .with_port(self.port.unwrap_or(address.port()));
        settings.key_value_file = self.kv_file.clone().or(settings.key_value_file);
        settings.ordered_routes |= self.ordered_routes;
        let certificates = Certificates::load(self.tls.merged_with(&settings.tls)?, false)?;
        Ok((settings, certificates))
    }
}

#[derive(Debug)]
struct Settings {
    /// The address and the limits, which a name server has under a broker's keys.
    shared: BrokerConfig,
    key_value_file: Option<PathBuf>,
    ordered_routes: bool,
    tls: Vec<(String, String)>,
}

impl Settings {
    /// Warns about each key that has no effect.
    fn parse(given: &[Setting]) -> Result<Self> {
        let (mut key_value_file, mut ordered_routes) = (None, false);
        // The keys that a broker has too. They are parsed as a `broker.conf` below.
        let mut shared = Vec::new();
        // In a broker's file, the address and port are the broker's, and the name server must not take them.
        let of_broker = given.iter().find(|setting| setting.is_from_file() && is_broker_only_key(&setting.key));
        for setting in given {
            let Setting { key, value, origin } = setting;
            let is = |name: &str| setting.is(name);
            // A name server opens no connections, so the TLS settings of a client do not apply.
            let is_client_tls = is("tls.enable") || key.to_ascii_lowercase().starts_with("tls.client.");
            if is("kvConfigPath") {
                key_value_file = broker_conf::parse_path(value).with_context(|| format!("{origin}: {key}"))?;
            } else if is("orderMessageEnable") {
                let enabled = broker_conf::parse_bool(key, value);
                ordered_routes = enabled.with_context(|| format!("{origin}: {key} = {value:?}"))?;
            } else if ADDRESS_KEYS.into_iter().any(is) {
                match of_broker.filter(|_| setting.is_from_file()) {
                    Some(Setting { key: broker_key, .. }) => {
                        tracing::warn!(
                            ?key,
                            "ignoring a setting in {origin}, which is a broker's: it has {broker_key}"
                        );
                    }
                    None => shared.push(setting.clone()),
                }
            } else if LIMIT_KEYS.into_iter().any(is) || (broker_conf::is_tls(key) && !is_client_tls) {
                shared.push(setting.clone());
            } else {
                setting.warn_that_ignored();
            }
        }
        let broker_conf::Settings { mut broker, tls } = broker_conf::parse_settings(&shared)?;
        if !shared.iter().any(|setting| setting.is("listenPort")) {
            broker = broker.with_port(DEFAULT_PORT);
        }
        Ok(Self { shared: broker, key_value_file, ordered_routes, tls })
    }
}

fn is_broker_only_key(key: &str) -> bool {
    let is = |name: &str| name.eq_ignore_ascii_case(key);
    // Apache's name server has the last one too, though it has no effect on this one.
    let mut common_keys = ADDRESS_KEYS.into_iter().chain(LIMIT_KEYS).chain(["serverChannelMaxIdleTimeSeconds"]);
    !common_keys.any(is) && BrokerConfig::default().to_pairs().into_iter().any(|(name, _)| is(name))
}
