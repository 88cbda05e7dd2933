//! Progress that an orderly consumer lost with a lock before it was stored. The next commit reports it.

use alloc::collections::BTreeMap;
use core::mem;

use super::ConsumerError;
use super::lane::Lane;
use crate::message::Queue;

/// The newest loss of each queue, by the name that brokers know.
#[derive(Debug, Default)]
pub(super) struct Uncommitted(BTreeMap<Queue, Loss>);

#[derive(Debug)]
struct Loss {
    /// The offset after the last message that was handed out.
    end: u64,
    cause: ConsumerError,
}

impl Uncommitted {
    /// Notes what `lane` has handed out beyond its stored offset, if anything.
    pub(super) fn note(&mut self, lane: &Lane, cause: ConsumerError) {
        if lane.has_uncommitted() {
            self.0.insert(lane.source.on_wire.clone(), Loss { end: lane.window.handed_out_end, cause });
        }
    }

    pub(super) fn forget(&mut self, queue: &Queue) {
        self.0.remove(queue);
    }

    /// Forgets every loss, and reports the first that none of `lanes` has made up for by reading past it again.
    pub(super) fn take<'a>(&mut self, lanes: impl Iterator<Item = &'a Lane>) -> Result<(), ConsumerError> {
        let mut losses = mem::take(&mut self.0);
        for lane in lanes {
            if losses.get(&lane.source.on_wire).is_some_and(|loss| lane.position() >= Some(loss.end)) {
                losses.remove(&lane.source.on_wire);
            }
        }
        losses.into_values().next().map_or(Ok(()), |loss| Err(loss.cause))
    }
}
