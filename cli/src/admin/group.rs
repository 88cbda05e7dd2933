//! `ogive group`.

use anyhow::Result;
use ogive_tokio::Admin;
use ogive_tokio::admin::{GroupDetails, GroupOnBroker, NewGroup, QueueLag, ResetTo};
use serde_json::{Value, json};

use super::AdminArgs;
use super::change::{Changes, Settings};
use super::table::{Table, row};
use crate::{output, time};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: AdminArgs,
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
    /// Create a group on each broker of a cluster, or change it
    Create(Create),
    /// Delete a group, with its offsets and its retry topic
    Delete {
        group: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
struct Create {
    group: String,
    /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit
    /// [default for a new group: 16]
    #[arg(long, value_name = "COUNT")]
    max_retries: Option<u32>,
    /// Refuse its pulls
    #[arg(long)]
    no_consume: bool,
    /// The cluster; needed only if there are several
    #[arg(short, long)]
    cluster: Option<String>,
    /// Change the group if it exists. Without --no-consume it may pull again; without --max-retries its limit stays
    #[arg(long)]
    replace: bool,
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("group", &admin.list_groups().await?, all),
        Action::Describe { group } => describe(&group, &admin.describe_group(&group).await?, common.json),
        Action::Lag { group, topic } => show_lag(&admin.lag(&group, topic.as_deref()).await?, common.json),
        Action::Reset { group, topic, to } => {
            let resets = admin.reset_offsets(&group, &topic, to).await?;
            let rows = resets
                .iter()
                .map(|reset| row![reset.queue.topic, reset.queue.broker, reset.queue.id, reset.before, reset.after]);
            Table::new(["topic", "broker", "queue_id", "before", "after"], rows).print(common.json)
        }
        Action::Create(args) => create(&admin, args, common.json).await,
        Action::Delete { group, cluster } => {
            let brokers = admin.delete_group(&group, cluster.as_deref()).await?;
            common.print_deletion("group", &group, &brokers)
        }
    }
}

async fn create(admin: &Admin, args: Create, json: bool) -> Result<()> {
    let mut new = NewGroup::new(&args.group).may_consume(!args.no_consume).replace(args.replace);
    if let Some(max_retries) = args.max_retries {
        new = new.max_retries(max_retries);
    }
    if let Some(cluster) = args.cluster {
        new = new.cluster(cluster);
    }
    let applied = admin.apply_group(new).await.map_err(super::suggest_replace)?;

    let changes = Changes(applied.iter().map(|change| (change.before.as_ref(), &change.after)).collect());
    if json {
        output::json_line(&changes.to_json("group", &args.group))
    } else {
        changes.print("group", &args.group, args.replace)
    }
}

impl Settings for GroupOnBroker {
    fn broker(&self) -> &str {
        &self.broker
    }

    fn values(&self) -> Vec<(&'static str, Value)> {
        vec![("may_consume", self.may_consume.into()), ("max_retries", self.max_retries.into())]
    }
}

fn show_lag(lags: &[QueueLag], json: bool) -> Result<()> {
    for of_topic in lags.chunk_by(|a, b| a.queue.topic == b.queue.topic) {
        let count = of_topic.iter().filter(|row| row.is_hidden).map(|row| row.lag).fold(0, u64::saturating_add);
        let last = of_topic.iter().map(|row| &row.queue).max_by_key(|queue| queue.id);
        if let Some(last) = last.filter(|_| count > 0) {
            super::warn(&format!(
                "{count} messages wait in hidden queues, which no consumer reads; \
                 `ogive topic create {topic} --queues {needed} --replace` makes them readable",
                topic = last.topic,
                needed = u64::from(last.id) + 1,
            ));
        }
    }
    let rows = lags.iter().map(|queue_lag| {
        let QueueLag { queue, committed, end, lag, last_consumed_ms, is_hidden, .. } = queue_lag;
        row![queue.topic, queue.broker, queue.id, committed, end, lag, last_consumed_ms, is_hidden]
    });
    Table::new(["topic", "broker", "queue_id", "committed", "end", "lag", "last_consumed_ms", "hidden"], rows)
        .print(json)
}

fn describe(group: &str, details: &GroupDetails, json: bool) -> Result<()> {
    let GroupDetails { brokers, may_consume, max_retries, members, broadcasting, subscriptions, .. } = details;
    let settings = Table::new(
        ["group", "brokers", "may_consume", "max_retries", "broadcasting", "subscriptions"],
        [row![group, brokers, may_consume, max_retries, broadcasting, subscriptions]],
    );
    let members = Table::new(
        ["client_id", "address", "language"],
        members.iter().map(|member| row![member.client_id, member.address, member.language]),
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
