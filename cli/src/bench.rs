//! `ogive bench`: load through the public producer, with default settings unless a flag changes one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use clap::value_parser;
use hdrhistogram::Histogram;
use ogive_tokio::producer::{PendingSend, SendStatus};
use ogive_tokio::{Message, Producer, ProducerConfig};
use serde::Serialize;

use crate::client::ClientArgs;
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// The topic, which fills with the messages
    #[arg(short, long)]
    topic: String,
    /// How many sends wait for their acknowledgement at a time
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=1_000_000))]
    in_flight: u32,
    /// The size of each body
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=4 << 20))]
    size: u32,
    /// How long to measure
    #[arg(long, value_name = "S", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// How long to send before measuring
    #[arg(long, value_name = "S", default_value_t = 0)]
    warm_seconds: u32,
    /// Gather sends into batches of up to 128 KiB, which wait up to 1 ms
    #[arg(long)]
    batch: bool,
    /// Send every message with one order key
    #[arg(long)]
    ordered: bool,
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct Report {
    sent: u64,
    failed: u64,
    seconds: f64,
    per_second: u64,
    p50_us: u64,
    p99_us: u64,
    max_us: u64,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut config = ProducerConfig::new("ogive-bench");
    if args.batch {
        config = config.auto_batch(128 << 10, Duration::from_millis(1));
    }
    let mut producer = args.client.producer(config).await?;
    if args.ordered {
        producer = producer.ordered_by("ogive-bench");
    }
    let mut body = vec![0; args.size as usize];
    fastrand::fill(&mut body);
    let load = Load { producer, topic: args.topic.into(), body: body.into(), in_flight: args.in_flight as usize };

    // Finding the route and connecting are not part of the load, and a wrong address fails here.
    load.producer.send(load.message()).await?;
    load.run(Duration::from_secs(args.warm_seconds.into())).await?;
    let (report, first_failure) = load.run(Duration::from_secs(args.seconds.into())).await?;
    load.producer.close().await;

    let Report { sent, failed, seconds, per_second, p50_us, p99_us, max_us } = report;
    if args.json {
        output::json_line(&report)?;
    } else {
        output::line(format_args!(
            "sent={sent} failed={failed} seconds={seconds:.2} per_second={per_second} p50_us={p50_us} p99_us={p99_us} \
             max_us={max_us}"
        ))?;
    }
    match first_failure {
        Some(failure) => bail!("{failed} sends failed; the first: {failure}"),
        None => Ok(()),
    }
}

struct Load {
    producer: Producer,
    topic: Arc<str>,
    body: Bytes,
    in_flight: usize,
}

impl Load {
    fn message(&self) -> Message {
        Message::new(self.topic.clone(), self.body.clone()).with_tag("tag")
    }

    /// Keeps `in_flight` sends under way for `duration`, then waits for the last of them. Returns the report on all of
    /// them, and the first failure.
    async fn run(&self, duration: Duration) -> Result<(Report, Option<String>)> {
        let mut latencies_us = Histogram::<u64>::new(3)?;
        let mut window = VecDeque::<(Instant, PendingSend)>::with_capacity(self.in_flight);
        let mut failed = 0;
        let mut first_failure = None;
        let started = Instant::now();
        let mut now = started;
        loop {
            while window.len() < self.in_flight && now < started + duration {
                window.push_back((now, self.producer.enqueue(self.message()).await?));
            }
            let Some((enqueued, pending)) = window.pop_front() else { break };
            let result = pending.await;
            now = Instant::now();
            match result.map(|receipt| receipt.status()) {
                Ok(SendStatus::Ok) => latencies_us.record((now - enqueued).as_micros() as u64)?,
                Ok(status) => {
                    failed += 1;
                    first_failure.get_or_insert_with(|| format!("{status:?}"));
                }
                Err(error) => {
                    failed += 1;
                    first_failure.get_or_insert_with(|| error.to_string());
                }
            }
        }
        let seconds = (now - started).as_secs_f64();
        let report = Report {
            sent: latencies_us.len(),
            failed,
            seconds,
            per_second: (latencies_us.len() as f64 / seconds) as u64,
            p50_us: latencies_us.value_at_quantile(0.5),
            p99_us: latencies_us.value_at_quantile(0.99),
            max_us: latencies_us.max(),
        };
        Ok((report, first_failure))
    }
}
