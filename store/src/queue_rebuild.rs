//! Giving the log's records their queue positions again.
//!
//! Each record claims a position, and that is nearly always the next of its queue. If it is not, then messages before
//! it were lost or have expired, or its topic was deleted and made again, or the claim itself is damaged, since no
//! checksum covers it. The next claim in the same queue tells which.

use std::collections::BTreeMap;

use ogive_core::storage::{Bounds, Entry, MAX_OFFSET, QueueName, StoredRecord};

use crate::contents::Contents;
use crate::directory::Unsynced;
use crate::error::Result;
use crate::queues::{Positions, QueueFiles};

/// The size in the entry of a lost message that has no filler to point at. No record is that short.
pub(crate) const LOST_SIZE: u32 = 1;

#[derive(Debug, Default)]
pub(crate) struct QueueRebuild {
    /// For each queue, a claim that did not fit and waits for the next.
    unresolved: BTreeMap<QueueName, Claim>,
    /// The newest filler or damaged place, at which the entries of lost messages point.
    newest_loss: Option<Entry>,
}

#[derive(Clone, Copy, Debug)]
struct Claim {
    position: u64,
    entry: Entry,
    loss_before: Option<Entry>,
}

impl QueueRebuild {
    pub(crate) fn record(&mut self, contents: &mut Contents, record: StoredRecord<'_>) -> Result<()> {
        let Some(topic) = live_topic(contents, record) else { return Ok(()) };
        let id = record.queue_id();
        let position = record.queue_offset();
        if !self.unresolved.is_empty()
            && let Some((name, claim)) = self.unresolved.remove_entry(&QueueName::new(topic, id))
        {
            resolve_claim(contents, &name, claim, Some(position))?;
        }
        let entry = record.indexed_properties().entry(&contents.directory.options().delay_levels);
        let queue = contents.queues.get_or_create(topic, id);
        if position == queue.bounds().max {
            queue.push(entry);
            contents.pending_entries += 1;
        } else {
            self.unresolved.insert(QueueName::new(topic, id), Claim { position, entry, loss_before: self.newest_loss });
        }
        Ok(())
    }

    /// Notes a place at which messages were lost.
    pub(crate) fn loss(&mut self, log_offset: u64, size: u32) {
        self.newest_loss = Some(Entry::new(log_offset, size, 0));
    }

    /// A damaged record keeps its position if that fits, so that no later message is given the same.
    pub(crate) fn damaged_record(&mut self, contents: &mut Contents, record: StoredRecord<'_>) -> Result<()> {
        let next = |topic| contents.queues.get(topic, record.queue_id()).map_or(0, |queue| queue.bounds().max);
        let fits = record.topic_name().is_ok_and(|topic| next(topic) == record.queue_offset());
        if fits { self.record(contents, record) } else { Ok(()) }
    }

    /// Takes the queues to where they are known to have ended at this point of the log, whatever was lost.
    pub(crate) fn reach(&mut self, contents: &mut Contents, known: &Positions) -> Result<()> {
        for (topic, queues) in known {
            for (&id, &(_, max)) in queues {
                let name = QueueName::new(topic.clone(), id);
                if let Some(claim) = self.unresolved.remove(&name) {
                    resolve_claim(contents, &name, claim, Some(max))?;
                }
                skip_to(contents, &name, max, self.newest_loss)?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self, contents: &mut Contents) -> Result<()> {
        self.unresolved.into_iter().try_for_each(|(name, claim)| resolve_claim(contents, &name, claim, None))
    }
}

/// The record's topic, if the record belongs in a queue.
fn live_topic<'a>(contents: &Contents, record: StoredRecord<'a>) -> Option<&'a str> {
    let topic = record.topic_name().ok().filter(|_| record.is_queued())?;
    contents.deletions.get(topic).is_none_or(|&deleted_at| record.log_offset() >= deleted_at).then_some(topic)
}

