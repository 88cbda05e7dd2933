//! `ogive cluster`.

mod handover;
mod replicas;

use anyhow::{Result, ensure};
use ogive_tokio::admin::{AdminErrorKind, BrokerStatus, ReplicaSetQuery};

use super::table::{Table, row};
use super::{AdminArgs, warn};
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    replica_sets: ReplicaSetArgs,
    #[command(flatten)]
    common: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a slave the master of its replica set, under a controller
    Handover(handover::Args),
}

/// Where to look for replica sets, beyond what the registered brokers tell.
#[derive(Debug, clap::Args)]
pub(super) struct ReplicaSetArgs {
    /// The controllers, as host:port;host:port [default: each broker's controllerAddr]
    #[arg(long, global = true, value_name = "ADDRS")]
    controller: Option<String>,
    /// Also ask the controllers about this broker name, for when none of its brokers is registered
    #[arg(long, value_name = "NAME", requires = "controller")]
    broker: Vec<String>,
}

impl ReplicaSetArgs {
    pub(super) fn into_query(self) -> ReplicaSetQuery {
        let query = self.broker.into_iter().fold(ReplicaSetQuery::new(), ReplicaSetQuery::broker);
        match self.controller {
            Some(list) => query.controllers(list),
            None => query,
        }
    }
}

pub(crate) async fn run(Args { action, replica_sets, common }: Args) -> Result<()> {
    match action {
        Some(Action::Handover(args)) => handover::run(args, replica_sets.controller, &common).await,
        None => list(replica_sets.into_query(), &common).await,
    }
}

async fn list(query: ReplicaSetQuery, common: &AdminArgs) -> Result<()> {
    let admin = common.connect().await?;
    let (brokers, sets) = tokio::join!(admin.list_brokers(), admin.replica_sets(query));
    let brokers = brokers?;
    let sets = match sets {
        Ok(sets) => sets,
        Err(error) if error.kind() == AdminErrorKind::InvalidInput => return Err(error.into()),
        Err(error) => {
            warn(&format!("unknown replica sets: {error}"));
            Vec::new()
        }
    };

    let members = replicas::members(&sets);
    let table = Table::new(COLUMNS, brokers.iter().map(broker_row));
    if members.is_empty() {
        table.print(common.json)?;
    } else if common.json {
        replicas::merge(table.to_objects(), &members).iter().try_for_each(output::json_line)?;
    } else {
        table.print(false)?;
        output::line("")?;
        replicas::table(&members).print(false)?;
    }
    sets.iter().flat_map(replicas::warnings).for_each(|warning| warn(&warning));
    ensure!(
        brokers.iter().all(|broker| broker.figures.is_ok()),
        "not every broker answers; `ogive doctor` says what to check"
    );
    Ok(())
}

const COLUMNS: [&str; 9] =
    ["cluster", "broker", "id", "address", "version", "in_per_second", "out_per_second", "disk_percent", "error"];

fn broker_row(broker: &BrokerStatus) -> [serde_json::Value; 9] {
    let figures = broker.figures.as_ref().ok();
    row![
        broker.cluster,
        broker.name,
        broker.id,
        broker.address,
        figures.map(|figures| &figures.version),
        figures.map(|figures| figures.stored_per_second),
        figures.map(|figures| figures.pulled_per_second),
        figures.and_then(|figures| figures.disk_use).map(|share| share * 100.0),
        broker.figures.as_ref().err().map(ToString::to_string),
    ]
}
