//! `ogive topic`.

use anyhow::Result;
use clap::ArgGroup;
use ogive_core::admin::ShellWord;
use ogive_tokio::Admin;
use ogive_tokio::admin::{
    NewTopic, QueueState, TopicChange, TopicDeletion, TopicDetails, TopicOnBroker, TopicType, TopicUpdate,
};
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
    /// List the topics
    List {
        /// Include the topics that brokers keep for themselves
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's brokers, queues and groups
    Describe { topic: String },
    /// Create a topic on each broker of a cluster
    Create(Create),
    /// Change the settings that are named, and no others
    Update(Update),
    /// Delete a topic and its messages
    Delete {
        topic: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(Debug, clap::Args)]
struct Create {
    topic: String,
    /// How many queues it has on each broker [default for a new topic: 8]
    #[arg(short, long)]
    queues: Option<u32>,
    /// Do not offer it to consumers
    #[arg(long)]
    no_read: bool,
    /// Do not offer it to producers
    #[arg(long)]
    no_write: bool,
    /// The kind of message that gRPC clients may send to it [default for a new topic: none]
    #[arg(long = "type", value_name = "TYPE")]
    topic_type: Option<Type>,
    /// The cluster; needed only if there are several
    #[arg(short, long)]
    cluster: Option<String>,
    /// Create it on the broker of this name only
    #[arg(short, long)]
    broker: Option<String>,
    /// Change the topic if it exists. Without --no-read and --no-write it becomes readable and writable; without
    /// --queues its queues stay. Fewer queues hide the messages in the rest
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("settings").required(true).multiple(true))]
struct Update {
    topic: String,
    /// How many queues it has on each broker. Fewer queues hide the messages in the rest
    #[arg(short, long, group = "settings")]
    queues: Option<u32>,
    /// Offer it to consumers
    #[arg(long, group = "settings", conflicts_with = "no_read")]
    read: bool,
    /// Do not offer it to consumers
    #[arg(long, group = "settings")]
    no_read: bool,
    /// Offer it to producers
    #[arg(long, group = "settings", conflicts_with = "no_write")]
    write: bool,
    /// Do not offer it to producers
    #[arg(long, group = "settings")]
    no_write: bool,
    /// The kind of message that gRPC clients may send to it
    #[arg(long = "type", value_name = "TYPE", group = "settings")]
    topic_type: Option<Type>,
    /// The cluster; needed only if there are several
    #[arg(short, long)]
    cluster: Option<String>,
    /// Change it on the broker of this name only
    #[arg(short, long)]
    broker: Option<String>,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Type {
    /// Messages that are of none of the next three kinds
    Normal,
    /// Messages with a message group
    Fifo,
    /// Messages with a delivery time
    Delay,
    /// Transactional messages
    Transaction,
    /// Every kind
    Mixed,
    /// No type: Ogive takes every kind, Apache's proxy only normal messages
    None,
}

impl From<Type> for TopicType {
    fn from(value: Type) -> Self {
        match value {
            Type::Normal => Self::Normal,
            Type::Fifo => Self::Fifo,
            Type::Delay => Self::Delay,
            Type::Transaction => Self::Transaction,
            Type::Mixed => Self::Mixed,
            Type::None => Self::Unspecified,
        }
    }
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("topic", &admin.list_topics().await?, all),
        Action::Describe { topic } => describe(&topic, &admin.describe_topic(&topic).await?, common.json),
        Action::Create(args) => create(&admin, args, common.json).await,
        Action::Update(args) => update(&admin, args, common.json).await,
        Action::Delete { topic, cluster, dry_run } if dry_run.is_on => {
            let deletion = admin.preview_topic_deletion(&topic, cluster.as_deref()).await?;
            show_deletion(&topic, &deletion, dry_run, common.json)
        }
        Action::Delete { topic, cluster, .. } => {
            let brokers = admin.delete_topic(&topic, cluster.as_deref()).await?;
            common.print_deletion("topic", &topic, &brokers)
        }
    }
}

async fn create(admin: &Admin, args: Create, json: bool) -> Result<()> {
    let mut new = NewTopic::new(&args.topic).access(!args.no_read, !args.no_write).replace(args.replace);
    if let Some(count) = args.queues {
        new = new.queue_count(count);
    }
    if let Some(topic_type) = args.topic_type {
        new = new.topic_type(topic_type.into());
    }
    if let Some(cluster) = args.cluster {
        new = new.cluster(cluster);
    }
    if let Some(broker) = args.broker {
        new = new.broker(broker);
    }
    let applied = admin.apply_topic(new.dry_run(args.dry_run.is_on)).await.map_err(super::suggest_replace)?;
    show_changes(&args.topic, &applied, args.replace, args.dry_run, json)
}

