//! Documents that are saved between checkpoints and not with a sync, so that no sender waits for them.

use std::collections::BTreeMap;

use ogive_core::storage::Content;

#[derive(Debug, Default)]
pub(crate) struct BackgroundSaves {
    /// Each with the log's end when it came. It may refer to any record before that.
    waiting: BTreeMap<&'static str, (u64, Content)>,
    running: Option<&'static str>,
}

impl BackgroundSaves {
    pub(crate) fn insert(&mut self, name: &'static str, log_end: u64, content: Content) {
        self.waiting.insert(name, (log_end, content));
    }

    /// Drops a document that has not been started, because a newer one has come for the next sync.
    pub(crate) fn cancel(&mut self, name: &str) {
        self.waiting.remove(name);
    }

    /// Starts a document whose records are `synced`, unless an older one is among those `for_sync`.
    pub(crate) fn start(&mut self, synced: u64, for_sync: &BTreeMap<&str, Content>) -> Option<(&'static str, Content)> {
        let (&name, _) =
            self.waiting.iter().find(|&(name, (log_end, _))| *log_end <= synced && !for_sync.contains_key(name))?;
        self.running = Some(name);
        self.waiting.remove(name).map(|(_, content)| (name, content))
    }

    pub(crate) fn finish(&mut self) {
        self.running = None;
    }

    /// Whether one of the files `for_sync` is being written, so that the sync must wait.
    pub(crate) fn is_writing_any(&self, for_sync: &BTreeMap<&str, Content>) -> bool {
        self.running.is_some_and(|name| for_sync.contains_key(name))
    }
}
