//! What `topic create` and `group create` did: each setting on each broker, before and after.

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

    /// Prints a line that confirms the change and, with `--replace`, the table.
    pub(super) fn print(&self, what: &str, name: &str, replace: bool) -> Result<()> {
        super::print_outcome(what, name, "is on", &self.brokers())?;
        if replace {
            output::line("")?;
            self.table().print(false)?;
        }
        Ok(())
    }

    pub(super) fn to_json(&self, what: &str, name: &str) -> Value {
        json!({ what: name, "brokers": self.brokers(), "settings": self.table() })
    }
}
