//! The metrics of a broker and of a name server, for Prometheus.
//!
//! A broker can have a million offsets. They are copied a slice at a time and encoded on another thread, so that it goes
//! on serving meanwhile.

mod replica;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ogive_core::broker::Broker;
use ogive_tokio::server::{GroupLag, LimitCloses, NameServerStats, ScanPosition, Stats, StoreStatus};
use ogive_tokio::{NameServer, Server};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;

/// How long the store has to show that it is alive.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the groups' figures may take after that. Prometheus waits 10 s for a page, unless told otherwise.
const GROUPS_TIMEOUT: Duration = Duration::from_secs(6);

/// The page of `ogive serve`. What a stalled store cannot tell is left out.
pub(crate) async fn of_server(server: &Server) -> String {
    let ask_store = async {
        let Ok(status) = store_status(server).await else { return (None, None) };
        let groups = timeout(GROUPS_TIMEOUT, server.group_lags()).await;
        if groups.is_err() {
            tracing::warn!("a scrape lacks the metrics of the groups, which took over {GROUPS_TIMEOUT:?}");
        }
        (Some(status), groups.ok().and_then(Result::ok))
    };
    let ((store, groups), queues) = tokio::join!(ask_store, Queues::read(server));
    let (stats, is_registered) = server.with_broker(|broker, _| (broker.stats(), broker.is_registered()));

    let mut registry = Registry::with_prefix("ogive");
    registry.register_collector(Box::new(Snapshot { stats, is_registered, store }));
    registry.register_collector(Box::new(queues));
    if let Some(groups) = groups {
        registry.register_collector(Box::new(Groups(groups)));
    }
    if let Some(status) = server.with_broker(|broker, _| broker.replica_status()) {
        registry.register_collector(Box::new(replica::Replica(status)));
    }
    if let Some(stats) = server.name_server_stats() {
        registry.register_collector(Box::new(NameServerSnapshot(stats)));
    }
    spawn_blocking(move || encode(&registry)).await.expect("encoding does not panic")
}

/// The page of `ogive namesrv`.
pub(crate) fn of_name_server(name_server: &NameServer) -> String {
    let mut registry = Registry::with_prefix("ogive");
    registry.register_collector(Box::new(NameServerSnapshot(name_server.stats())));
    encode(&registry)
}

pub(crate) async fn store_status(server: &Server) -> Result<StoreStatus> {
    let status = timeout(STORE_TIMEOUT, server.store_status()).await;
    Ok(status.map_err(|_| anyhow!("the store did not answer within {STORE_TIMEOUT:?}"))??)
}

fn encode(registry: &Registry) -> String {
    let mut page = String::new();
    text::encode(&mut page, registry).expect("a `String` takes any text");
    page
}

/// The metrics of the broker as a whole.
#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    is_registered: bool,
    store: Option<StoreStatus>,
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { stats, is_registered, store } = self;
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
            encode_counter(&mut encoder, name, help, value)?;
        }
        encode_limit_closes(&mut encoder, "limit_closes", &stats.limit_closes)?;

        let takes_sends = store.as_ref().is_some_and(|store| store.refusal.is_none());
        let gauges = [
            ("registered", "1 if a name server routes to this broker.", Some(u64::from(*is_registered))),
            ("store_healthy", "1 if the store answers and takes sends.", Some(u64::from(takes_sends))),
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
                encode_gauge(&mut encoder, name, help, value)?;
            }
        }

        let latencies = &stats.send_latencies;
        let seconds = |bound: Option<Duration>| bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64());
        let buckets: Vec<_> = latencies.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
        encoder
            .encode_descriptor("send_seconds", "From a send's arrival to its answer.", None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(latencies.sum().as_secs_f64(), latencies.count(), &buckets, None)
    }
}

/// The metrics of each queue.
#[derive(Debug, Default)]
struct Queues {
    ends: QueueGauges,
    lags: QueueGauges,
}

impl Queues {
    async fn read(server: &Server) -> Self {
        let Self { mut ends, mut lags } = Self::default();
        scan(server, |broker, from| {
            broker.scan_queues(from, |topic, id, bounds| ends.push(&[("topic", topic)], id, bounds.max))
        })
        .await;
        scan(server, |broker, from| {
            broker.scan_progress(from, |it| lags.push(&[("group", it.group), ("topic", it.topic)], it.queue_id, it.lag))
        })
        .await;
        Self { ends, lags }
    }
}

