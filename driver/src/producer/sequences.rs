//! The callers that wait to add a send to a sequence.
//!
//! They wait apart from the submission queue, so that a sequence without room holds up no other send.

use std::collections::{BTreeMap, HashMap};
use std::task::{Context, Waker};

use ogive_core::producer::Sequence;

use crate::engine::{Deferred, register};

/// The callers of each sequence, by their order of arrival. Only the first may add its send.
#[derive(Default)]
pub(super) struct SequenceWaiters {
    by_sequence: HashMap<Sequence, BTreeMap<Place, Option<Waker>>>,
    places_given: u64,
}

/// Names a caller that waits. None is given twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64);

impl SequenceWaiters {
    /// Whether no caller has waited longer. One that has not had to wait has no place.
    pub(super) fn is_next(&self, sequence: &Sequence, place: Option<Place>) -> bool {
        self.by_sequence.get(sequence).and_then(|waiters| waiters.keys().next()) == place.as_ref()
    }

    /// Whether the caller at `place` was removed by [`fail_all`](Self::fail_all).
    pub(super) fn has_failed(&self, sequence: &Sequence, place: Place) -> bool {
        !self.by_sequence.get(sequence).is_some_and(|waiters| waiters.contains_key(&place))
    }

    /// Has a caller wait at its place, or at the end if it has none yet. Returns that place.
    pub(super) fn wait(&mut self, sequence: &Sequence, place: Option<Place>, context: &Context<'_>) -> Place {
        let place = place.unwrap_or_else(|| {
            self.places_given += 1;
            Place(self.places_given)
        });
        register(self.by_sequence.entry(sequence.clone()).or_default().entry(place).or_default(), context);
        place
    }

    pub(super) fn leave(&mut self, sequence: &Sequence, place: Place, deferred: &mut Deferred) {
        let Some(waiters) = self.by_sequence.get_mut(sequence) else { return };
        waiters.remove(&place);
        if waiters.is_empty() {
            self.by_sequence.remove(sequence);
        }
        self.wake_next(sequence, deferred);
    }

    pub(super) fn wake_next(&mut self, sequence: &Sequence, deferred: &mut Deferred) {
        let next = self.by_sequence.get_mut(sequence).and_then(|waiters| waiters.values_mut().next());
        deferred.wake(next.and_then(Option::take));
    }

    /// Removes and wakes the callers of a sequence in which an earlier send has failed.
    pub(super) fn fail_all(&mut self, sequence: &Sequence, deferred: &mut Deferred) {
        for waker in self.by_sequence.remove(sequence).into_iter().flat_map(BTreeMap::into_values) {
            deferred.wake(waker);
        }
    }

    /// The same for every sequence for which `has_failed` holds.
    pub(super) fn fail_where(&mut self, has_failed: impl Fn(&Sequence) -> bool, deferred: &mut Deferred) {
        for (_, waiters) in self.by_sequence.extract_if(|sequence, _| has_failed(sequence)) {
            waiters.into_values().for_each(|waker| deferred.wake(waker));
        }
    }
}