async fn update(admin: &Admin, args: Update, json: bool) -> Result<()> {
    let mut update = TopicUpdate::new(&args.topic).dry_run(args.dry_run.is_on);
    if let Some(count) = args.queues {
        update = update.queue_count(count);
    }
    if let Some(readable) = switch(args.read, args.no_read) {
        update = update.readable(readable);
    }
    if let Some(writable) = switch(args.write, args.no_write) {
        update = update.writable(writable);
    }
    if let Some(topic_type) = args.topic_type {
        update = update.topic_type(topic_type.into());
    }
    if let Some(cluster) = args.cluster {
        update = update.cluster(cluster);
    }
    if let Some(broker) = args.broker {
        update = update.broker(broker);
    }
    show_changes(&args.topic, &admin.update_topic(update).await?, true, args.dry_run, json)
}

fn show_changes(topic: &str, applied: &[TopicChange], with_table: bool, dry_run: DryRun, json: bool) -> Result<()> {
    for change in applied {
        warn_of_hidden_messages(topic, change, dry_run);
    }
    let changes = Changes(applied.iter().map(|change| (change.before.as_ref(), &change.after)).collect());
    if !json {
        return changes.print("topic", topic, with_table, dry_run);
    }
    let mut object = changes.to_json("topic", topic, dry_run);
    object["hidden_messages"] = json!(applied.iter().map(|change| change.hidden_messages).fold(0, u64::saturating_add));
    output::json_line(&object)
}

fn warn_of_hidden_messages(topic: &str, change: &TopicChange, dry_run: DryRun) {
    if let TopicChange { before: Some(before), hidden_messages: count @ 1.., .. } = change {
        super::warn(&format!(
            "{count} messages on {broker} {are} hidden from consumers, in the queues from {new_count} on; \
             `ogive topic update {topic} --queues {old_count}` makes them readable again",
            topic = ShellWord(topic),
            broker = before.broker,
            are = if dry_run.is_on { "would be" } else { "are now" },
            new_count = change.after.read_queue_count,
            old_count = before.read_queue_count,
        ));
    }
}

fn show_deletion(topic: &str, deletion: &TopicDeletion, dry_run: DryRun, json: bool) -> Result<()> {
    let TopicDeletion { brokers, queues, unconsumed, delayed_messages, .. } = deletion;
    let mut figures = Figures::new(json);
    let delayed_messages = figures.show("delayed messages", delayed_messages);
    let totals = Table::new(
        ["messages", "delayed_messages", "unconsumed"],
        [row![deletion.message_count(), delayed_messages, unconsumed]],
    );
    figures.warnings().for_each(|warning| super::warn(&warning));
    if json {
        let mut object = totals.to_objects().remove(0);
        object["topic"] = json!(topic);
        object["brokers"] = json!(brokers);
        object["queues"] = json!(queue_table(queues));
        return output::json_line(&dry_run.mark(object));
    }
    super::print_outcome("topic", topic, "would be deleted from", brokers)?;
    output::line("")?;
    totals.print_vertically()?;
    output::line("")?;
    queue_table(queues).print(false)?;
    dry_run.print_notice()
}

fn queue_table(queues: &[QueueState]) -> Table<5> {
    Table::new(
        ["broker", "queue_id", "start", "end", "last_stored_ms"],
        queues.iter().map(|it| row![it.queue.broker, it.queue.id, it.start, it.end, it.last_store_ms]),
    )
}

impl Settings for TopicOnBroker {
    fn broker(&self) -> &str {
        &self.broker
    }

    fn values(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("read_queues", self.read_queue_count.into()),
            ("write_queues", self.write_queue_count.into()),
            ("readable", self.readable.into()),
            ("writable", self.writable.into()),
            ("type", self.topic_type.to_string().into()),
        ]
    }
}

fn describe(topic: &str, details: &TopicDetails, json: bool) -> Result<()> {
    let brokers = Table::new(
        ["broker", "read_queues", "write_queues", "readable", "writable", "type"],
        details.brokers.iter().map(|it| {
            let topic_type = it.topic_type.to_string();
            row![it.broker, it.read_queue_count, it.write_queue_count, it.readable, it.writable, topic_type]
        }),
    );
    let queues = queue_table(&details.queues);
    if json {
        return output::json_line(
            &json!({ "topic": topic, "brokers": brokers, "queues": queues, "groups": details.groups }),
        );
    }
    Table::new(["topic", "groups"], [row![topic, details.groups]]).print_vertically()?;
    output::line("")?;
    brokers.print(false)?;
    output::line("")?;
    queues.print(false)
}
