//! `ogive serve`: a broker, and by default a name server too.

mod args;

use std::convert::Infallible;
use std::env;
use std::future::pending;
use std::path::Path;

use anyhow::Result;
pub(crate) use args::Args;
use args::Settings;
use ogive_tokio::Server;
use ogive_tokio::server::BrokerConfig;

use crate::monitor::{Monitor, Subject};
use crate::signals::{ReloadSignal, StopSignals};
use crate::{open_files, output, reload, sources, systemd};

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut stop = StopSignals::listen()?;
    let reload_signal = ReloadSignal::listen()?;
    let (settings, certificates) = args.resolve(&args.sources.read()?)?;
    warn_of_namesrv_addr(&settings.broker);
    let config = args.server(&settings, &certificates);
    if args.sources.check {
        config.check().await?;
        Monitor::check(args.metrics.as_deref()).await?;
        return output::line(sources::VALID);
    }
    open_files::raise_limit(settings.broker.limits().max_connections);
    let monitor = Monitor::start(args.metrics.as_deref()).await?;
    let server = Server::start(config).await?;

    let read = move || args.resolve(&args.sources.read_again()?);
    let accompany = async |server: &Server| {
        let apply = |new: Settings| {
            server.reconfigure(&new.broker)?;
            server.reload_access_rules();
            Ok(settings.broker.changes_needing_restart(&new.broker))
        };
        tokio::select! {
            never = monitor.answer_for(Subject::Broker(server)) => never,
            never = announce_when_ready(server, settings.directory.as_deref()) => never,
            never = reload::keep_current(reload_signal, certificates, read, apply) => never,
        }
    };
    serve_until(async || stop.next().await, server, accompany).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Serves until `stop` resolves, or until the server fails, and runs `accompany` meanwhile. A second `stop` ends the wait
/// for clients.
async fn serve_until(
    mut stop: impl AsyncFnMut(),
    server: Server,
    accompany: impl AsyncFnOnce(&Server) -> Infallible,
) -> Result<()> {
    tokio::select! {
        () = stop() => tracing::info!("stopping"),
        stopped = server.stopped() => stopped?,
        never = accompany(&server) => match never {},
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

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use ogive_tokio::ServerConfig;

    use super::*;

    #[tokio::test]
    async fn serving_ends_with_an_error_when_the_broker_panics() {
        let server = Server::start(ServerConfig::default()).await.unwrap();
        catch_unwind(AssertUnwindSafe(|| server.with_broker(|_, _| panic!("a bug")))).unwrap_err();
        let error = serve_until(pending, server, async |_: &Server| pending().await).await.unwrap_err();
        assert_eq!(error.to_string(), r#"the broker panicked: "a bug""#);
    }
}
