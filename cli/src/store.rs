//! `ogive store`: checks, repairs and copies a data directory.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ogive_store::{Backup, Options, Problem, Repair, Report};
use serde_json::{Value, json};

use crate::broker_conf;
use crate::output::{self, Text};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Read the whole log, the queues and the documents, and say what is damaged; changes nothing
    Verify(Target),
    /// Rebuild the queues and the key index from the log
    Repair {
        #[command(flatten)]
        target: Target,
        /// Take the damaged records out of the log, and keep their bytes in DIR/ogive. All other messages keep their
        /// offsets
        #[arg(long, conflicts_with = "cut_at")]
        drop_damaged: bool,
        /// Cut a damaged log at the offset that verify names. All later messages leave the store, and their files are
        /// kept in DIR/ogive
        #[arg(long, value_name = "OFFSET")]
        cut_at: Option<u64>,
    },
    /// Copy a data directory, also one that a server is using
    Backup {
        #[command(flatten)]
        target: Target,
        /// The directory to make; it must be missing or empty
        destination: PathBuf,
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
        Command::Repair { target, drop_damaged: true, .. } => drop_damaged(&target),
        Command::Repair { target, cut_at, .. } => repair(&target, cut_at),
        Command::Backup { target, destination } => backup(&target, &destination),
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
        let Report { damaged_records, records_after_damage, log_end, .. } = report;
        bail!(
            "the log is damaged: restore the file, or give up the damaged records ({damaged_records}) with \
            `ogive store repair --drop-damaged`; `--cut-at {log_end}` gives up {records_after_damage} sound ones too"
        );
    }
    if report.queue_damage.is_some() {
        bail!("a queue is damaged: `ogive store repair` rebuilds it from the log, and loses nothing");
    }
    if !report.document_damage.is_empty() {
        bail!("a document is damaged: the next start restores it if its .bak is sound; if not, mend it or remove both");
    }
    Ok(())
}

fn repair(target: &Target, cut_at: Option<u64>) -> Result<()> {
    let repair = ogive_store::repair(target.options()?, cut_at)?;
    if !target.json {
        print_report(&repair.before)?;
    }
    print_repair(target, &repair, "cut the log there; the files as they were are in")
}

fn drop_damaged(target: &Target) -> Result<()> {
    let mut printed = Ok(());
    let repair = ogive_store::drop_damaged(target.options()?, |report| {
        if !target.json {
            printed = print_report(report);
        }
        let kept = report.records + report.records_after_damage;
        tracing::info!("dropping {} damaged records, and keeping {kept}", report.damaged_records);
    })?;
    printed?;
    print_repair(target, &repair, "dropped the damaged records; their bytes are in")
}

fn backup(target: &Target, destination: &Path) -> Result<()> {
    let backup = ogive_store::backup(target.options()?, destination)?;
    let Backup { messages, log_start, log_end, damaged_places, .. } = backup;
    let path = destination.to_string_lossy();
    if target.json {
        output::json_line(&json!({
            "path": path,
            "messages": messages,
            "log_start": log_start,
            "log_end": log_end,
            "damaged_places": damaged_places,
        }))?;
    } else {
        let path = Text(&path);
        output::line(format_args!("copied {messages} messages, from log offset {log_start} to {log_end}, to {path}"))?;
    }
    ensure!(
        damaged_places == 0,
        "the copy starts, but its log is damaged like the original's, in {damaged_places} places: see `ogive store verify`"
    );
    Ok(())
}

impl Target {
    fn options(&self) -> Result<Options> {
        let config = self.config.as_deref().map(broker_conf::read).transpose()?;
        let broker = config.unwrap_or_default().broker;
        broker_conf::check_owns_paths(&self.dir, &broker, |_| true)?;
        Ok(Options::new(&self.dir, &broker))
    }
}

fn print_report(report: &Report) -> Result<()> {
    let Report { records, log_start, log_end, damaged_records, records_after_damage, .. } = report;
    output::line(format_args!("{records} sound records, from log offset {log_start} to {log_end}"))?;
    if report.log_damage.is_some() {
        output::line(format_args!("{damaged_records} damaged and {records_after_damage} more sound records follow"))?;
    }
    for (what, problems) in [
        ("damaged record", report.log_damage.as_slice()),
        ("damaged queue", report.queue_damage.as_slice()),
        ("damaged document", &report.document_damage),
        ("unsynced record that the next start drops", report.torn_tail.as_slice()),
    ] {
        problems.iter().try_for_each(|problem| output::line(format_args!("{what}: {}", Text(&problem.to_string()))))?;
    }
    if report.leftovers.is_empty() { Ok(()) } else { output::line(report.leftovers) }
}

/// If the repair took something out of the log, this prints `kept` and then the folder that holds it.
fn print_repair(target: &Target, repair: &Repair, kept: &str) -> Result<()> {
    let kept_in = repair.kept_in.as_deref().map(Path::to_string_lossy);
    if target.json {
        return output::json_line(&json!({ "before": report_json(&repair.before), "kept_in": kept_in }));
    }
    if let Some(folder) = kept_in {
        output::line(format_args!("{kept} {}", Text(&folder)))?;
    }
    output::line("rebuilt the queues and the key index")
}

fn report_json(report: &Report) -> Value {
    let problem = |problem: &Problem| json!({ "file": problem.file.to_string_lossy(), "position": problem.position, "reason": problem.reason });
    json!({
        "records": report.records,
        "log_start": report.log_start,
        "log_end": report.log_end,
        "log_damage": report.log_damage.as_ref().map(problem),
        "damaged_records": report.damaged_records,
        "records_after_damage": report.records_after_damage,
        "document_damage": Vec::from_iter(report.document_damage.iter().map(problem)),
        "pending_timers": report.leftovers.timers,
        "popped_unacknowledged": report.leftovers.popped,
        "queue_damage": report.queue_damage.as_ref().map(problem),
        "torn_tail": report.torn_tail.as_ref().map(problem),
    })
}
