//! `ogive group reset`.

use anyhow::Result;
use ogive_tokio::Admin;
use ogive_tokio::admin::{OffsetReset, ResetTo};

use crate::admin::change::DryRun;
use crate::admin::table::{Table, row};
use crate::{output, time};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    group: String,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// first, last, or a time: "2026-01-31 09:30", 2026-01-31T09:30:00Z, "2h ago" or Unix milliseconds
    #[arg(long, value_name = "POSITION", value_parser = parse_position, required_unless_present = "offset")]
    to: Option<ResetTo>,
    /// In place of --to, the offset of the message to read next in one queue
    #[arg(long, conflicts_with = "to", requires = "queue")]
    offset: Option<u64>,
    /// Only the queue with this id
    #[arg(short, long, value_name = "ID")]
    queue: Option<u32>,
    /// Only on this broker; --queue needs it if the topic is on several
    #[arg(short, long)]
    broker: Option<String>,
    #[command(flatten)]
    dry_run: DryRun,
}

pub(super) async fn run(admin: &Admin, args: Args, json: bool) -> Result<()> {
    let Args { group, topic, to, offset, queue, broker, dry_run } = args;
    let to = to.or(offset.map(ResetTo::Offset)).expect("clap requires one of the two");
    let mut reset = OffsetReset::new(group, topic, to).dry_run(dry_run.is_on);
    if let Some(id) = queue {
        reset = reset.queue_id(id);
    }
    if let Some(broker) = broker {
        reset = reset.broker(broker);
    }
    let resets = admin.apply_reset(reset).await?;

    let rows = resets.iter().map(|it| row![it.queue.topic, it.queue.broker, it.queue.id, it.before, it.after]);
    let table = Table::new(["topic", "broker", "queue_id", "before", "after"], rows);
    match (json, dry_run.is_on) {
        (true, true) => table.to_objects().into_iter().try_for_each(|row| output::json_line(&dry_run.mark(row))),
        _ => table.print(json).and_then(|()| dry_run.print_notice()),
    }
}

fn parse_position(text: &str) -> Result<ResetTo, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "first" => Ok(ResetTo::First),
        "last" => Ok(ResetTo::Last),
        _ => time::parse(text).map(ResetTo::Time).map_err(|error| format!("{error}; for an offset, use --offset")),
    }
}
