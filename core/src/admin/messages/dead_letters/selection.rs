//! The first part of a redrive or a purge: finding out which dead letters its filter selects. It changes nothing.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::DeadLetterFilter;
use super::backlog::{self, Backlog};
use crate::admin::Plan;
use crate::admin::messages::found::records;
use crate::admin::messages::span::{Pulled, Span};
use crate::client::Namespace;

/// How far a redrive or a purge has come.
///
/// It first checks the waiting dead letters against its filter. Then it removes those that are selected, and moves
/// those that are passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterCounts {
    /// How many dead letters were waiting at the start. Later ones are left alone.
    pub waiting: u64,
    /// How many of them have been checked.
    pub checked: u64,
    /// How many of those the filter selects.
    pub selected: u64,
    /// How many others lie before a selected one in their queue. They stay dead letters, but must move to its end.
    pub passed_over: u64,
    /// How many of the selected ones have been redriven or purged.
    pub removed: u64,
    /// How many of those passed over have been moved.
    pub moved: u64,
    /// How many could not be copied, and no longer wait: they are damaged, or retention removed them meanwhile.
    pub unreadable: u64,
}

pub(super) struct Selection {
    pub filter: DeadLetterFilter,
    pub namespace: Namespace,
    pub counts: DeadLetterCounts,
    /// The backlogs that are checked and have a selected dead letter. Each ends with its last one.
    pub selected: VecDeque<Backlog>,
    /// The other backlogs, each with the part of it that is yet to be checked.
    unchecked: VecDeque<(Backlog, Span)>,
}

impl Selection {
    pub(super) fn new(backlogs: Vec<Backlog>, filter: DeadLetterFilter, namespace: Namespace) -> Self {
        let waiting = backlogs.iter().map(|backlog| backlog.span.len()).sum();
        let with_nothing_selected = |mut backlog: Backlog| {
            let unchecked = backlog.span.clone();
            backlog.span.offsets.end = backlog.span.offsets.start;
            (backlog, unchecked)
        };
        let unchecked = backlogs.into_iter().filter(|it| !it.span.is_empty()).map(with_nothing_selected).collect();
        let counts = DeadLetterCounts { waiting, ..DeadLetterCounts::default() };
        Self { filter, namespace, counts, selected: VecDeque::new(), unchecked }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.unchecked.is_empty()
    }

    /// Checks the next dead letters, with at most one pull.
    pub(super) fn check_next(mut self) -> Plan<Self> {
        let Some((mut backlog, mut unchecked)) = self.unchecked.pop_front() else { return Plan::done(self) };
        if self.filter.matches_all() {
            let count = unchecked.len().min(self.room());
            backlog.span.offsets.end += count;
            self.counts.selected += count;
        } else if !unchecked.is_empty() && self.room() > 0 {
            return backlog::pull(&unchecked).map(move |pulled| {
                self.select(&mut backlog.span, &pulled);
                self.counts.checked += pulled.next_offset - unchecked.offsets.start;
                unchecked.offsets.start = pulled.next_offset;
                self.unchecked.push_front((backlog, unchecked));
                self
            });
        }
        self.counts.checked += unchecked.len();
        self.selected.extend(Some(backlog).filter(|backlog| !backlog.span.is_empty()));
        Plan::done(self)
    }

    /// Extends `span` to the last of the pulled dead letters that is selected.
    fn select(&mut self, span: &mut Span, pulled: &Pulled) {
        for letter in records(&span.broker, &pulled.records).flatten() {
            if self.room() > 0 && self.filter.matches(&letter, &self.namespace) {
                self.counts.selected += 1;
                self.counts.passed_over += letter.queue_offset.saturating_sub(span.offsets.end);
                span.offsets.end = letter.queue_offset.saturating_add(1);
            }
        }
    }

    /// How many more the filter's limit allows.
    fn room(&self) -> u64 {
        self.filter.max_count() - self.counts.selected
    }
}
