//! `ogive topic`.

use anyhow::Result;
use ogive_tokio::admin::{NewTopic, TopicDetails};
use serde_json::json;

use super::Common;
use super::table::{Table, row};
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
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
    Create {
        topic: String,
        /// How many queues it has on each broker
        #[arg(short, long, default_value_t = 8)]
        queues: u32,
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
        /// If it exists, give it these settings; fewer queues hide the messages in the others
        #[arg(long)]
        replace: bool,
    },
    /// Delete a topic and its messages
    Delete {
        topic: String,
        /// The cluster; needed only if there are several
        #[arg(short, long)]
        cluster: Option<String>,
    },
}

pub(crate) async fn run(Args { action, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::List { all } => common.print_list("topic", &admin.list_topics().await?, all),
        Action::Describe { topic } => describe(&topic, &admin.describe_topic(&topic).await?, common.json),
        Action::Create { topic, queues, no_read, no_write, cluster, broker, replace } => {
            let new = NewTopic::new(&topic).queue_count(queues).access(!no_read, !no_write).replace(replace);
            let new = broker.into_iter().fold(cluster.into_iter().fold(new, NewTopic::cluster), NewTopic::broker);
            let brokers = admin.create_topic(new).await.map_err(super::suggest_replace)?;
            common.print_change("topic", &topic, "is on", &brokers)
        }
        Action::Delete { topic, cluster } => {
            let brokers = admin.delete_topic(&topic, cluster.as_deref()).await?;
            common.print_change("topic", &topic, "is deleted from", &brokers)
        }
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
