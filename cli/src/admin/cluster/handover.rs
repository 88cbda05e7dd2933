//! `ogive cluster handover`.

use anyhow::{Context, Result};
use ogive_tokio::admin::{Handover, MasterChange};
use serde_json::json;

use crate::admin::AdminArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The name that the master and its slaves share
    broker_name: String,
    /// The REPLICA ID of the new master [default: the live slave in the sync-state set with the longest log]
    #[arg(long, value_name = "ID")]
    to: Option<u64>,
    /// Go on although allAckInSyncStateSet is off, which can lose messages, or the new master does not answer from here
    #[arg(long)]
    force: bool,
}

pub(super) async fn run(args: Args, controllers: Option<String>, common: &AdminArgs) -> Result<()> {
    let Args { broker_name: name, to, force } = args;
    let mut handover = Handover::new(&name).force(force);
    if let Some(id) = to {
        handover = handover.to(id);
    }
    if let Some(list) = controllers {
        handover = handover.controllers(list);
    }
    let MasterChange { previous_master_id, master_id, master_address, master_epoch, routed_after, .. } =
        common.connect().await?.hand_over(handover).await?;

    if common.json {
        output::json_line(&json!({
            "broker": name,
            "previous_master_id": previous_master_id,
            "master_id": master_id,
            "master_address": master_address,
            "master_epoch": master_epoch,
            "routed_after_seconds": routed_after.as_ref().ok().map(|waited| waited.as_secs_f64()),
        }))?;
    } else {
        let before = match previous_master_id {
            Some(previous) if previous == master_id => "as before".into(),
            Some(previous) => format!("in place of {previous}"),
            None => "after a time with none".into(),
        };
        let (name, address) = (Text(&name), Text(&master_address));
        output::line(format_args!(
            "{name} has the master {master_id} at {address}, {before}, at epoch {master_epoch}"
        ))?;
        if let Ok(waited) = &routed_after {
            output::line(format_args!("the name servers routed to it after {:.1} s", waited.as_secs_f64()))?;
        }
    }
    routed_after
        .map(drop)
        .context("the master is elected, but clients may not find it; `ogive doctor` says what to check")
}
