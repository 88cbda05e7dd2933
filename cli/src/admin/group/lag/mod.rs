//! `ogive group lag`.

mod view;
mod watch;

use std::time::Duration;

use anyhow::{Result, ensure};
use ogive_tokio::Admin;
use view::{Format, View};

use crate::admin::warn;
use crate::output;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    group: String,
    /// Only the queues of this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Only the group's totals; with --json, one object for the group in place of one for each queue
    #[arg(short, long)]
    summary: bool,
    /// Show it again and again, with messages in and out per second, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The pause between two reports, in seconds or as in 500ms
    #[arg(long, value_name = "TIME", default_value = "2", value_parser = parse_interval, requires = "watch")]
    interval: Duration,
    /// Stop after this many reports
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..), requires = "watch")]
    count: Option<u64>,
}

pub(super) async fn run(admin: &Admin, args: Args, json: bool) -> Result<()> {
    let Args { group, topic, summary, watch, interval, count } = args;
    let format = Format { group: &group, summary, json };
    let ask = async || admin.lag_report(&group, topic.as_deref()).await;
    if watch {
        return watch::run(ask, format, interval, count).await;
    }
    let report = ask().await?;
    let View { lines, warnings } = format.view(&report, None);
    warnings.iter().for_each(|warning| warn(warning));
    lines.iter().try_for_each(output::line)?;
    ensure!(report.failed_brokers.is_empty(), "not every broker answers; `ogive doctor` says what to check");
    Ok(())
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let interval = seconds.or_else(|| humantime::parse_duration(text).ok());
    let limits = Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);
    interval.filter(|interval| limits.contains(interval)).ok_or("expected a time from 10ms to 24h, such as 5 or 500ms")
}