impl Collector for Queues {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.ends.encode(&mut encoder, "queue_end_offset", "The offset of a queue's next message.")?;
        self.lags.encode(&mut encoder, "consumer_lag", "Messages past a group's committed offset.")
    }
}

/// Reads one slice after the other, and lets the broker serve its clients in between.
async fn scan(server: &Server, mut read_slice: impl FnMut(&Broker, &ScanPosition) -> Option<ScanPosition>) {
    let mut position = ScanPosition::default();
    while let Some(next) = server.with_broker(|broker, _| read_slice(broker, &position)) {
        position = next;
        yield_now().await;
    }
}

/// One gauge for each queue.
#[derive(Debug, Default)]
struct QueueGauges(Vec<TopicGauges>);

/// The queues of one topic, which share all labels but their id.
#[derive(Debug)]
struct TopicGauges {
    labels: Vec<(&'static str, String)>,
    by_queue: Vec<(u32, u64)>,
}

impl QueueGauges {
    fn push(&mut self, labels: &[(&'static str, &str)], queue_id: u32, value: u64) {
        match self.0.last_mut() {
            Some(last) if last.labels.iter().zip(labels).all(|(old, new)| old.1 == new.1) => {
                last.by_queue.push((queue_id, value));
            }
            _ => self.0.push(TopicGauges {
                labels: labels.iter().map(|&(name, text)| (name, text.into())).collect(),
                by_queue: vec![(queue_id, value)],
            }),
        }
    }

    fn encode(&self, encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for TopicGauges { labels, by_queue } in &self.0 {
            let mut labels = labels.clone();
            for (queue_id, value) in by_queue {
                labels.push(("queue", queue_id.to_string()));
                family.encode_family(&labels)?.encode_gauge(value)?;
                labels.pop();
            }
        }
        Ok(())
    }
}

/// The metrics of each consumer group. A figure that the broker does not know is left out.
#[derive(Debug)]
struct Groups(Vec<GroupLag>);

impl Collector for Groups {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut encode = |name: &str, help: &str, figure: fn(&GroupLag) -> Option<u64>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            let mut known = self.0.iter().filter_map(|lag| Some(([("group", lag.group.as_str())], figure(lag)?)));
            known.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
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

/// The metrics of a name server, be it alone or in a broker's process.
#[derive(Debug)]
struct NameServerSnapshot(NameServerStats);

impl Collector for NameServerSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(stats) = self;
        encode_counter(&mut encoder, "namesrv_requests", "Requests received.", stats.requests)?;
        encode_limit_closes(&mut encoder, "namesrv_limit_closes", &stats.limit_closes)?;
        encode_gauge(&mut encoder, "namesrv_connections", "Open connections.", stats.connections as u64)?;
        encode_gauge(
            &mut encoder,
            "namesrv_brokers",
            "Masters and slaves in the routes.",
            stats.broker_processes as u64,
        )
    }
}

fn encode_limit_closes(encoder: &mut DescriptorEncoder<'_>, name: &str, closes: &LimitCloses) -> fmt::Result {
    let by_key = [
        ("maxConnections", closes.max_connections),
        ("maxFrameSize", closes.max_frame_bytes),
        ("maxHeaderSize", closes.max_header_bytes),
        ("frameTimeoutMillis", closes.frame_timeout),
        ("maxConnectionBufferSize", closes.max_buffered_bytes),
        ("maxTotalBufferSize", closes.max_total_buffered_bytes),
    ];
    let mut family = encoder.encode_descriptor(name, "Connections closed at a limit.", None, MetricType::Counter)?;
    by_key.into_iter().try_for_each(|(key, count)| {
        family.encode_family(&[("limit", key)])?.encode_counter::<NoLabelSet, _, u64>(&count, None)
    })
}

fn encode_counter(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, value: u64) -> fmt::Result {
    encoder.encode_descriptor(name, help, None, MetricType::Counter)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn encode_gauge(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, value: u64) -> fmt::Result {
    encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
}
