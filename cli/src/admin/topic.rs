//! `ogive topic`.

use anyhow::Result;
use ogive_tokio::Admin;
use ogive_tokio::admin::{NewTopic, TopicChange, TopicDetails, TopicOnBroker};
use serde_json::{Value, json};

use super::AdminArgs;
use super::change::{Changes, Settings};
use super::table::{Table, row};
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
    /// Create a topic on each broker of a cluster, or change it
    Create(Create),
    /// Delete a topic and its messages
    Delete {
        topic: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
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
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("topic", &admin.list_topics().await?, all),
        Action::Describe { topic } => describe(&topic, &admin.describe_topic(&topic).await?, common.json),
        Action::Create(args) => create(&admin, args, common.json).await,
        Action::Delete { topic, cluster } => {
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
    if let Some(cluster) = args.cluster {
        new = new.cluster(cluster);
    }
    if let Some(broker) = args.broker {
        new = new.broker(broker);
    }
    let applied = admin.apply_topic(new).await.map_err(super::suggest_replace)?;

    applied.iter().for_each(warn_of_hidden_messages);
    let changes = Changes(applied.iter().map(|change| (change.before.as_ref(), &change.after)).collect());
    if !json {
        return changes.print("topic", &args.topic, args.replace);
    }
    let mut object = changes.to_json("topic", &args.topic);
    object["hidden_messages"] = json!(applied.iter().map(|change| change.hidden_messages).fold(0, u64::saturating_add));
    output::json_line(&object)
}

fn warn_of_hidden_messages(change: &TopicChange) {
    if let TopicChange { before: Some(before), hidden_messages: count @ 1.., .. } = change {
        super::warn(&format!(
            "{count} messages on {} are now hidden from consumers, in the queues from {} on; \
             `--queues {} --replace` makes them readable again",
            before.broker, change.after.read_queue_count, before.read_queue_count,
        ));
    }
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
        ]
    }
}

fn describe(topic: &str, details: &TopicDetails, json: bool) -> Result<()> {
    let brokers = Table::new(
        ["broker", "read_queues", "write_queues", "readable", "writable"],
        details
            .brokers
            .iter()
            .map(|it| row![it.broker, it.read_queue_count, it.write_queue_count, it.readable, it.writable]),
    );
    let queues = Table::new(
        ["broker", "queue_id", "start", "end", "last_stored_ms"],
        details.queues.iter().map(|it| row![it.queue.broker, it.queue.id, it.start, it.end, it.last_store_ms]),
    );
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
