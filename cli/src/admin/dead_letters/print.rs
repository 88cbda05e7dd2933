//! `ogive dead-letters list` and `show`.

use anyhow::{Result, ensure};
use ogive_tokio::admin::DeadLetter;

use crate::admin::message::{self, Results, print_details};
use crate::admin::table::{Table, row};
use crate::output;

/// A table is aligned in memory, so a longer list is printed as several.
const ROWS_PER_TABLE: usize = 1000;

pub(super) async fn list(mut letters: Results<DeadLetter>, json: bool) -> Result<()> {
    if json {
        print_whole(&mut letters, true).await?;
        return letters.ensure_complete();
    }
    let mut next = letters.next().await?;
    if next.is_none() {
        output::error_line("no such dead letter is waiting");
    }
    while next.is_some() {
        let mut rows = Vec::new();
        while let Some(DeadLetter { id, topic, reason, died_ms, message, .. }) =
            next.take_if(|_| rows.len() < ROWS_PER_TABLE)
        {
            rows.push(row![id, died_ms, topic, message.tag(), Vec::from_iter(message.keys()), reason]);
            next = letters.next().await?;
        }
        Table::new(["id", "died_ms", "topic", "tag", "keys", "reason"], rows).print(false)?;
    }
    letters.ensure_complete()
}

pub(super) async fn show(mut letters: Results<DeadLetter>, json: bool) -> Result<()> {
    let count = print_whole(&mut letters, json).await?;
    letters.ensure_complete()?;
    ensure!(count > 0, "no such dead letter is waiting");
    Ok(())
}

/// Returns how many there were.
async fn print_whole(letters: &mut Results<DeadLetter>, json: bool) -> Result<usize> {
    let mut count = 0;
    while let Some(letter) = letters.next().await? {
        print_details(&details(&letter), count, json)?;
        count += 1;
    }
    Ok(count)
}

/// `send --json-lines` can read it.
fn details(DeadLetter { id, topic, reason, died_ms, message, .. }: &DeadLetter) -> Table<14> {
    let body = message::body(message);
    let (body_column, body) = body.entry();
    let columns = [
        "id",
        "died_ms",
        "topic",
        "tag",
        "keys",
        "reason",
        "retries",
        "offset_id",
        "broker",
        "flag",
        "born_ms",
        "born_host",
        "properties",
        body_column,
    ];
    let row = row![
        id,
        died_ms,
        topic,
        message.tag(),
        Vec::from_iter(message.keys()),
        reason,
        message.retries,
        message.offset_id.to_string(),
        message.queue.broker,
        message.flag,
        message.born_ms,
        message.born_host.to_string(),
        message.properties,
        body
    ];
    Table::new(columns, [row])
}
