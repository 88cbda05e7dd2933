//! `ogive message`.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogive_tokio::admin::FoundMessage;

use super::AdminArgs;
use super::table::{Table, row};
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The id that a producer or a consumer showed, which needs --topic, or an offset id
    #[arg(required_unless_present = "key")]
    id: Option<String>,
    /// Find the messages that have this key: at most the newest 64 of each broker
    #[arg(short, long, conflicts_with = "id", requires = "topic")]
    key: Option<String>,
    /// The topic
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    common: AdminArgs,
}

pub(crate) async fn run(Args { id, key, topic, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    let found = match (key, &topic) {
        (Some(key), Some(topic)) => admin.find_by_key(topic, &key).await?,
        _ => admin.find_by_id(id.unwrap_or_default().trim(), topic.as_deref()).await?,
    };
    let hint = if topic.is_some() { "" } else { "; unless that is an offset id, add --topic" };
    ensure!(!found.is_empty(), "no such message is stored{hint}");
    for damage in &found[0].damaged_records {
        super::warn(&damage.to_string());
    }
    for (index, message) in found.iter().enumerate() {
        if common.json {
            table(message).print(true)?;
        } else {
            if index > 0 {
                output::line("")?;
            }
            table(message).print_vertically()?;
        }
    }
    Ok(())
}

fn table(message: &FoundMessage) -> Table<14> {
    let (body_column, body) = match str::from_utf8(&message.body) {
        _ if message.still_compressed => ("compressed_body_base64", BASE64_STANDARD.encode(&message.body)),
        Ok(text) => ("body", text.into()),
        Err(_) => ("body_base64", BASE64_STANDARD.encode(&message.body)),
    };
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
        born_ms,
        born_host.to_string(),
        store_ms,
        retries,
        properties,
        body
    ];
    Table::new(columns, [row])
}
