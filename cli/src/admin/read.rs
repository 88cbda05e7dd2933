//! `ogive read`: prints stored messages, with no consumer group.

use anyhow::Result;
use ogive_tokio::admin::MessageQuery;

use super::AdminArgs;
use super::message::{self, Results, StoreTimes};
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Only the queues of this broker
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// Only the queue with this id, on each broker
    #[arg(short, long, value_name = "ID")]
    queue: Option<u32>,
    /// Start each queue at this offset
    #[arg(long, value_name = "N")]
    offset: Option<u64>,
    /// Stop each queue before this offset
    #[arg(long, value_name = "N")]
    until_offset: Option<u64>,
    #[command(flatten)]
    times: StoreTimes,
    /// Only messages that have this key. Of a key with over 900, the older ones need --since
    #[arg(short, long)]
    key: Option<String>,
    /// Stop after this many messages [default: where the queues end when the command starts]
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    common: AdminArgs,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let admin = args.common.connect().await?;
    let mut messages = Results::new(admin.read(args.query()));
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        match messages.next().await? {
            Some(message) if args.common.json => message::table(&message).print(true)?,
            Some(message) => output::line(message::body(&message))?,
            None => break,
        }
    }
    messages.ensure_complete()
}

impl Args {
    fn query(&self) -> MessageQuery {
        let mut query = self.times.narrow(MessageQuery::new(&self.topic));
        query = self.broker.iter().fold(query, MessageQuery::broker);
        query = self.queue.into_iter().fold(query, MessageQuery::queue_id);
        query = self.offset.into_iter().fold(query, MessageQuery::from_offset);
        query = self.until_offset.into_iter().fold(query, MessageQuery::until_offset);
        self.key.iter().fold(query, MessageQuery::key)
    }
}
