//! `ogive bench`: load through the public producer and consumer, with default settings unless a flag changes one.

mod backlog;
mod delivery;
mod receiver;
mod report;
mod sender;

use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use self::report::Report;
use self::sender::Sender;
use crate::client::ClientArgs;

/// The name of the producer's group, of its order key, and of the group of a consumer that commits nothing.
const NAME: &str = "ogive-bench";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// The topic. The messages that are sent stay in it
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
    /// Gather the sends that are ready together into batches of up to 128 KiB
    #[arg(long)]
    batch: bool,
    /// Send every message with one order key
    #[arg(long)]
    ordered: bool,
    /// Send this many messages a second, and count each latency from the time at which its send was due
    /// [default: as many as --in-flight allows]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Send nothing, and read the topic's backlog. With --rate, send and measure the time until each delivery
    #[arg(long)]
    consume: bool,
    /// Consume with this many handlers at a time [default: as a stream]
    #[arg(long, value_name = "N", requires = "consume", value_parser = value_parser!(u32).range(1..=1_000_000))]
    handlers: Option<u32>,
    /// Consume in this group, whose offsets move [default: read every queue and commit nothing]
    #[arg(short, long, requires = "consume")]
    group: Option<String>,
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let report = match (args.consume, args.rate) {
        (false, _) => send(&args).await?,
        (true, None) => backlog::measure(&args).await?,
        (true, Some(_)) => delivery::measure(&args).await?,
    };
    report.print(args.json)
}

async fn send(args: &Args) -> Result<Report> {
    let sender = Sender::start(args).await?;
    sender.run(args.warm_up(), None).await?;
    let sends = sender.run(args.duration(), None).await?;
    sender.close().await;
    Ok(sends.report())
}

impl Args {
    fn warm_up(&self) -> Duration {
        Duration::from_secs(self.warm_seconds.into())
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}
