//! `ogive serve --metrics`: Prometheus metrics at `/metrics`, and a health check at `/health`.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use ogive_tokio::Server;
use ogive_tokio::server::{GroupLag, Stats, StoreStatus};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// How long the store has to show that it is alive.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection serves one request, within this time.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The server reserves file descriptors for this many, so metrics stay reachable when clients have used up the rest.
const MAX_CONNECTIONS: usize = 16;
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves until the future is dropped.
pub(crate) async fn serve(listener: TcpListener, server: &Server) -> Infallible {
    let worker = || async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => serve_connection(stream, server).await,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection for metrics");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    };
    futures_util::future::select_all((0..MAX_CONNECTIONS).map(|_| Box::pin(worker()))).await.0
}

async fn serve_connection(stream: TcpStream, server: &Server) {
    let service = service_fn(|request| async move { respond(request.uri().path(), server).await });
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(REQUEST_TIMEOUT, connection).await {
        tracing::debug!(%error, "a request for metrics failed");
    }
}

async fn respond(path: &str, server: &Server) -> hyper::http::Result<Response<String>> {
    let plain = |status, text: String| {
        Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain").body(text + "\n")
    };
    let store = || async {
        let status = timeout(STORE_TIMEOUT, server.store_status()).await;
        status
            .map_err(|_| format!("the store did not answer within {STORE_TIMEOUT:?}"))?
            .map_err(|error| error.to_string())
    };
    match path {
        "/metrics" => {
            let mut registry = Registry::with_prefix("ogive");
            let (store, groups) = tokio::join!(store(), timeout(STORE_TIMEOUT, server.group_lags()));
            registry.register_collector(Box::new(Snapshot::read(server, store.ok())));
            if let Ok(Ok(groups)) = groups {
                registry.register_collector(Box::new(Groups(groups)));
            }
            let mut body = String::new();
            text::encode(&mut body, &registry).expect("a `String` takes any text");
            Response::builder().header(header::CONTENT_TYPE, OPEN_METRICS).body(body)
        }
        "/health" => match store().await.map(|status| status.refusal) {
            Ok(None) => plain(StatusCode::OK, "ok".into()),
            Ok(Some(refusal)) => plain(StatusCode::SERVICE_UNAVAILABLE, refusal.to_string()),
            Err(reason) => plain(StatusCode::SERVICE_UNAVAILABLE, reason),
        },
        _ => plain(StatusCode::NOT_FOUND, "there is only /metrics and /health".into()),
    }
}

/// The broker's metrics at one moment. They are copied, so that the broker need not wait while they are encoded.
#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    store: Option<StoreStatus>,
    /// By topic and queue: how many messages were ever stored.
    queue_ends: Vec<(Labels<2>, u64)>,
    /// By group, topic and queue.
    lags: Vec<(Labels<3>, u64)>,
}

