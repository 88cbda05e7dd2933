//! `ogive consume`: prints a topic's messages as a member of a group.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ogive_tokio::consumer::{ReceivedMessage, Sharing};
use ogive_tokio::{Consumer, ConsumerConfig, Position};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::body::Body;
use crate::client::ClientArgs;
use crate::output::{self, Text};
use crate::{signals, time};

/// How long closing waits for the message that is being printed. It is short, since a full pipe may never drain.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// The consumer group. Its other members do not get what is printed here
    #[arg(short, long)]
    group: String,
    /// Where to start if the group has no offset yet: first, last, or a time such as "2026-01-31 09:30" or "2h ago"
    /// [default: as in Java, the first message of a queue that is still new, and otherwise the end]
    #[arg(long, value_name = "first|last|TIME", value_parser = parse_position)]
    from: Option<Position>,
    /// Stop after this many messages [default: at Ctrl-C]
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Only messages with one of these tags, written as "paid || refunded". The group skips the others
    #[arg(long, default_value = "*", conflicts_with = "sql")]
    tags: String,
    /// Only messages whose properties meet this SQL92 condition. The group skips the others
    #[arg(long, value_name = "CONDITION")]
    sql: Option<String>,
    /// Lock each queue, as the members of an orderly group must
    #[arg(long)]
    orderly: bool,
    /// Read every queue and commit nothing
    #[arg(long)]
    broadcast: bool,
    /// Take messages one by one, so that any number of members share a queue. Needs Apache RocketMQ 5 or Ogive
    #[arg(long, conflicts_with_all = ["orderly", "broadcast"])]
    pop: bool,
    /// Print one JSON object per message, not only its body
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let Args { client, topic, group, from, count, tags, sql, orderly, broadcast, pop, json } = args;
    let sharing = match (broadcast, pop) {
        (true, _) => Sharing::Broadcasting,
        (_, true) => Sharing::Pop,
        _ => Sharing::Clustering,
    };
    let mut config = ConsumerConfig::new(group).sharing(sharing).orderly(orderly).drain_timeout(DRAIN_TIMEOUT);
    if let Some(position) = from {
        config = config.start_at(position);
    }
    let config = match sql {
        Some(condition) => config.subscribe_sql(&topic, condition),
        None => config.subscribe_tags(&topic, tags),
    };
    let consumer = client.consumer(config).await?;
    let mut stop = signals::StopSignals::listen()?;

    // Printing has its own thread, so that a full pipe cannot hold up heartbeats and commits.
    let printer = consumer.clone();
    let runtime = Handle::current();
    let (finished, printed) = oneshot::channel();
    thread::spawn(move || finished.send(runtime.block_on(print_all(&printer, count, json))));
    let printed = tokio::select! {
        printed = printed => printed.context("the printer ended early")?,
        () = stop.next() => Ok(()),
    };
    consumer.close().await.context("the last messages that were printed will come again")?;
    printed?;
    let undecodable = consumer.stats().undecodable;
    ensure!(undecodable == 0, "{undecodable} of the messages could not be read");
    Ok(())
}

async fn print_all(consumer: &Consumer, mut remaining: Option<u64>, json: bool) -> Result<()> {
    while remaining != Some(0)
        && let Some(received) = consumer.receive().await
    {
        match received {
            Ok(message) => {
                print(&message, json)?;
                message.acknowledge();
                remaining = remaining.map(|count| count - 1);
            }
            Err(error) => output::error_line(format_args!("error: {}", Text(&error.to_string()))),
        }
    }
    Ok(())
}

fn print(message: &ReceivedMessage, json: bool) -> Result<()> {
    let body = Body::new(message.body());
    if json { output::json_line(&Line::new(message, body)) } else { output::line(body) }
}

#[derive(Serialize)]
struct Line<'a> {
    unique_key: Option<&'a str>,
    offset_id: String,
    topic: &'a str,
    broker: &'a str,
    queue_id: u32,
    queue_offset: u64,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    flag: i32,
    born_ms: i64,
    born_host: String,
    stored_ms: i64,
    retries: u32,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
}

impl<'a> Line<'a> {
    fn new(message: &'a ReceivedMessage, body: Body<'a>) -> Self {
        Self {
            unique_key: message.unique_key(),
            offset_id: message.offset_id().to_string(),
            topic: message.topic(),
            broker: &message.queue().broker,
            queue_id: message.queue().id,
            queue_offset: message.queue_offset(),
            tag: message.tag(),
            keys: message.keys().collect(),
            flag: message.flag(),
            born_ms: message.born_ms(),
            born_host: message.born_host().to_string(),
            stored_ms: message.store_ms(),
            retries: message.retries(),
            properties: message.properties().iter().collect(),
            body,
        }
    }
}

fn parse_position(text: &str) -> Result<Position, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "first" => Ok(Position::First),
        "last" => Ok(Position::Last),
        _ => time::parse(text).map(Position::Time).map_err(|expected| format!("{expected}, or first or last")),
    }
}
