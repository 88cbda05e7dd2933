//! Copying the messages that have used up their retries to their group's dead-letter topic.
//!
//! Each stays in flight until its copy is stored, so a failure or a crash can repeat a dead letter but never lose one.

use alloc::format;
use core::ops::Range;
use core::time::Duration;

use crate::broker::in_flight::{GroupQueue, Message, State};
use crate::broker::log::Origin;
use crate::broker::schedule::reader::Reader;
use crate::broker::schedule::services::Services;
use crate::broker::work::{Pending, ReaderId, Task};
use crate::message::name::DEAD_LETTER_PREFIX;
use crate::message::{MAX_PROPERTIES_BYTES, Record, property};
use crate::storage::{Error, Page};

/// How long a message waits whose dead-letter topic is not on disk yet.
const TOPIC_DELAY: Duration = Duration::from_millis(50);
/// How long one waits that could not be copied.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The messages that are being read, if any are.
#[derive(Default)]
pub(super) struct DeadLetters(Option<Reading>);

struct Reading {
    name: GroupQueue,
    /// Those that are still to be copied.
    offsets: Range<u64>,
    reader: Reader,
}

impl DeadLetters {
    /// Copies all that is at hand, as far as the log has room for it.
    pub(super) fn run(&mut self, services: &mut Services<'_>) {
        loop {
            if self.0.is_none() {
                self.0 = services.in_flight.poll_dead().map(|(name, offsets)| Reading {
                    reader: Reader::new(ReaderId::DeadLetters, name.name(), offsets.clone()),
                    name,
                    offsets,
                });
            }
            let Some(Reading { name, offsets, reader }) = &mut self.0 else { return };
            let Ok(head) = reader.head(services.env.now, services.log) else { return };
            // The reader has passed over these, which are damaged or have expired.
            finish(services, name, offsets.start..reader.offset().min(offsets.end));
            let Some(head) = head else {
                self.0 = None;
                continue;
            };
            reader.advance();
            offsets.start = reader.offset();
            copy(services, name, head.record());
        }
    }

    /// Messages that cannot be read wait, so that they do not hold up those of other queues.
    pub(super) fn handle_page(&mut self, services: &mut Services<'_>, page: Result<Page, Error>) {
        let now = services.env.now;
        if let Some(failed) = self.0.take_if(|reading| reading.reader.handle_page(now, page).is_err()) {
            postpone(services, &failed.name, failed.offsets, RETRY_DELAY);
        }
    }
}

/// Takes the end of a copy's append.
pub(super) fn handle_copied(services: &mut Services<'_>, name: &GroupQueue, offset: u64, result: Result<(), Error>) {
    match result {
        Ok(()) => {
            services.env.stats.dead_letters += 1;
            finish(services, name, offset..offset + 1);
            // Until that is in the journal, a crash would make a second dead letter.
            services.in_flight.save_with_next_batch();
        }
        Err(error) => fail(services, name, offset, &error),
    }
}

fn copy(services: &mut Services<'_>, name: &GroupQueue, record: Record<'_>) {
    let offset = record.queue_offset;
    let message = services.in_flight.get(name).and_then(|queue| queue.get(offset));
    // The group may have been reset meanwhile.
    let Some(Message { delivery_count, state: State::Dead, .. }) = message else { return };
    let topic = &format!("{DEAD_LETTER_PREFIX}{}", name.of.group);
    if let Err(refusal) = services.catalog.topics.ensure(services.env.now.unix_ms, topic, 1) {
        return fail(services, name, offset, &refusal.remark());
    }
    if !services.catalog.topics.is_saved(topic) {
        return postpone(services, name, offset..offset + 1, TOPIC_DELAY);
    }
    let reconsume_times = record.reconsume_times.saturating_add(delivery_count.into());
    let mut copy = Record { topic, queue_id: 0, reconsume_times, half_log_offset: 0, ..services.env.copy_of(record) };
    let mut properties = record.properties_for_retry();
    properties.set(property::DELAY, "0");
    // Apache leaves no room for these in the messages that it stores.
    if properties.as_str().len() <= MAX_PROPERTIES_BYTES {
        copy.properties = properties.view();
    }
    let then = Task::DeadLetter { queue: name.clone().into(), offset };
    services.log.append_until_durable(&copy, Origin::Schedule, Pending::Scheduled(then));
}

fn fail(services: &mut Services<'_>, name: &GroupQueue, offset: u64, reason: &dyn core::fmt::Display) {
    services.env.events.dead_letters_wait(services.env.now.monotonic, &name.of.group, reason);
    postpone(services, name, offset..offset + 1, RETRY_DELAY);
}

fn finish(services: &mut Services<'_>, name: &GroupQueue, offsets: Range<u64>) {
    services.in_flight.update(services.env, services.catalog, name, |queue| {
        for offset in offsets {
            if queue.get(offset).is_some_and(|message| message.state == State::Dead) {
                queue.finish(offset);
            }
        }
    });
}

/// After `delay`, these messages are judged by the group's limit anew.
fn postpone(services: &mut Services<'_>, name: &GroupQueue, offsets: Range<u64>, delay: Duration) {
    let until = services.env.now.monotonic + delay;
    services.in_flight.update(services.env, services.catalog, name, |queue| {
        for offset in offsets {
            if let Some(message) = queue.get(offset).filter(|message| message.state == State::Dead) {
                queue.put(offset, Message { until, ..message });
            }
        }
    });
}
