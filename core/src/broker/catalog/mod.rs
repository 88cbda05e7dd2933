//! The tables that outlive the process: topics, groups, offsets and request modes. Each is saved as a JSON file of
//! Apache's `config` folder, which is called a document.

mod change;
mod deletions;
mod document;
mod groups;
mod offsets;
mod request_modes;
mod topics;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

pub(crate) use change::Change;
pub use document::check_document;
pub(crate) use document::{Document, Documents};
pub(crate) use groups::{Groups, SYSTEM_GROUP_PREFIX};
pub(crate) use offsets::{CancellationsPosition, JournalPosition, LevelOffsets, Offsets};
use request_modes::RequestModes;
pub(crate) use topics::{Snapshot, TIMER_QUEUE_COUNT, Topics};

use crate::broker::common::Refusal;
use crate::broker::config::BrokerConfig;
use crate::message::name;
use crate::wire::json::{self, JsonError};
use crate::{Instant, Now};

/// The documents that say which topics and groups there are.
const DEFINITIONS: [Document; 2] = [Document::Topics, Document::Groups];

/// The tables, and when each must be saved. A table notes its own changes, so no caller can forget to have it saved.
pub(crate) struct Catalog {
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) offsets: Offsets,
    pub(crate) level_offsets: LevelOffsets,
    pub(crate) request_modes: RequestModes,
    /// In the order of [`Document::ALL`].
    states: [State; Document::ALL.len()],
    /// The changes for slaves that topics and groups do not note themselves. Each save takes them.
    other_changes: Vec<Change>,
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
    /// It is saved with the next batch: once, however many changes it has seen.
    Due,
}

struct Timer {
    due: Instant,
    interval: Duration,
}

/// A document on its way to the store.
#[derive(Debug)]
pub(crate) enum Save {
    /// With the topics that it holds.
    Topics(Box<Snapshot>),
    Other(Document),
}

impl Catalog {
    pub(crate) fn new(now: Now, config: &BrokerConfig, documents: Documents) -> Self {
        let timer = |interval| Timer { due: now.monotonic + interval, interval };
        Self {
            topics: Topics::new(now.unix_ms, config, documents.topics),
            groups: Groups::new(config, documents.groups),
            offsets: documents.offsets,
            level_offsets: documents.level_offsets,
            request_modes: RequestModes::new(documents.request_modes),
            states: [State::Current; Document::ALL.len()],
            other_changes: Vec::new(),
            definition_save_count: 0,
            offset_timer: timer(config.consumer_offset_save_interval),
            level_timer: timer(config.delay_offset_save_interval),
        }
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

    /// A document as it would be saved now.
    pub(crate) fn render(&self, document: Document) -> Vec<u8> {
        match document {
            Document::Topics => self.topics.render(),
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
        self.definition_save_count > 0 || DEFINITIONS.iter().any(|&it| self.states[it as usize] == State::Due)
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        self.offset_timer.due.min(self.level_timer.due)
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.offset_timer.restart_if_due(now) {
            self.save_if_stale(&[Document::Topics, Document::Groups, Document::Offsets, Document::RequestModes]);
        }
        if self.level_timer.restart_if_due(now) {
            self.save_if_stale(&[Document::LevelOffsets]);
        }
    }

    /// The next document to go to the store, and its content.
    #[inline]
    pub(crate) fn poll_save(&mut self) -> Option<(Save, Vec<u8>)> {
        self.collect_changes();
        let document = Document::ALL.into_iter().find(|&document| self.states[document as usize] == State::Due)?;
        self.states[document as usize] = State::Current;
        self.definition_save_count += usize::from(DEFINITIONS.contains(&document));
        let save = match document {
            Document::Topics => Save::Topics(self.topics.snapshot().into()),
            other => Save::Other(other),
        };
        Some((save, self.render(document)))
    }

    /// Takes the end of a save.
    pub(crate) fn handle_saved(&mut self, save: Save, has_succeeded: bool) {
        self.definition_save_count -= usize::from(DEFINITIONS.contains(&save.document()));
        match save {
            _ if !has_succeeded => self.save_later(save.document()),
            Save::Topics(snapshot) => self.topics.handle_saved(*snapshot),
            Save::Other(_) => {}
        }
    }

    fn collect_changes(&mut self) {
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
    pub(crate) fn document(&self) -> Document {
        match self {
            Self::Topics(_) => Document::Topics,
            Self::Other(document) => *document,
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

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;
    use core::iter;

    use super::*;

    fn catalog() -> Catalog {
        let documents = Documents::load(&BTreeMap::new()).unwrap();
        Catalog::new(Now::new(Duration::ZERO, Duration::ZERO), &BrokerConfig::default(), documents)
    }

    fn saves(catalog: &mut Catalog) -> Vec<Document> {
        iter::from_fn(|| catalog.poll_save()).map(|(save, _)| save.document()).collect()
    }

    #[test]
    fn topics_are_saved_at_once_and_offsets_on_their_timer() {
        let mut catalog = catalog();
        catalog.topics.ensure(0, "a", 1).unwrap();
        catalog.topics.ensure(0, "b", 1).unwrap();
        catalog.offsets.set(0, "g", "a", 0, 7);
        assert_eq!(saves(&mut catalog), [Document::Topics]);
        for expected in [&[Document::Offsets][..], &[]] {
            catalog.handle_timeout(catalog.next_deadline());
            assert_eq!(saves(&mut catalog), expected);
        }
    }

    #[test]
    fn a_failed_save_of_the_groups_is_repeated_for_a_slave_that_must_vouch_for_them() {
        let mut catalog = catalog();
        catalog.groups.ensure(0, "g").unwrap();
        for has_succeeded in [false, true] {
            assert!(catalog.save_definitions());
            let (save, _) = catalog.poll_save().unwrap();
            assert!(catalog.save_definitions());
            catalog.handle_saved(save, has_succeeded);
        }
        assert!(!catalog.save_definitions());
    }

    #[test]
    fn a_topic_counts_as_saved_only_after_a_save_that_has_worked() {
        let mut catalog = catalog();
        catalog.topics.ensure(0, "a", 1).unwrap();
        for has_succeeded in [false, true] {
            let (save, _) = catalog.poll_save().unwrap();
            catalog.handle_saved(save, has_succeeded);
            assert_eq!(catalog.topics.is_saved("a"), has_succeeded);
            assert!(catalog.poll_save().is_none());
            catalog.handle_timeout(catalog.next_deadline());
        }
    }
}
