//! `ogive dead-letters`.

mod print;
mod removal;

use anyhow::Result;
use ogive_tokio::admin::DeadLetterFilter;
use removal::Removal;

use super::AdminArgs;
use super::message::Results;
use crate::time;

const HEADING: &str = "Filters, all of which a dead letter must meet";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List a group's waiting dead letters, one to a line
    List(Selection),
    /// Show them whole, with their properties and bodies
    Show(Selection),
    /// Give them back to that group alone, under their original topic
    Redrive(RemovalArgs),
    /// Discard them
    Purge(RemovalArgs),
}

#[derive(Debug, clap::Args)]
struct RemovalArgs {
    /// Count them, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Debug, clap::Args)]
struct Selection {
    /// The consumer group
    group: String,
    /// It has this id; may be repeated
    #[arg(long = "id", value_name = "ID", help_heading = HEADING)]
    ids: Vec<String>,
    /// It was consumed from this topic
    #[arg(short, long, help_heading = HEADING)]
    topic: Option<String>,
    /// It has this tag
    #[arg(long, help_heading = HEADING)]
    tag: Option<String>,
    /// It has this key
    #[arg(short, long, help_heading = HEADING)]
    key: Option<String>,
    /// Its reason has this text in it
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    reason: Option<String>,
    /// It became a dead letter at or after this time, such as "2026-01-31 09:30" or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = time::parse, help_heading = HEADING)]
    since: Option<i64>,
    /// It became a dead letter before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, help_heading = HEADING)]
    until: Option<i64>,
    /// It is among the first N that meet the other filters
    #[arg(short, long, value_name = "N", help_heading = HEADING)]
    count: Option<u64>,
}

pub(crate) async fn run(Args { command, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    let letters = |selection: Selection| Results::new(admin.list_dead_letters(&selection.group, selection.filter()));
    match command {
        Command::List(selection) => print::list(letters(selection), common.json).await,
        Command::Show(selection) => print::show(letters(selection), common.json).await,
        Command::Redrive(args) => Removal::Redrive.run(&admin, &args, common.json).await,
        Command::Purge(args) => Removal::Purge.run(&admin, &args, common.json).await,
    }
}

impl Selection {
    fn filter(&self) -> DeadLetterFilter {
        let mut filter = self.ids.iter().map(|id| id.trim()).fold(DeadLetterFilter::default(), DeadLetterFilter::id);
        filter = self.topic.iter().fold(filter, DeadLetterFilter::topic);
        filter = self.tag.iter().fold(filter, DeadLetterFilter::tag);
        filter = self.key.iter().fold(filter, DeadLetterFilter::key);
        filter = self.reason.iter().fold(filter, DeadLetterFilter::reason_contains);
        filter = self.since.into_iter().fold(filter, DeadLetterFilter::since_ms);
        filter = self.until.into_iter().fold(filter, DeadLetterFilter::until_ms);
        self.count.into_iter().fold(filter, DeadLetterFilter::limit)
    }
}
