//! The recent changes to topics and groups, which are saved in place of the whole tables.
//!
//! Each change has a serial number, and the document of a table names the last one that it includes. Later changes are
//! in two small documents. The first has the newest, and is saved for each change. When it is full they are saved in the
//! second, and when that is full the tables are saved. A start applies what a table's document lacks.
//!
//! A change is left out of a document only once a larger one that has it is on disk, so no order of writes can lose it.
//!
//! The log cannot serve for this: it refuses records on a slave and on a disk that is nearly full, and it expires.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;
use serde::Serialize;

use super::change::Change;
use super::document::{Document, load};
use crate::broker::common::StartError;
use crate::wire::commands::{GroupTable, OtherFields, TopicTable};
use crate::wire::json;

const MAX_IN_FIRST: usize = 32;
const MAX_IN_SECOND: usize = 1024;
/// The member of a table's document that [`WithLastChange`] adds.
const LAST_CHANGE_KEY: &str = "ogiveLastChange";

pub(super) struct RecentChanges {
    /// By serial number, the changes that the tables on disk lack.
    changes: BTreeMap<u64, Arc<Change>>,
    last_serial: u64,
    /// Changes up to this one may be missing from `changes`, so only the whole tables can save them.
    last_forgotten: u64,
    /// The last change in each of these documents on disk.
    last_in_second: u64,
    last_in_topics: u64,
    last_in_groups: u64,
}

/// One of the two documents of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    First,
    Second,
}

/// A table as it is saved. Apache's broker drops the number when it saves, which rightly voids the changes.
#[derive(Serialize)]
pub(super) struct WithLastChange<T> {
    #[serde(flatten)]
    pub(super) table: T,
    #[serde(rename = "ogiveLastChange")]
    pub(super) serial: u64,
}

impl RecentChanges {
    /// Applies the changes in `files` to the tables that were read from there. Also returns the tables that lacked any.
    pub(super) fn replay(
        files: &BTreeMap<String, Bytes>,
        topics: &mut TopicTable,
        groups: &mut GroupTable,
    ) -> Result<(Self, Vec<Document>), StartError> {
        let mut changes: BTreeMap<u64, Change> = load(Level::Second.file_name(), files)?;
        changes.append(&mut load(Level::First.file_name(), files)?);
        let (in_topics, in_groups) = (take_last_change(&mut topics.other), take_last_change(&mut groups.other));
        let last_saved = changes.keys().copied().chain(in_topics).chain(in_groups).max().unwrap_or(0);
        let mut outdated = Vec::new();
        for (serial, change) in changes {
            let Some(document) = change.definitions() else { continue };
            let included = if document == Document::Topics { in_topics } else { in_groups };
            if included.is_some_and(|included| included < serial) {
                apply(change, topics, groups);
                outdated.push(document);
            }
        }
        // Nothing of an earlier run is relied on, so the first change has both tables saved.
        let last_serial = last_saved.saturating_add(1);
        let recent = Self {
            changes: BTreeMap::new(),
            last_serial,
            last_forgotten: last_serial,
            last_in_second: 0,
            last_in_topics: 0,
            last_in_groups: 0,
        };
        Ok((recent, outdated))
    }

    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    pub(super) fn push(&mut self, change: Arc<Change>) {
        self.last_serial = self.last_serial.saturating_add(1);
        self.changes.insert(self.last_serial, change);
        if self.changes.len() > MAX_IN_SECOND {
            self.changes.clear();
            self.last_forgotten = self.last_serial;
        }
    }

    /// Whether these changes are all that the tables on disk lack. If not, both tables must be saved.
    pub(super) fn is_complete(&self) -> bool {
        self.last_in_topics.min(self.last_in_groups) >= self.last_forgotten
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether the topics or the groups on disk may lack a change.
    pub(super) fn is_outdated(&self, document: Document) -> bool {
        let last_included = if document == Document::Topics { self.last_in_topics } else { self.last_in_groups };
        last_included < self.last_forgotten || self.changes.values().any(|it| it.definitions() == Some(document))
    }

    /// The smallest document that saves the changes, and its content.
    pub(super) fn render(&self) -> (Level, Vec<u8>) {
        let newest = self.changes.iter().rev().take_while(|&(&serial, _)| serial > self.last_in_second);
        let newest = BTreeMap::from_iter(newest.take(MAX_IN_FIRST + 1));
        if newest.len() <= MAX_IN_FIRST {
            (Level::First, json::to_vec(&newest))
        } else {
            (Level::Second, json::to_vec(&self.changes))
        }
    }

    /// Notes that the changes up to `serial` are on disk in `level`.
    pub(super) fn handle_saved(&mut self, level: Level, serial: u64) {
        if level == Level::Second {
            self.last_in_second = serial;
        }
    }

    /// Notes that `document` is on disk as it was after the change `serial`.
    pub(super) fn handle_table_saved(&mut self, document: Document, serial: u64) {
        match document {
            Document::Topics => self.last_in_topics = serial,
            Document::Groups => self.last_in_groups = serial,
            _ => return,
        }
        self.changes.retain(|&of_change, change| of_change > serial || change.definitions() != Some(document));
    }
}

impl Level {
    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::First => "ogiveCatalog1.json",
            Self::Second => "ogiveCatalog2.json",
        }
    }
}

/// Takes the number of the last change out of a table that was just read.
pub(super) fn take_last_change(other: &mut OtherFields) -> Option<u64> {
    other.0.remove(LAST_CHANGE_KEY)?.as_u64()
}

/// No limit applies, since the change was answered.
fn apply(change: Change, topics: &mut TopicTable, groups: &mut GroupTable) {
    match change {
        Change::Topic(topic) => drop(topics.topics.insert(topic.name.clone(), topic)),
        Change::TopicDeleted(topic) => drop(topics.topics.remove(&topic)),
        Change::Group(group) => drop(groups.groups.insert(group.name.clone(), group)),
        Change::GroupDeleted(group) => {
            groups.groups.remove(&group);
            groups.forbidden.remove(&group);
        }
        Change::RequestMode(_) | Change::Offset { .. } | Change::OtherDocument => {}
    }
}