type Labels<const N: usize> = [(&'static str, String); N];

impl Snapshot {
    fn read(server: &Server, store: Option<StoreStatus>) -> Self {
        server.with_broker(|broker, _| {
            let queue = |topic: &str, id: u32| [("topic", String::from(topic)), ("queue", id.to_string())];
            let queue_ends = broker.queues().map(|(topic, id, bounds)| (queue(topic, id), bounds.max)).collect();
            let lags = broker.progress().map(|progress| {
                let [topic, id] = queue(progress.topic, progress.queue_id);
                ([("group", progress.group.into()), topic, id], progress.lag)
            });
            Self { stats: broker.stats(), store, queue_ends, lags: lags.collect() }
        })
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { stats, store, .. } = self;
        let counters = [
            ("requests", "Requests received.", stats.requests),
            ("refusals", "Requests turned down.", stats.refusals),
            ("busy_refusals", "Requests turned down as busy.", stats.busy_refusals),
            ("messages_in", "Messages stored for producers.", stats.messages_in),
            ("messages_in_bytes", "The size of their records.", stats.bytes_in),
            ("messages_out", "Messages handed to consumers.", stats.messages_out),
            ("messages_out_bytes", "The size of their records.", stats.bytes_out),
            ("retries", "Messages that consumers sent back.", stats.retries),
            ("redeliveries", "Popped messages that were handed out again.", stats.redeliveries),
            ("dead_letters", "Messages put in a dead-letter topic.", stats.dead_letters),
            ("commits", "Transactions committed.", stats.commits),
            ("rollbacks", "Transactions rolled back.", stats.rollbacks),
            ("check_backs", "Questions to producers about open transactions.", stats.check_backs),
            ("storage_failures", "Requests and syncs that the store failed.", stats.storage_failures),
            (
                "dropped_with_topic",
                "Waiting messages dropped because their topic was deleted.",
                stats.dropped_with_topic,
            ),
            ("cancelled_timers", "Timer messages dropped because they were cancelled.", stats.cancelled_timers),
            ("bad_records", "Damaged records that readers passed over.", stats.bad_records),
            ("clock_jumps", "Jumps of the system clock by over two seconds.", stats.clock_jumps),
            ("lost_log_lines", "Log lines that standard error did not take.", crate::log::lost_lines()),
        ];
        for (name, help, value) in counters {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }

        let gauges = [
            ("connections", "Open connections.", Some(stats.connections as u64)),
            ("pending_appends", "Appends that wait for the store.", Some(stats.pending_appends as u64)),
            (
                "client_bytes",
                "Memory held for clients, which maxTotalBufferSize limits.",
                Some(stats.client_bytes as u64),
            ),
            ("parked_pulls", "Pulls that wait for a message.", Some(stats.parked_pulls as u64)),
            ("held_pops", "POPs that wait for a message.", Some(stats.held_pops as u64)),
            ("in_flight_messages", "Popped messages that are not acknowledged.", Some(stats.in_flight_messages as u64)),
            ("open_transactions", "Transactions with no decision yet.", Some(stats.open_transactions as u64)),
            ("timer_cancellations", "Cancellations of timers that are kept.", Some(stats.timer_cancellations as u64)),
            ("log_bytes", "The size of the commit log.", store.as_ref().map(|store| store.log_end - store.log_start)),
            ("disk_used_bytes", "Bytes in use on the store's partition.", store.as_ref().map(|store| store.used_bytes)),
            ("disk_capacity_bytes", "The size of that partition.", store.as_ref().map(|store| store.capacity_bytes)),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
            }
        }

        let latencies = &stats.send_latencies;
        let seconds = |bound: Option<Duration>| bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64());
        let buckets: Vec<_> = latencies.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
        encoder
            .encode_descriptor("send_seconds", "From a send's arrival to its answer.", None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(latencies.sum().as_secs_f64(), latencies.count(), &buckets, None)?;

        encode_family(&mut encoder, "queue_end_offset", "The offset of a queue's next message.", &self.queue_ends)?;
        encode_family(&mut encoder, "consumer_lag", "Messages past a group's committed offset.", &self.lags)
    }
}

/// The metrics of each consumer group. A figure that the broker does not know is left out.
#[derive(Debug)]
struct Groups(Vec<GroupLag>);

impl Collector for Groups {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut encode = |name, help, figure: fn(&GroupLag) -> Option<u64>| {
            let gauge = |lag: &GroupLag| Some(([("group", lag.group.clone())], figure(lag)?));
            encode_family(&mut encoder, name, help, &Vec::from_iter(self.0.iter().filter_map(gauge)))
        };
        encode("group_members", "Consumers that are connected.", |it| Some(it.member_count as u64))?;
        encode("group_lag", "Messages that the group has yet to finish, in all topics.", |it| Some(it.lag))?;
        encode("group_oldest_waiting_seconds", "The age of the oldest of them.", |it| match it.lag {
            0 => Some(0),
            _ => it.oldest_waiting.map(|age| age.as_secs()),
        })?;
        encode("group_in_flight", "Popped messages that are not acknowledged.", |it| Some(it.in_flight))?;
        encode("group_waiting_retries", "Failed messages that wait out their delay.", |it| it.waiting_retries)?;
        encode("group_dead_letters", "Dead letters that are neither redriven nor purged.", |it| Some(it.dead_letters))
    }
}

fn encode_family<const N: usize>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    gauges: &[(Labels<N>, u64)],
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    gauges.iter().try_for_each(|(labels, value)| family.encode_family(labels)?.encode_gauge(value))
}
