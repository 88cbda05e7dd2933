//! `ogive doctor`.

use anyhow::{Result, bail};
use ogive_tokio::admin::{Check, Stage, Verdict};
use serde_json::json;

use super::AdminArgs;
use super::cluster::ReplicaSetArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic to check; without one, every broker, topic and group is checked
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    replica_sets: ReplicaSetArgs,
    #[command(flatten)]
    common: AdminArgs,
}

pub(crate) async fn run(Args { topic, replica_sets, common }: Args) -> Result<()> {
    let checks = common.connect().await?.diagnose_with(topic.as_deref(), replica_sets.into_query()).await?;
    for check in &checks {
        let Check { finding, advice, .. } = check;
        let step = step(check.stage);
        let verdict = match check.verdict {
            Verdict::Pass => "ok",
            Verdict::Warning => "warning",
            Verdict::Failure => "failed",
        };
        if common.json {
            output::json_line(&json!({ "step": step, "verdict": verdict, "finding": finding, "advice": advice }))?;
        } else {
            output::line(format_args!("{verdict:7}  {step:11}  {}", Text(finding)))?;
            if let Some(advice) = advice {
                // It is indented to the column of the finding.
                output::line(format_args!("{:22}{}", "", Text(advice)))?;
            }
        }
    }
    match checks.iter().find(|check| check.verdict == Verdict::Failure) {
        Some(first) => bail!("the {} step failed", step(first.stage)),
        None => Ok(()),
    }
}

fn step(stage: Stage) -> &'static str {
    match stage {
        Stage::NameServer => "name server",
        Stage::Route => "route",
        Stage::Broker => "broker",
        Stage::Permissions => "permissions",
        Stage::Consumers => "consumers",
        Stage::Controller => "controller",
        Stage::Replicas => "replicas",
        _ => "other",
    }
}
