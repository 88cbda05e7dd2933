//! `ogive config`.

use anyhow::{Result, bail, ensure};
use ogive_tokio::admin::{BrokerSettings, SettingsUpdate};

use super::AdminArgs;
use super::table::{Table, row};
use crate::sources::parse_pair;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Only the brokers of this cluster; `set` needs it if there are several
    #[arg(short, long, global = true)]
    cluster: Option<String>,
    /// Only the master and slaves of this name, or the one process that advertises this host:port
    #[arg(short, long, global = true)]
    broker: Option<String>,
    #[command(flatten)]
    common: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show the settings in force, under their keys in broker.conf
    Show {
        /// Only these
        keys: Vec<String>,
    },
    /// Change settings that need no restart; a broker takes and saves all of them, or none
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_pair)]
        pairs: Vec<(String, String)>,
    },
}

pub(crate) async fn run(Args { action, cluster, broker, common }: Args) -> Result<()> {
    let admin = common.connect().await?;
    match action {
        Action::Show { keys } => {
            show(&admin.broker_settings(cluster.as_deref(), broker.as_deref()).await?, &keys, common.json)
        }
        Action::Set { pairs } => {
            let mut update =
                pairs.into_iter().fold(SettingsUpdate::new(), |update, (key, value)| update.set(key, value));
            if let Some(cluster) = cluster {
                update = update.cluster(cluster);
            }
            if let Some(broker) = broker {
                update = update.broker(broker);
            }
            let changes = admin.update_settings(update).await?;
            let rows = changes.iter().map(|it| row![it.broker, it.id, it.key, it.before, it.after]);
            Table::new(["broker", "id", "key", "before", "after"], rows).print(common.json)
        }
    }
}

/// Prints what there is, and then fails if a broker or a key is missing.
fn show(brokers: &[BrokerSettings], keys: &[String], json: bool) -> Result<()> {
    let is_wanted = |key: &str| keys.is_empty() || keys.iter().any(|wanted| wanted.eq_ignore_ascii_case(key));
    let all = brokers.iter().flat_map(|broker| broker.values.iter().flatten().map(move |pair| (broker, pair)));
    let found: Vec<_> = all.filter(|(_, (key, _))| is_wanted(key)).collect();
    if !found.is_empty() {
        let rows = found.iter().map(|(broker, (key, value))| row![broker.broker, broker.id, key, value]);
        Table::new(["broker", "id", "key", "value"], rows).print(json)?;
    }
    if let Some(error) = brokers.iter().find_map(|broker| broker.values.as_ref().err()) {
        bail!("{error}");
    }
    for wanted in keys {
        ensure!(
            found.iter().any(|(_, (key, _))| key.eq_ignore_ascii_case(wanted)),
            "no broker has a setting {wanted:?}"
        );
    }
    Ok(())
}
