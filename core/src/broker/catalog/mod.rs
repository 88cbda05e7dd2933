//! The tables that outlive the process: topics, groups, offsets and request modes. Each is saved as a JSON file of
//! Apache's `config` folder, which is called a document.

mod change;
mod deletions;
mod document;
mod groups;
mod loading;
mod offsets;
mod recent;
mod request_modes;
mod shared_map;
#[cfg(test)]
mod tests;
mod topics;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::panic::RefUnwindSafe;
use core::time::Duration;

pub(crate) use change::Change;
pub(crate) use document::Document;
pub(crate) use groups::{Groups, SYSTEM_GROUP_PREFIX};
pub(crate) use loading::Documents;
pub use loading::check_document;
pub(crate) use offsets::{CancellationsPosition, JournalPosition, LevelOffsets, Offsets};
use recent::{List, RecentChanges, WithLastChange};
use request_modes::RequestModes;
use serde::Serialize;
pub(crate) use shared_map::SharedMap;
pub(crate) use topics::{Snapshot, TIMER_QUEUE_COUNT, Topics};

use crate::broker::common::Refusal;
use crate::broker::config::BrokerConfig;
use crate::message::name;
use crate::storage::Content;
use crate::wire::json::{self, JsonError};
use crate::{Instant, Now};

/// The documents that say which topics and groups there are.
const DEFINITIONS: [Document; 2] = [Document::Topics, Document::Groups];
/// Up to this many entries, a table is rendered at once, and is saved whole for each change.
const MAX_SMALL_TABLE: usize = 64;
/// From this many on, saving the offsets takes longer than a sender should wait for a sync.
const MANY_OFFSETS: usize = 10_000;

/// The tables, and when each must be saved. A table notes its own changes, so no caller can forget to have it saved.
pub(crate) struct Catalog {
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) offsets: Offsets,
    pub(crate) level_offsets: LevelOffsets,
    pub(crate) request_modes: RequestModes,
    /// In the order of [`Document::ALL`].
    states: [State; Document::ALL.len()],
    recent: RecentChanges,
    /// Whether the recent changes are saved with the next batch.
    is_recent_due: bool,
    /// In controller mode, the changes that are to be appended to the log. Each save takes them.
    for_slaves: Option<Vec<Arc<Change>>>,
    /// How many saves of the topics or the groups the store has in hand.
    definition_save_count: usize,
    offset_timer: Timer,
    level_timer: Timer,
}

/// How a document stands to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Current,
    /// It is saved when its timer is next due, because it changes too often for more, or because a save has failed.
    Stale,
    /// It goes to the store with the next batch, but nothing waits for it.
    DueInBackground,
    /// It is saved with the next batch: once, however many changes it has seen.
    Due,
}

struct Timer {
    due: Instant,
    interval: Duration,
}

/// A document on its way to the store.
#[derive(Debug)]
pub(crate) struct Save {
    pub(crate) is_in_background: bool,
    target: Target,
    /// The last change to a topic or a group before it.
    serial: u64,
    /// The topics that a crash can no longer lose after it.
    topics: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Table(Document),
    Recent(List),
}

impl Catalog {
    pub(crate) fn new(now: Now, config: &BrokerConfig, documents: Documents) -> Self {
        let timer = |interval| Timer { due: now.monotonic + interval, interval };
        let mut catalog = Self {
            states: [State::Current; Document::ALL.len()],
            topics: Topics::new(now.unix_ms, config, documents.topics),
            groups: Groups::new(config, documents.groups),
            offsets: documents.offsets,
            level_offsets: documents.level_offsets,
            request_modes: RequestModes::new(documents.request_modes),
            recent: documents.recent,
            is_recent_due: false,
            for_slaves: config.is_controller_mode().then(Vec::new),
            definition_save_count: 0,
            offset_timer: timer(config.consumer_offset_save_interval),
            level_timer: timer(config.delay_offset_save_interval),
        };
        if catalog.recent.has_filled_lists() {
            catalog.save_outdated_tables();
        }
        catalog
    }

    /// Follows a change of the settings from `old` to `new`.
    pub(crate) fn reconfigure(&mut self, now: Now, old: &BrokerConfig, new: &BrokerConfig) {
        self.topics.reconfigure(now.unix_ms, old, new);
        self.groups.reconfigure(new);
        self.offset_timer.set_interval(now.monotonic, new.consumer_offset_save_interval);
        self.level_timer.set_interval(now.monotonic, new.delay_offset_save_interval);
    }

