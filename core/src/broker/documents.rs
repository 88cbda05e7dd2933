//! The tables that outlive the process, as the JSON files of Apache's `config` folder.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::delay::{LevelOffsets, TIMER_TOPIC, lacks_logged_progress};
use super::offsets::Offsets;
use super::{Broker, BrokerConfig, Event, Refusal, StartError};
use crate::message::name::SCHEDULE_TOPIC;
use crate::remoting::{Responder, Response};
use crate::storage::Request;
use crate::wire::commands::{GroupTable, TopicTable};
use crate::wire::json;
use crate::{Instant, Now};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Document {
    Topics,
    Groups,
    Offsets,
    DelayOffsets,
}

impl Document {
    const ALL: [Self; 4] = [Self::Topics, Self::Groups, Self::Offsets, Self::DelayOffsets];

    fn file_name(self) -> &'static str {
        match self {
            Self::Topics => "topics.json",
            Self::Groups => "subscriptionGroup.json",
            Self::Offsets => "consumerOffset.json",
            Self::DelayOffsets => "delayOffset.json",
        }
    }

    fn load<T: DeserializeOwned + Default>(self, files: &BTreeMap<String, Bytes>) -> Result<T, StartError> {
        let name = self.file_name();
        let Some(content) = files.get(name) else { return Ok(T::default()) };
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        json::from_slice(content).map_err(|error| StartError::Document { name, error })
    }
}

/// Checks that a broker could start with `content` in the file `name`. A file that it does not read always passes.
#[doc(hidden)]
pub fn check_document(name: &str, content: &[u8]) -> Result<(), StartError> {
    Saved::load(&[(name.into(), Bytes::copy_from_slice(content))].into()).map(drop)
}

/// What the last run left.
pub(super) struct Saved {
    pub(super) topics: TopicTable,
    pub(super) groups: GroupTable,
    pub(super) offsets: Offsets,
    pub(super) delay_offsets: LevelOffsets,
    pub(super) missing: Vec<Document>,
}

impl Saved {
    pub(super) fn load(files: &BTreeMap<String, Bytes>) -> Result<Self, StartError> {
        let mut offsets: Offsets = Document::Offsets.load(files)?;
        offsets.recount();
        Ok(Self {
            topics: Document::Topics.load(files)?,
            groups: Document::Groups.load(files)?,
            offsets,
            delay_offsets: Document::DelayOffsets.load(files)?,
            missing: Document::ALL.into_iter().filter(|document| !files.contains_key(document.file_name())).collect(),
        })
    }
}

/// Which documents are behind their tables.
pub(super) struct Documents {
    /// These go out with the next batch, once each, however many changes it saw.
    due: BTreeSet<Document>,
    /// These change too often for that, or failed to be saved, and wait for their timer.
    stale: BTreeSet<Document>,
    next_offset_save: Instant,
    next_delay_save: Instant,
}

impl Documents {
    pub(super) fn new(now: Now, config: &BrokerConfig) -> Self {
        Self {
            due: BTreeSet::new(),
            stale: BTreeSet::new(),
            next_offset_save: now.monotonic + config.consumer_offset_save_interval,
            next_delay_save: now.monotonic + config.delay_offset_save_interval,
        }
    }

    /// Saves `document` with the batch that is being filled, so that `Journal::after_sync` covers it.
    pub(super) fn save_now(&mut self, document: Document) {
        self.due.insert(document);
    }

    pub(super) fn save_later(&mut self, document: Document) {
        self.stale.insert(document);
    }

    pub(super) fn next_deadline(&self) -> Instant {
        self.next_offset_save.min(self.next_delay_save)
    }
}

impl Broker {
    /// Derives what it can of the documents that the broker has started without, and reports what it cannot.
    pub(super) fn make_up_for(&mut self, missing: &[Document]) {
        let has_messages = self.queues.iter().next().is_some();
        for &document in missing {
            // From then on, its absence means that it was lost.
            self.documents.save_later(document);
            let consequence = match document {
                Document::Topics if has_messages => {
                    self.restore_topics_from_queues();
                    "the topics that hold messages are made again, with default settings"
                }
                Document::Groups if has_messages => "any settings of consumer groups are lost",
                Document::Offsets if has_messages && lacks_logged_progress(&self.queues, TIMER_TOPIC) => {
                    "consumer groups start as new ones do, and timers that have fired will fire again"
                }
                Document::Offsets if has_messages => "consumer groups start as new ones do",
                Document::DelayOffsets if lacks_logged_progress(&self.queues, SCHEDULE_TOPIC) => {
                    "delayed messages that were delivered will be delivered again"
                }
                _ => continue,
            };
            self.report(Event::DocumentMissing { name: document.file_name(), consequence });
        }
    }

    /// A document as it would be saved now.
    pub(super) fn render(&self, document: Document) -> Vec<u8> {
        match document {
            Document::Topics => json::to_vec(self.topics.table()),
            Document::Groups => json::to_vec(self.groups.table()),
            Document::Offsets => json::to_vec(&self.offsets),
            Document::DelayOffsets => json::to_vec(&self.lanes.level_offsets()),
        }
    }

    /// Answers with code 0 once every change so far is on disk and known to the name servers.
    pub(super) fn answer_when_saved(&mut self, to: Responder) {
        self.save_if_stale(&[Document::Topics, Document::Groups]);
        self.journal.after_sync(move |broker, saved| match saved {
            Ok(()) => broker.when_routable(move |broker| broker.answer(to, Response::success())),
            Err(error) => broker.refuse(to, Refusal::error(error)),
        });
    }

    pub(super) fn save_progress_if_due(&mut self) {
        let now = self.now.monotonic;
        if self.documents.next_deadline() <= now && self.lanes.has_unlogged_progress() {
            self.log_lane_progress();
        }
        if self.documents.next_offset_save <= now {
            self.documents.next_offset_save = now + self.config.consumer_offset_save_interval;
            self.commit_transaction_cursors();
            self.save_if_stale(&[Document::Topics, Document::Groups, Document::Offsets]);
            // After a failed sync, records stay hidden until another, which no send may come to ask for.
            if self.queues.unsynced_count() > 0 {
                self.journal.after_sync(|_, _| {});
            }
        }
        if self.documents.next_delay_save <= now {
            self.documents.next_delay_save = now + self.config.delay_offset_save_interval;
            self.save_if_stale(&[Document::DelayOffsets]);
        }
    }

    pub(super) fn save_everything(&mut self) {
        self.commit_transaction_cursors();
        self.documents.due.extend(Document::ALL);
        self.save_changed_documents();
    }

    pub(super) fn save_changed_documents(&mut self) {
        for document in mem::take(&mut self.documents.due) {
            self.documents.stale.remove(&document);
            let content = self.render(document).into();
            self.journal.push(Request::Save { name: document.file_name(), content }, |_| {});
            let topics = (document == Document::Topics).then(|| self.snapshot_topics());
            self.journal.after_sync(move |broker, saved| match (saved, topics) {
                (Ok(()), Some(topics)) => broker.topics_saved(topics),
                (Ok(()), None) => {}
                (Err(_), _) => broker.documents.save_later(document),
            });
        }
    }

    pub(super) fn save_if_stale(&mut self, documents: &[Document]) {
        let Documents { due, stale, .. } = &mut self.documents;
        due.extend(documents.iter().filter(|document| stale.contains(document)));
    }
}
