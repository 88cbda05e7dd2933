//! `ogive doctor`.

use anyhow::{Result, bail};
use ogive_tokio::admin::{Check, Stage, Verdict};
use serde_json::json;

use super::AdminArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic to check; without one, every broker, topic and group is checked
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    common: AdminArgs,
}

pub(crate) async fn run(Args { topic, common }: Args) -> Result<()> {
    let checks = common.connect().await?.diagnose(topic.as_deref()).await?;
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
        _ => "other",
    }
}
