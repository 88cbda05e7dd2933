//! Bringing the documents in line with the log, before a broker serves.

use alloc::vec::Vec;

use super::catalog::{Catalog, Document};
use super::common::{Environment, Event};
use super::log::Queues;
use super::schedule::lacks_logged_progress;
use crate::message::name::{SCHEDULE_TOPIC, TIMER_TOPIC};

/// `missing` are the documents that the store does not have, and `log_end` is known for a log in files.
pub(super) fn reconcile(
    env: &mut Environment,
    catalog: &mut Catalog,
    queues: &Queues,
    missing: &[Document],
    log_end: Option<u64>,
) {
    let now_ms = env.now.unix_ms;
    if env.config.is_slave() {
        // A crash may have come between storing a topic's records and saving the topic. All else comes from the master.
        return restore_topics(now_ms, catalog, queues, queues.topics());
    }
    if env.config.is_controller_mode() {
        // It may have been a slave, or a master whose topics were shrunk on purpose.
        let is_lost = |topic: &&str| catalog.topics.get(topic).is_none();
        let lost: Vec<_> = queues.topics().filter(is_lost).collect();
        restore_topics(now_ms, catalog, queues, lost);
    }
    for &document in missing {
        // From then on, its absence means that it was lost.
        catalog.save_later(document);
        if document == Document::Topics {
            restore_topics(now_ms, catalog, queues, queues.topics());
        }
        if let Some(consequence) = consequence_of_loss(document, queues) {
            env.events.push(Event::DocumentMissing { name: document.file_name(), consequence });
        }
    }
    clamp_to_log(now_ms, catalog, queues, log_end);
}

/// Takes back what the documents say of records that the log does not have, whose places new ones will get.
pub(super) fn clamp_to_log(now_ms: i64, catalog: &mut Catalog, queues: &Queues, log_end: Option<u64>) {
    if catalog.offsets.clamp_to_end(now_ms, |topic, queue_id| queues.bounds(topic, queue_id).max) {
        catalog.save_now(Document::Offsets);
    }
    if let Some(log_end) = log_end {
        catalog.topics.clamp_deletions(log_end);
    }
}

/// Makes every queue of `topics` readable that holds records.
fn restore_topics<'a>(now_ms: i64, catalog: &mut Catalog, queues: &Queues, topics: impl IntoIterator<Item = &'a str>) {
    for topic in topics {
        for (id, _) in queues.of_topic(topic).filter(|(_, bounds)| bounds.min < bounds.max) {
            catalog.topics.restore(now_ms, topic, id);
        }
    }
}

/// What the log cannot make up for. An empty log is a first start, which has lost nothing.
fn consequence_of_loss(document: Document, queues: &Queues) -> Option<&'static str> {
    queues.iter().next()?;
    match document {
        Document::Topics => Some("the topics that hold messages are made again, with default settings"),
        Document::Groups => Some("any settings of consumer groups are lost"),
        Document::Offsets if lacks_logged_progress(queues, TIMER_TOPIC) => {
            Some("consumer groups start as new ones do, and timers that have fired will fire again")
        }
        Document::Offsets => Some("consumer groups start as new ones do"),
        // Apache 4 and earlier releases have none.
        Document::RequestModes => None,
        Document::LevelOffsets => lacks_logged_progress(queues, SCHEDULE_TOPIC)
            .then_some("delayed messages that were delivered will be delivered again"),
    }
}
