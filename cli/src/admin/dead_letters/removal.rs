//! `ogive dead-letters redrive` and `purge`.

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ogive_tokio::Admin;
use ogive_tokio::admin::{DeadLetterCounts, Paged};
use serde_json::json;

use super::RemovalArgs;
use crate::output::{self, Text};
use crate::signals::StopSignals;

#[derive(Clone, Copy)]
pub(super) enum Removal {
    Redrive,
    Purge,
}

/// Shows only on a terminal.
struct Progress {
    bar: ProgressBar,
    /// After the last step that has ended.
    counts: Option<DeadLetterCounts>,
}

impl Removal {
    pub(super) async fn run(self, admin: &Admin, args: &RemovalArgs, json: bool) -> Result<()> {
        let (group, filter) = (&args.selection.group, args.selection.filter());
        let steps = match self {
            _ if args.dry_run => admin.count_dead_letters(group, filter),
            Self::Redrive => admin.redrive_dead_letters(group, filter),
            Self::Purge => admin.purge_dead_letters(group, filter),
        };
        let mut progress = Progress::new();
        let ended = progress.follow(steps, self).await;
        progress.bar.finish_and_clear();
        let Some(counts) = progress.counts else { return ended };
        if args.dry_run && ended.is_err() {
            return ended;
        }
        // The exit status must tell of a failure even if nobody reads the output.
        let printed = self.print(args, counts, json);
        if let Err(error) = ended {
            bail!("{error:#}; run the command again to go on");
        }
        ensure!(counts.unreadable == 0, "{} dead letters were damaged or had expired", counts.unreadable);
        printed
    }

    fn print(self, args: &RemovalArgs, counts: DeadLetterCounts, json: bool) -> Result<()> {
        let DeadLetterCounts { waiting, selected, passed_over, removed, moved, unreadable, .. } = counts;
        let (group, done) = (&args.selection.group, self.participle());
        if json {
            return output::json_line(&json!({
                "group": group,
                "dry_run": args.dry_run,
                "waiting": waiting,
                "selected": selected,
                "passed_over": passed_over,
                done: removed,
                "moved": moved,
                "unreadable": unreadable,
            }));
        }
        let (count, others, verb) = match args.dry_run {
            true => (selected, passed_over, "would be"),
            false => (removed, moved, "were"),
        };
        output::line(format_args!("{count} of {waiting} dead letters of {} {verb} {done}", Text(group)))?;
        if others > 0 {
            output::line(format_args!("{others} others {verb} moved to the end of the list"))?;
        }
        Ok(())
    }

    fn participle(self) -> &'static str {
        match self {
            Self::Redrive => "redriven",
            Self::Purge => "purged",
        }
    }
}

impl Progress {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}").expect("the template is valid");
        Self { bar: ProgressBar::no_length().with_style(style), counts: None }
    }

    /// A signal lets the step that is under way end, so that the next run repeats nothing. A second one does not.
    async fn follow(&mut self, mut steps: Paged<DeadLetterCounts>, removal: Removal) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        let mut is_interrupted = false;
        loop {
            tokio::select! {
                biased;
                step = steps.next() => {
                    let Some(counts) = step.transpose()? else { return Ok(()) };
                    self.show(counts, removal);
                    ensure!(!is_interrupted, "interrupted");
                }
                () = signals.next() => {
                    ensure!(!is_interrupted, "interrupted in the middle of a step");
                    is_interrupted = true;
                }
            }
        }
    }

    fn show(&mut self, counts: DeadLetterCounts, removal: Removal) {
        let (position, length, label) = match counts.removed + counts.moved {
            0 => (counts.checked, counts.waiting, "checked"),
            _ => (counts.removed, counts.selected, removal.participle()),
        };
        self.bar.update(|bar| {
            bar.set_len(length);
            bar.set_pos(position);
        });
        self.bar.set_message(label);
        self.counts = Some(counts);
    }
}