    /// Stores an offset that a client has sent.
    pub(crate) fn commit(
        &mut self,
        now_ms: i64,
        group: &str,
        topic: &str,
        queue_id: u32,
        offset: u64,
    ) -> Result<(), Refusal> {
        name::check_group(group)?;
        self.topics.require(topic)?;
        if group.starts_with(SYSTEM_GROUP_PREFIX) && name::is_system_topic(topic) {
            return Err(Refusal::forbidden("that offset is the broker's own place in a system topic"));
        }
        self.offsets.check_room(group, topic, queue_id)?;
        self.offsets.set(now_ms, group, topic, queue_id, offset);
        Ok(())
    }

    /// A document as a slave or a tool gets it.
    pub(crate) fn render(&self, document: Document) -> Vec<u8> {
        match document {
            Document::Topics => json::to_vec(self.topics.table()),
            Document::Groups => json::to_vec(self.groups.table()),
            Document::Offsets => json::to_vec(&self.offsets),
            Document::LevelOffsets => json::to_vec(&self.level_offsets),
            Document::RequestModes => json::to_vec(self.request_modes.table()),
        }
    }

    /// Replaces a table by the one in a master's document.
    pub(crate) fn adopt(&mut self, now_ms: i64, document: Document, content: &[u8]) -> Result<(), JsonError> {
        match document {
            Document::Topics => self.topics.adopt(now_ms, json::from_slice(content)?),
            Document::Groups => self.groups.adopt(json::from_slice(content)?),
            Document::Offsets => self.offsets.adopt(json::from_slice(content)?),
            Document::LevelOffsets => self.level_offsets.adopt(json::from_slice(content)?),
            Document::RequestModes => self.request_modes.adopt(json::from_slice(content)?),
        }
        Ok(())
    }

    /// Saves `document` with the batch that is being filled, so that the sync of that batch covers it.
    pub(crate) fn save_now(&mut self, document: Document) {
        self.states[document as usize] = State::Due;
    }

    pub(crate) fn save_later(&mut self, document: Document) {
        let state = &mut self.states[document as usize];
        *state = State::Stale.max(*state);
    }

    /// Saves now those of `documents` that would wait for their timer.
    pub(crate) fn save_if_stale(&mut self, documents: &[Document]) {
        self.collect_changes();
        for &document in documents {
            if self.states[document as usize] == State::Stale {
                self.save_now(document);
            }
        }
    }

    /// Has the topics and groups saved, and returns whether a crash would still lose a change to them.
    pub(crate) fn save_definitions(&mut self) -> bool {
        self.save_if_stale(&DEFINITIONS);
        self.definition_save_count > 0
            || self.is_recent_due
            || DEFINITIONS.iter().any(|&it| self.states[it as usize] == State::Due)
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        self.offset_timer.due.min(self.level_timer.due)
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.offset_timer.restart_if_due(now) {
            self.collect_changes();
            let offsets_state = &mut self.states[Document::Offsets as usize];
            if *offsets_state == State::Stale && self.offsets.len() >= MANY_OFFSETS {
                *offsets_state = State::DueInBackground;
            }
            self.save_if_stale(&[Document::Topics, Document::Groups, Document::Offsets, Document::RequestModes]);
            // Apache's broker and earlier releases read only the tables, so those never stay behind for long.
            if !self.recent.is_empty() {
                self.save_outdated_tables();
            }
        }
        if self.level_timer.restart_if_due(now) {
            self.save_if_stale(&[Document::LevelOffsets]);
        }
    }

    /// The next document to go to the store, and its content.
    #[inline]
    pub(crate) fn poll_save(&mut self) -> Option<(Save, Content)> {
        self.collect_changes();
        let due = Document::ALL.into_iter().find(|&document| self.states[document as usize] > State::Stale);
        let is_in_background = due.is_some_and(|document| self.states[document as usize] == State::DueInBackground);
        let (target, content) = if let Some(document) = due {
            self.states[document as usize] = State::Current;
            (Target::Table(document), self.content(document))
        } else {
            let (list, content) =
                if mem::take(&mut self.is_recent_due) { self.recent.fill_list() } else { self.recent.empty_list()? };
            (Target::Recent(list), content.into())
        };
        if target.definitions().is_empty() {
            self.tell_slaves(Change::OtherDocument);
        } else {
            self.definition_save_count += 1;
        }
        let topics = target.definitions().contains(&Document::Topics).then(|| self.topics.snapshot());
        Some((Save { is_in_background, target, serial: self.recent.last_serial(), topics }, content))
    }

