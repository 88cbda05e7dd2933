//! `ogive store`: checks and repairs a data directory that no server is using.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ogive_store::{Options, Problem, Report};
use serde_json::{Value, json};

use crate::broker_conf;
use crate::output::{self, Text};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Read the whole log and the queues, and name the first damaged record; changes nothing
    Verify(Target),
    /// Rebuild the queues and the key index from the log
    Repair {
        #[command(flatten)]
        target: Target,
        /// Cut a damaged log at the offset that verify names. All later messages leave the store, and their files are
        /// kept in DIR/ogive
        #[arg(long, value_name = "OFFSET")]
        cut_at: Option<u64>,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Target {
    /// The data directory, Ogive's or Apache's
    dir: PathBuf,
    /// The broker's broker.conf, if it moves the log or changes the delay levels or the index
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        Command::Verify(target) => verify(&target),
        Command::Repair { target, cut_at } => repair(&target, cut_at),
    }
}

fn verify(target: &Target) -> Result<()> {
    let report = ogive_store::verify(target.options()?)?;
    if target.json {
        output::json_line(&report_json(&report))?;
    } else {
        print_report(&report)?;
    }
    if report.log_damage.is_some() {
        let end = report.log_end;
        bail!(
            "the log is damaged: restore the file, or give up all from there on with `ogive store repair --cut-at {end}`"
        );
    }
    if report.queue_damage.is_some() {
        bail!("a queue is damaged: `ogive store repair` rebuilds it from the log, and loses nothing");
    }
    Ok(())
}

fn repair(target: &Target, cut_at: Option<u64>) -> Result<()> {
    let repair = ogive_store::repair(target.options()?, cut_at)?;
    let kept_in = repair.kept_in.as_deref().map(|folder| folder.to_string_lossy());
    if target.json {
        return output::json_line(&json!({ "before": report_json(&repair.before), "kept_in": kept_in }));
    }
    print_report(&repair.before)?;
    if let Some(folder) = kept_in {
        output::line(format_args!("cut the log there; the files as they were are in {}", Text(&folder)))?;
    }
    output::line("rebuilt the queues and the key index")
}

impl Target {
    fn options(&self) -> Result<Options> {
        let config = self.config.as_deref().map(broker_conf::read).transpose()?;
        let broker = config.unwrap_or_default().broker;
        broker_conf::check_owns_log(&self.dir, &broker)?;
        Ok(Options::new(&self.dir, &broker))
    }
}

fn print_report(report: &Report) -> Result<()> {
    let Report { records, log_start, log_end, .. } = report;
    output::line(format_args!("{records} sound records, from log offset {log_start} to {log_end}"))?;
    for (what, problem) in [
        ("damaged record", &report.log_damage),
        ("damaged queue", &report.queue_damage),
        ("unsynced record that the next start drops", &report.torn_tail),
    ] {
        if let Some(problem) = problem {
            output::line(format_args!("{what}: {}", Text(&problem.to_string())))?;
        }
    }
    Ok(())
}

fn report_json(report: &Report) -> Value {
    let problem =
        |it: &Problem| json!({ "file": it.file.to_string_lossy(), "position": it.position, "reason": it.reason });
    json!({
        "records": report.records,
        "log_start": report.log_start,
        "log_end": report.log_end,
        "log_damage": report.log_damage.as_ref().map(problem),
        "queue_damage": report.queue_damage.as_ref().map(problem),
        "torn_tail": report.torn_tail.as_ref().map(problem),
    })
}