/// Gives a record whose claim did not fit its position, now that the next claim in its queue is known.
fn resolve_claim(contents: &mut Contents, name: &QueueName, claim: Claim, next_claim: Option<u64>) -> Result<()> {
    let bounds = contents.queues.get_or_create(&name.topic, name.id).bounds();
    let position = true_position(bounds, claim, next_claim);
    if position != Some(claim.position) {
        let log_offset = claim.entry.log_offset;
        let claimed = claim.position;
        tracing::warn!(queue = %name, log_offset, claimed, ?position, "a record's place in its queue is damaged");
    }
    let Some(position) = position else { return Ok(()) };
    if position < bounds.max {
        tracing::warn!(queue = %name, "a queue goes back from {} to {position}, as if its topic were new", bounds.max);
        cut_back_to(contents, name, position)?;
    } else {
        skip_to(contents, name, position, claim.loss_before)?;
    }
    contents.queues.get_or_create(&name.topic, name.id).push(claim.entry);
    contents.pending_entries += 1;
    Ok(())
}

/// Where a record belongs whose claim does not fit a queue with these bounds. `None` means in another queue.
fn true_position(Bounds { min, max }: Bounds, claim: Claim, next_claim: Option<u64>) -> Option<u64> {
    let claimed = claim.position;
    let is_empty = min == max;
    let is_plausible = |position| position < MAX_OFFSET;
    match next_claim.filter(|&next| is_plausible(next)) {
        // A topic that is made again starts at 0.
        Some(1) | None if claimed == 0 => Some(0),
        // The two claims agree with each other, and the next does not simply continue the queue.
        Some(next) if claimed < next && (claimed > max || next < max || is_empty) => Some(claimed),
        // The queue continues without this record.
        Some(next) if next == max => None,
        // The next claim leaves room for it.
        Some(next) => Some(max.max(next.saturating_sub(1))),
        // With no other claim, only expiry or a known loss explains a gap.
        None if is_plausible(claimed) && (is_empty || (claimed > max && claim.loss_before.is_some())) => Some(claimed),
        None => Some(max),
    }
}

/// Drops the queue's entries from `position` on. Apache's broker keeps no note that it has deleted a topic.
fn cut_back_to(contents: &mut Contents, name: &QueueName, position: u64) -> Result<()> {
    let queue = contents.queues.get_or_create(&name.topic, name.id);
    let on_disk = queue.on_disk();
    queue.continue_at(position);
    if position >= on_disk.max || on_disk.min == on_disk.max {
        return Ok(());
    }
    let mut unsynced = Unsynced::default();
    QueueFiles::new(&contents.directory, &name.topic, name.id).cut(position, &mut unsynced)?;
    unsynced.sync(&contents.directory)
}

/// Makes `position` the queue's next, if that lies ahead. The positions passed get entries that readers pass over.
pub(crate) fn skip_to(contents: &mut Contents, name: &QueueName, position: u64, loss: Option<Entry>) -> Result<()> {
    let Bounds { min, max } = contents.queues.get_or_create(&name.topic, name.id).bounds();
    if position <= max {
        return Ok(());
    }
    if min == max {
        contents.queues.get_or_create(&name.topic, name.id).continue_at(position);
        return Ok(());
    }
    let last = contents.queues.entries(&name.topic, name.id, max - 1..max)?.pop().map_or(0, |it| it.log_offset);
    // Only a damaged number can say that more messages were lost than the log has room for.
    if position - max > contents.log.end().saturating_sub(last) / StoredRecord::PREFIX_SIZE as u64 {
        return Ok(());
    }
    // Retention searches a queue by log offset, so those must not fall.
    let lost = loss.filter(|loss| loss.log_offset > last).unwrap_or(Entry::new(last, LOST_SIZE, 0));
    let queue = contents.queues.get_or_create(&name.topic, name.id);
    (max..position).for_each(|_| queue.push(lost));
    contents.pending_entries += (position - max) as usize;
    Ok(())
}