    /// Takes the end of a save.
    pub(crate) fn handle_saved(&mut self, Save { target, serial, topics, .. }: Save, has_succeeded: bool) {
        self.definition_save_count -= usize::from(!target.definitions().is_empty());
        match (target, has_succeeded) {
            (Target::Table(document), true) => self.recent.handle_table_saved(document, serial),
            (Target::Recent(list), true) => self.recent.handle_saved(list, serial),
            (Target::Table(document), false) => self.save_later(document),
            (Target::Recent(_), false) => DEFINITIONS.into_iter().for_each(|document| self.save_later(document)),
        }
        if let Some(snapshot) = topics.filter(|_| has_succeeded) {
            self.topics.handle_saved(snapshot);
        }
    }

    /// What is saved of a table now.
    fn content(&self, document: Document) -> Content {
        match document {
            Document::Topics => {
                let table = self.topics.table().clone();
                let last_change = self.recent.last_change(table.version);
                content_of(WithLastChange { table, last_change }, self.topics.len())
            }
            Document::Groups => {
                let table = self.groups.table().clone();
                let last_change = self.recent.last_change(table.version);
                content_of(WithLastChange { table, last_change }, self.groups.len())
            }
            Document::Offsets => content_of(self.offsets.clone(), self.offsets.len()),
            Document::LevelOffsets | Document::RequestModes => self.render(document).into(),
        }
    }

    /// Has a change to a topic or a group saved with the next batch, in the cheapest way.
    fn save_change(&mut self, change: Arc<Change>) {
        self.recent.push(change.clone());
        let is_small = self.topics.len() + self.groups.len() <= MAX_SMALL_TABLE;
        self.is_recent_due = !is_small && self.recent.is_complete();
        if !self.is_recent_due {
            self.save_outdated_tables();
        }
        if let Some(for_slaves) = &mut self.for_slaves {
            for_slaves.push(change);
        }
    }

    fn save_outdated_tables(&mut self) {
        for document in DEFINITIONS {
            if self.recent.is_outdated(document) {
                self.save_now(document);
            }
        }
    }

    fn collect_changes(&mut self) {
        while let Some(change) = self.topics.pop_changed().or_else(|| self.groups.pop_changed()) {
            self.save_change(change.into());
        }
        if self.topics.take_change() {
            self.save_now(Document::Topics);
        }
        if self.groups.take_change() {
            self.save_now(Document::Groups);
        }
        if self.request_modes.take_change() {
            self.save_now(Document::RequestModes);
        }
        if self.offsets.take_change() {
            self.save_later(Document::Offsets);
        }
        if self.level_offsets.take_change() {
            self.save_later(Document::LevelOffsets);
        }
    }
}

impl Save {
    pub(crate) fn file_name(&self) -> &'static str {
        match self.target {
            Target::Table(document) => document.file_name(),
            Target::Recent(list) => list.file_name(),
        }
    }
}

impl Target {
    /// Those of the [`DEFINITIONS`] whose changes it saves.
    fn definitions(self) -> &'static [Document] {
        match self {
            Self::Table(Document::Topics) => &[Document::Topics],
            Self::Table(Document::Groups) => &[Document::Groups],
            Self::Table(_) => &[],
            Self::Recent(_) => &DEFINITIONS,
        }
    }
}

impl Timer {
    fn set_interval(&mut self, now: Instant, interval: Duration) {
        *self = Self { due: self.due.min(now + interval), interval };
    }

    fn restart_if_due(&mut self, now: Instant) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.due = now + self.interval;
        }
        is_due
    }
}

/// Leaves the rendering of a large `snapshot` to the store, so that no send waits for it.
fn content_of(snapshot: impl Serialize + Send + Sync + RefUnwindSafe + 'static, entry_count: usize) -> Content {
    if entry_count <= MAX_SMALL_TABLE {
        json::to_vec(&snapshot).into()
    } else {
        Content::Deferred(Arc::new(move || json::to_vec(&snapshot)))
    }
}
