//! `ogive message`, and what the commands that print stored messages share.

use anyhow::{Result, ensure};
use ogive_tokio::Admin;
use ogive_tokio::admin::{AdminErrorKind, FoundMessage, MessageQuery, Paged};

use super::AdminArgs;
use super::table::{Table, row};
use crate::body::Body;
use crate::{output, time};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The id that a producer or a consumer showed, which needs --topic, or an offset id
    #[arg(required_unless_present = "key", conflicts_with_all = ["since", "until"])]
    id: Option<String>,
    /// Find the messages that have this key. Of a key with over 900, the older ones need --since
    #[arg(short, long, conflicts_with = "id", requires = "topic")]
    key: Option<String>,
    /// The topic
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    times: StoreTimes,
    #[command(flatten)]
    common: AdminArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct StoreTimes {
    /// Only messages stored at or after this time, such as "2026-01-31 09:30" or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Only messages stored before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
}

/// The items of a result, with a warning in place of each that is left out.
pub(super) struct Results<T> {
    items: Paged<T>,
    is_complete: bool,
}

pub(crate) async fn run(Args { id, key, topic, times, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match (key, topic) {
        (Some(key), Some(topic)) => {
            print_by_key(&admin, times.narrow(MessageQuery::new(topic).key(key)), common.json).await
        }
        (_, topic) => print_by_id(&admin, id.unwrap_or_default().trim(), topic.as_deref(), common.json).await,
    }
}

async fn print_by_key(admin: &Admin, query: MessageQuery, json: bool) -> Result<()> {
    let mut found = Results::new(admin.read(query));
    let mut count = 0;
    while let Some(message) = found.next().await? {
        print_details(&table(&message), count, json)?;
        count += 1;
    }
    if count == 0 {
        found.ensure_complete()?;
    }
    ensure!(count > 0, "no such message is stored");
    Ok(())
}

async fn print_by_id(admin: &Admin, id: &str, topic: Option<&str>, json: bool) -> Result<()> {
    let found = admin.find_by_id(id, topic).await?;
    let hint = if topic.is_some() { "" } else { "; unless that is an offset id, add --topic" };
    ensure!(!found.is_empty(), "no such message is stored{hint}");
    for damage in &found[0].damaged_records {
        super::warn(&damage.to_string());
    }
    found.iter().enumerate().try_for_each(|(index, message)| print_details(&table(message), index, json))
}

impl StoreTimes {
    pub(super) fn narrow(&self, query: MessageQuery) -> MessageQuery {
        let query = self.since.into_iter().fold(query, MessageQuery::since_ms);
        self.until.into_iter().fold(query, MessageQuery::until_ms)
    }
}

impl<T: Send + 'static> Results<T> {
    pub(super) fn new(items: Paged<T>) -> Self {
        Self { items, is_complete: true }
    }

    pub(super) async fn next(&mut self) -> Result<Option<T>> {
        loop {
            match self.items.next().await.transpose() {
                Err(error) if error.kind() == AdminErrorKind::Incomplete => {
                    self.is_complete = false;
                    super::warn(&error.to_string());
                }
                item => return Ok(item?),
            }
        }
    }

    pub(super) fn ensure_complete(&self) -> Result<()> {
        ensure!(self.is_complete, "the result is incomplete");
        Ok(())
    }
}

/// Prints the message at `index` of a list, with a line for each column.
pub(super) fn print_details<const N: usize>(message: &Table<N>, index: usize, json: bool) -> Result<()> {
    if json {
        return message.print(true);
    }
    if index > 0 {
        output::line("")?;
    }
    message.print_vertically()
}

pub(super) fn body(message: &FoundMessage) -> Body<'_> {
    if message.still_compressed { Body::compressed(&message.body) } else { Body::new(&message.body) }
}

/// It has the keys of `consume --json`.
pub(super) fn table(message: &FoundMessage) -> Table<15> {
    let body = body(message);
    let (body_column, body) = body.entry();
    let FoundMessage { queue, queue_offset, offset_id, born_ms, born_host, store_ms, retries, properties, .. } =
        message;
    let columns = [
        "unique_key",
        "offset_id",
        "topic",
        "broker",
        "queue_id",
        "queue_offset",
        "tag",
        "keys",
        "flag",
        "born_ms",
        "born_host",
        "stored_ms",
        "retries",
        "properties",
        body_column,
    ];
    let keys: Vec<_> = message.keys().collect();
    let row = row![
        message.id(),
        offset_id.to_string(),
        queue.topic,
        queue.broker,
        queue.id,
        queue_offset,
        message.tag(),
        keys,
        message.flag,
        born_ms,
        born_host.to_string(),
        store_ms,
        retries,
        properties,
        body
    ];
    Table::new(columns, [row])
}
