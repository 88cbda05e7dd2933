//! What the commands that change a topic or a group share: `--dry-run`, and the settings before and after.

use anyhow::Result;
use serde_json::{Value, json};

use super::table::{Table, row};
use crate::output;

/// A topic's or a group's settings on one broker.
pub(super) trait Settings {
    fn broker(&self) -> &str;

    /// Each setting, under the name that `describe` gives it.
    fn values(&self) -> Vec<(&'static str, Value)>;
}

/// The settings on each broker, before and after. The first is `None` if the topic or group was new there.
pub(super) struct Changes<'a, S>(pub(super) Vec<(Option<&'a S>, &'a S)>);

impl<S: Settings> Changes<'_, S> {
    pub(super) fn brokers(&self) -> Vec<String> {
        self.0.iter().map(|(_, after)| after.broker().into()).collect()
    }

    pub(super) fn table(&self) -> Table<4> {
        let rows = self.0.iter().flat_map(|&(before, after)| {
            let before = before.map(S::values).unwrap_or_default();
            after.values().into_iter().enumerate().map(move |(index, (setting, value))| {
                row![after.broker(), setting, before.get(index).map(|(_, value)| value), value]
            })
        });
        Table::new(["broker", "setting", "before", "after"], rows)
    }

    /// Prints a line that confirms the change and, if `with_table`, the table.
    pub(super) fn print(&self, what: &str, name: &str, with_table: bool, dry_run: DryRun) -> Result<()> {
        super::print_outcome(what, name, if dry_run.is_on { "would be on" } else { "is on" }, &self.brokers())?;
        if with_table || dry_run.is_on {
            output::line("")?;
            self.table().print(false)?;
        }
        dry_run.print_notice()
    }

    pub(super) fn to_json(&self, what: &str, name: &str, dry_run: DryRun) -> Value {
        dry_run.mark(json!({ what: name, "brokers": self.brokers(), "settings": self.table() }))
    }
}

/// The flag of every command that can lose or move something.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct DryRun {
    /// Show what would happen, and change nothing
    #[arg(long = "dry-run")]
    pub(super) is_on: bool,
}

impl DryRun {
    /// Adds the key `dry_run` to the JSON object of a dry run.
    pub(super) fn mark(self, mut object: Value) -> Value {
        if self.is_on {
            object["dry_run"] = true.into();
        }
        object
    }

    /// Ends the text of a dry run.
    pub(super) fn print_notice(self) -> Result<()> {
        if self.is_on { output::line("\ndry run: nothing was changed") } else { Ok(()) }
    }
}

/// What a flag and its opposite ask for. They cannot both be given.
pub(super) fn switch(on: bool, off: bool) -> Option<bool> {
    (on || off).then_some(on)
}
