//! `ogive group`.

use anyhow::Result;
use ogive_tokio::admin::{GroupDetails, NewGroup, ResetTo};
use serde_json::json;

use super::Common;
use super::table::{Table, row};
use crate::{output, time};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the consumer groups
    List {
        /// Include the groups that brokers keep for themselves
        #[arg(long)]
        all: bool,
    },
    /// Show a group's settings, subscriptions and connected consumers
    Describe { group: String },
    /// Show how far behind a group is in each queue
    Lag {
        group: String,
        /// Only this topic
        #[arg(short, long)]
        topic: Option<String>,
    },
    /// Move a group's offsets in a topic, forward or back
    Reset {
        group: String,
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// first, last, or a time: "2026-01-31 09:30", 2026-01-31T09:30:00Z, "2h ago" or Unix milliseconds
        #[arg(long, value_name = "POSITION", value_parser = parse_position)]
        to: ResetTo,
    },
    /// Create a group on each broker of a cluster
    Create {
        group: String,
        /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit
        #[arg(long, default_value_t = 16, value_name = "COUNT")]
        max_retries: u32,
        /// Refuse its pulls
        #[arg(long)]
        no_consume: bool,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
        /// If it exists, give it these settings
        #[arg(long)]
        replace: bool,
    },
    /// Delete a group, with its offsets and its retry topic
    Delete {
        group: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
    },
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("group", &admin.list_groups().await?, all),
        Action::Describe { group } => describe(&group, &admin.describe_group(&group).await?, common.json),
        Action::Lag { group, topic } => {
            let rows = admin.lag(&group, topic.as_deref()).await?.into_iter().map(|it| {
                row![it.queue.topic, it.queue.broker, it.queue.id, it.committed, it.end, it.lag, it.last_consumed_ms]
            });
            Table::new(["topic", "broker", "queue_id", "committed", "end", "lag", "last_consumed_ms"], rows)
                .print(common.json)
        }
        Action::Reset { group, topic, to } => {
            let resets = admin.reset_offsets(&group, &topic, to).await?;
            let rows = resets.iter().map(|it| row![it.queue.topic, it.queue.broker, it.queue.id, it.before, it.after]);
            Table::new(["topic", "broker", "queue_id", "before", "after"], rows).print(common.json)
        }
        Action::Create { group, max_retries, no_consume, cluster, replace } => {
            let new = NewGroup::new(&group).max_retries(max_retries).may_consume(!no_consume).replace(replace);
            let created = admin.create_group(cluster.into_iter().fold(new, NewGroup::cluster)).await;
            common.print_change("group", &group, "is on", &created.map_err(super::suggest_replace)?)
        }
        Action::Delete { group, cluster } => {
            let brokers = admin.delete_group(&group, cluster.as_deref()).await?;
            common.print_change("group", &group, "is deleted from", &brokers)
        }
    }
}

fn describe(group: &str, details: &GroupDetails, json: bool) -> Result<()> {
    let GroupDetails { brokers, may_consume, max_retries, members, broadcasting, subscriptions, .. } = details;
    let settings = Table::new(
        ["group", "brokers", "may_consume", "max_retries", "broadcasting", "subscriptions"],
        [row![group, brokers, may_consume, max_retries, broadcasting, subscriptions]],
    );
    let members = Table::new(
        ["client_id", "address", "language"],
        members.iter().map(|it| row![it.client_id, it.address, it.language]),
    );
    if json {
        let mut object = json!(settings)[0].take();
        object["members"] = json!(members);
        return output::json_line(&object);
    }
    settings.print_vertically()?;
    output::line("")?;
    if details.members.is_empty() { output::line("no consumer is connected") } else { members.print(false) }
}

fn parse_position(text: &str) -> Result<ResetTo, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "first" => Ok(ResetTo::First),
        "last" => Ok(ResetTo::Last),
        _ => time::parse(text).map(ResetTo::Time),
    }
}
