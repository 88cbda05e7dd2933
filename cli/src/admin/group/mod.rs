//! `ogive group`.

mod lag;
mod reset;

use anyhow::Result;
use clap::ArgGroup;
use ogive_tokio::Admin;
use ogive_tokio::admin::{GroupChange, GroupDeletion, GroupDetails, GroupOnBroker, GroupUpdate, NewGroup};
use serde_json::{Value, json};

use super::AdminArgs;
use super::change::{Changes, DryRun, Settings, switch};
use super::table::{Figures, Table, row};
use crate::output;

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
    /// Show what waits for a group: each queue's lag, owner and age, and its retries and dead letters
    Lag(lag::Args),
    /// Move a group's offsets in a topic or in one queue, forward or back
    Reset(reset::Args),
    /// Create a group on each broker of a cluster
    Create(Create),
    /// Change the settings that are named, and no others
    Update(Update),
    /// Delete a group, with its offsets and its retry topic
    Delete {
        group: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
        #[command(flatten)]
        dry_run: DryRun,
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
    /// Give its gRPC consumers each queue's messages in order, which a FIFO topic needs
    #[arg(long, conflicts_with = "no_orderly")]
    orderly: bool,
    /// Let its gRPC consumers work on a queue's messages at the same time [default for a new group]
    #[arg(long)]
    no_orderly: bool,
    /// The cluster; needed only if there are several
    #[arg(short, long)]
    cluster: Option<String>,
    /// Change the group if it exists. Without --no-consume it may pull again; without --max-retries its limit stays
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("settings").required(true).multiple(true))]
struct Update {
    group: String,
    /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit
    #[arg(long, value_name = "COUNT", group = "settings")]
    max_retries: Option<u32>,
    /// Serve its pulls
    #[arg(long, group = "settings", conflicts_with = "no_consume")]
    consume: bool,
    /// Refuse its pulls
    #[arg(long, group = "settings")]
    no_consume: bool,
    /// Give its gRPC consumers each queue's messages in order, which a FIFO topic needs
    #[arg(long, group = "settings", conflicts_with = "no_orderly")]
    orderly: bool,
    /// Let its gRPC consumers work on a queue's messages at the same time
    #[arg(long, group = "settings")]
    no_orderly: bool,
    /// The cluster; needed only if there are several
    #[arg(short, long)]
    cluster: Option<String>,
    #[command(flatten)]
    dry_run: DryRun,
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("group", &admin.list_groups().await?, all),
        Action::Describe { group } => describe(&group, &admin.describe_group(&group).await?, common.json),
        Action::Lag(args) => lag::run(&admin, args, common.json).await,
        Action::Reset(args) => reset::run(&admin, args, common.json).await,
        Action::Create(args) => create(&admin, args, common.json).await,
        Action::Update(args) => update(&admin, args, common.json).await,
        Action::Delete { group, cluster, dry_run } if dry_run.is_on => {
            let deletion = admin.preview_group_deletion(&group, cluster.as_deref()).await?;
            show_deletion(&group, &deletion, dry_run, common.json)
        }
        Action::Delete { group, cluster, .. } => {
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
    if let Some(is_orderly) = switch(args.orderly, args.no_orderly) {
        new = new.orderly(is_orderly);
    }
    if let Some(cluster) = args.cluster {
        new = new.cluster(cluster);
    }
    let applied = admin.apply_group(new.dry_run(args.dry_run.is_on)).await.map_err(super::suggest_replace)?;
    show_changes(&args.group, &applied, args.replace, args.dry_run, json)
}

async fn update(admin: &Admin, args: Update, json: bool) -> Result<()> {
    let mut update = GroupUpdate::new(&args.group).dry_run(args.dry_run.is_on);
    if let Some(max_retries) = args.max_retries {
        update = update.max_retries(max_retries);
    }
    if let Some(may_consume) = switch(args.consume, args.no_consume) {
        update = update.may_consume(may_consume);
    }
    if let Some(is_orderly) = switch(args.orderly, args.no_orderly) {
        update = update.orderly(is_orderly);
    }
    if let Some(cluster) = args.cluster {
        update = update.cluster(cluster);
    }
    show_changes(&args.group, &admin.update_group(update).await?, true, args.dry_run, json)
}

fn show_changes(group: &str, applied: &[GroupChange], with_table: bool, dry_run: DryRun, json: bool) -> Result<()> {
    let changes = Changes(applied.iter().map(|change| (change.before.as_ref(), &change.after)).collect());
    if json {
        output::json_line(&changes.to_json("group", group, dry_run))
    } else {
        changes.print("group", group, with_table, dry_run)
    }
}

impl Settings for GroupOnBroker {
    fn broker(&self) -> &str {
        &self.broker
    }

    fn values(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("may_consume", self.may_consume.into()),
            ("max_retries", self.max_retries.into()),
            ("orderly", self.is_orderly.into()),
        ]
    }
}

fn show_deletion(group: &str, deletion: &GroupDeletion, dry_run: DryRun, json: bool) -> Result<()> {
    let GroupDeletion { brokers, offsets, retries, members, .. } = deletion;
    let mut figures = Figures::new(json);
    let waiting = figures.show("waiting retries", &retries.waiting);
    let due = figures.show("due retries", &retries.due);
    let totals = Table::new(["waiting_retries", "due_retries", "members"], [row![waiting, due, members]]);
    let offsets = Table::new(
        ["topic", "broker", "queue_id", "committed", "end", "lag"],
        offsets.iter().map(|it| row![it.queue.topic, it.queue.broker, it.queue.id, it.committed, it.end, it.lag]),
    );
    figures.warnings().for_each(|warning| super::warn(&warning));
    if json {
        let mut object = totals.to_objects().remove(0);
        object["group"] = json!(group);
        object["brokers"] = json!(brokers);
        object["offsets"] = json!(offsets);
        return output::json_line(&dry_run.mark(object));
    }
    super::print_outcome("group", group, "would be deleted from", brokers)?;
    output::line("")?;
    totals.print_vertically()?;
    output::line("")?;
    offsets.print(false)?;
    dry_run.print_notice()
}

fn describe(group: &str, details: &GroupDetails, json: bool) -> Result<()> {
    let GroupDetails {
        brokers,
        may_consume,
        max_retries,
        is_orderly,
        members,
        broadcasting,
        subscriptions,
        conflicts,
        ..
    } = details;
    let settings = Table::new(
        ["group", "brokers", "may_consume", "max_retries", "orderly", "broadcasting", "subscriptions"],
        [row![group, brokers, may_consume, max_retries, is_orderly, broadcasting, subscriptions]],
    );
    let mut figures = Figures::new(json);
    let members = Table::new(
        ["client_id", "address", "language", "subscriptions"],
        members
            .iter()
            .map(|it| row![it.client_id, it.address, it.language, figures.show("subscriptions", &it.subscriptions)]),
    );
    conflicts.iter().map(ToString::to_string).chain(figures.warnings()).for_each(|warning| super::warn(&warning));
    if json {
        let conflicts = conflicts.iter().map(|it| row![it.topic, it.filters, it.unsubscribed]);
        let mut object = settings.to_objects().remove(0);
        object["members"] = json!(members);
        object["conflicts"] = json!(Table::new(["topic", "filters", "unsubscribed"], conflicts));
        return output::json_line(&object);
    }
    settings.print_vertically()?;
    output::line("")?;
    if details.members.is_empty() { output::line("no consumer is connected") } else { members.print(false) }
}
