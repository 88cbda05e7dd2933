//! Whether each group is told to pull or to POP a topic, if it asks the broker for its queues.

use core::mem;

use crate::broker::common::Refusal;
use crate::wire::commands::{RequestModeSetting, RequestModeTable};

const MAX_SETTINGS: usize = 30_000;

/// `messageRequestMode.json`.
pub(crate) struct RequestModes {
    table: RequestModeTable,
    has_changed: bool,
}

impl RequestModes {
    pub(super) fn new(table: RequestModeTable) -> Self {
        Self { table, has_changed: false }
    }

    pub(crate) fn get(&self, group: &str, topic: &str) -> Option<&RequestModeSetting> {
        self.table.settings.get(topic)?.get(group)
    }

    pub(crate) fn put(&mut self, setting: RequestModeSetting) -> Result<(), Refusal> {
        let count: usize = self.table.settings.values().map(|groups| groups.len()).sum();
        if count >= MAX_SETTINGS && self.get(&setting.group, &setting.topic).is_none() {
            return Err(Refusal::error(format_args!("the broker has its limit of {MAX_SETTINGS} request modes")));
        }
        self.table.settings.entry(setting.topic.clone()).or_default().insert(setting.group.clone(), setting);
        self.has_changed = true;
        Ok(())
    }

    /// Forgets the mode of each group and topic that `is_gone` picks.
    pub(crate) fn remove(&mut self, is_gone: impl Fn(&str, &str) -> bool) {
        self.table.settings.retain(|topic, groups| {
            let count = groups.len();
            groups.retain(|group, _| !is_gone(group, topic));
            self.has_changed |= groups.len() < count;
            !groups.is_empty()
        });
    }

    pub(super) fn table(&self) -> &RequestModeTable {
        &self.table
    }

    pub(super) fn adopt(&mut self, table: RequestModeTable) {
        self.has_changed |= self.table != table;
        self.table = table;
    }

    pub(super) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }
}
