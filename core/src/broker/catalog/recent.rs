//! The recent changes to topics and groups, which are saved in place of the whole tables.
//!
//! Each change has a serial number, and the document of a table names the last one that it includes. Later changes are
//! in two small documents, the *lists*. The first has the newest, and is saved for each change. When it is full they
//! are saved in the second, and when that is full the tables are saved. A start applies what a table's document lacks.
//!
//! A change is left out of a list only once a larger document has it on disk, so no order of writes can lose it.
//! Once the tables have every change the lists are emptied, so that none applies to a table that a user puts back.
//!
//! The log cannot serve for this: it refuses records on a slave and on a disk that is nearly full, and it expires.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::document::{Document, load};
use crate::broker::common::StartError;
use crate::wire::commands::{DataVersion, GroupTable, OtherFields, TopicTable};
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
    /// The lists that have changes in them, on disk or on the way there.
    filled_lists: BTreeSet<List>,
}

/// One of the two documents of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    First,
    Second,
}

/// A table as it is saved.
#[derive(Serialize)]
pub(super) struct WithLastChange<T> {
    #[serde(flatten)]
    pub(super) table: T,
    #[serde(rename = "ogiveLastChange")]
    pub(super) last_change: LastChange,
}

/// Says which changes a table includes. The lists are older than a table that another broker has changed, so they do
/// not apply to it. Apache's broker drops this when it saves. Release 0.1.0 keeps it, but advances the table's version.
#[derive(Serialize, Deserialize)]
pub(super) struct LastChange {
    serial: u64,
    /// That of the table when this was written.
    version: DataVersion,
}

impl RecentChanges {
    /// Applies the changes in `files` to the tables that were read from there.
    pub(super) fn replay(
        files: &BTreeMap<String, Bytes>,
        topics: &mut TopicTable,
        groups: &mut GroupTable,
    ) -> Result<Self, StartError> {
        let (mut changes, mut filled_lists) = (BTreeMap::new(), BTreeSet::new());
        for list in [List::Second, List::First] {
            let in_list: BTreeMap<u64, Change> = load(list.file_name(), files)?;
            if !in_list.is_empty() {
                filled_lists.insert(list);
            }
            changes.extend(in_list);
        }
        let in_topics = last_included(&topics.other, topics.version);
        let in_groups = last_included(&groups.other, groups.version);
        let last_saved = changes.keys().copied().chain(in_topics).chain(in_groups).max().unwrap_or(0);
        for (serial, change) in changes {
            let included = if change.definitions() == Some(Document::Topics) { in_topics } else { in_groups };
            if included.is_some_and(|included| included < serial) {
                apply(change, topics, groups);
            }
        }
        // Nothing of an earlier run is relied on, so the first change has both tables saved.
        let last_serial = last_saved.saturating_add(1);
        Ok(Self {
            changes: BTreeMap::new(),
            last_serial,
            last_forgotten: last_serial,
            last_in_second: 0,
            last_in_topics: 0,
            last_in_groups: 0,
            filled_lists,
        })
    }

    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    /// What to save with a table that has every change so far, and this `version`.
    pub(super) fn last_change(&self, version: DataVersion) -> LastChange {
        LastChange { serial: self.last_serial, version }
    }

    pub(super) fn has_filled_lists(&self) -> bool {
        !self.filled_lists.is_empty()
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

    /// The smallest list that saves the changes, and its content.
    pub(super) fn fill_list(&mut self) -> (List, Vec<u8>) {
        let newest = self.changes.iter().rev().take_while(|&(&serial, _)| serial > self.last_in_second);
        let newest = BTreeMap::from_iter(newest.take(MAX_IN_FIRST + 1));
        let (list, content) = if newest.len() <= MAX_IN_FIRST {
            (List::First, json::to_vec(&newest))
        } else {
            (List::Second, json::to_vec(&self.changes))
        };
        self.filled_lists.insert(list);
        (list, content)
    }

    /// A list that the tables on disk have made needless, and the content that empties it.
    pub(super) fn empty_list(&mut self) -> Option<(List, Vec<u8>)> {
        if !(self.is_empty() && self.is_complete()) {
            return None;
        }
        self.filled_lists.pop_first().map(|list| (list, json::to_vec(&self.changes)))
    }

    /// Notes that the changes up to `serial` are on disk in `list`.
    pub(super) fn handle_saved(&mut self, list: List, serial: u64) {
        if list == List::Second {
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

impl List {
    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::First => "ogiveCatalog1.json",
            Self::Second => "ogiveCatalog2.json",
        }
    }
}

/// Takes the [`LastChange`] out of a table that was just read.
pub(super) fn remove_last_change(other: &mut OtherFields) {
    other.0.remove(LAST_CHANGE_KEY);
}

/// The last change in a table of this `version`, if the lists apply to it.
fn last_included(other: &OtherFields, version: DataVersion) -> Option<u64> {
    let last_change = LastChange::deserialize(other.0.get(LAST_CHANGE_KEY)?).ok()?;
    (last_change.version == version).then_some(last_change.serial)
}

/// No limit applies, since the change was answered.
fn apply(change: Change, topics: &mut TopicTable, groups: &mut GroupTable) {
    // Apache's slaves look only at the version. Every start advances that of the topics.
    if change.definitions() == Some(Document::Groups) {
        groups.version.advance(groups.version.changed_ms);
    }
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
