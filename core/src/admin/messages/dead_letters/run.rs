//! A redrive or a purge, one step at a time.
//!
//! A step pulls up to 32 dead letters from the start of a backlog, stores the copies that they need, and only then
//! advances the backlog's offset. So a run that ends at any point loses nothing, and the next repeats at most one step.
//!
//! The offset cannot skip a dead letter. One that the filter passes over is therefore copied to the end of its queue,
//! where the next run finds it.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::backlog::{self, Backlog};
use super::selection::Selection;
use super::{DeadLetterCounts, copy};
use crate::admin::Plan;
use crate::admin::messages::Page;
use crate::admin::messages::found::records;
use crate::admin::messages::span::Pulled;

/// What becomes of the selected dead letters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Nothing.
    Count,
    Redrive,
    Purge,
}

pub(super) struct Run {
    action: Action,
    group: String,
    selection: Selection,
    /// Whether a redriven copy has reached the retry topic on the broker of the first backlog. Until then only one is
    /// sent at a time, because each that does not is one more dead letter.
    has_reached_group: bool,
}

/// The copies of one step.
#[derive(Default)]
struct Copies {
    redriven: Vec<Plan<u64>>,
    moved: Vec<Plan<u64>>,
    selected_count: u64,
}

impl Run {
    pub(super) fn new(action: Action, group: String, selection: Selection) -> Self {
        Self { action, group, selection, has_reached_group: false }
    }

    /// Takes one step, and gives the counts after it.
    pub(super) fn next_page(self) -> Plan<Page<DeadLetterCounts>> {
        self.step().map(|run| {
            let items = vec![Ok(run.selection.counts)];
            if run.is_done() { Page::last(items) } else { Page::before(items, || run.next_page()) }
        })
    }

    fn is_done(&self) -> bool {
        self.selection.is_complete() && (self.action == Action::Count || self.selection.selected.is_empty())
    }

    fn step(mut self) -> Plan<Self> {
        if !self.selection.is_complete() {
            let Self { action, group, selection, .. } = self;
            return selection.check_next().map(move |selection| Self::new(action, group, selection));
        }
        let Some(backlog) = self.selection.selected.pop_front() else { return Plan::done(self) };
        if self.action == Action::Purge && self.selection.counts.passed_over == 0 {
            self.selection.counts.removed += backlog.span.len();
            let end = backlog.span.offsets.end;
            return backlog.check_is_unchanged().then(move |()| Ok(self.advance(backlog, end)));
        }
        let pulled = backlog::pull(&backlog.span).zip(backlog.check_is_unchanged());
        pulled.then(|(pulled, ())| Ok(self.copy(backlog, &pulled)))
    }

    fn copy(mut self, backlog: Backlog, pulled: &Pulled) -> Plan<Self> {
        let (copies, next_offset) = self.copies_of(&backlog, pulled);
        let Copies { redriven, moved, selected_count } = copies;
        let moved_count = moved.len() as u64;
        let counts = &mut self.selection.counts;
        counts.removed += selected_count;
        counts.moved += moved_count;
        counts.unreadable += (next_offset - backlog.span.offsets.start).saturating_sub(selected_count + moved_count);
        self.has_reached_group |= !redriven.is_empty();

        let broker = backlog.span.broker.clone();
        let group = self.group.clone();
        let redriven = Plan::all(redriven).then(move |log_offsets| match log_offsets.into_iter().max() {
            Some(last) => Ok(copy::check_is_redriven(&broker, &group, last)),
            None => Ok(Plan::done(())),
        });
        // Moving comes second, so that a redrive that is refused does not list the others twice.
        redriven.then(|()| Ok(Plan::all(moved))).then(move |_| Ok(self.advance(backlog, next_offset)))
    }

    /// The copies that the pulled dead letters need, and the offset up to which they cover the backlog.
    fn copies_of(&self, backlog: &Backlog, pulled: &Pulled) -> (Copies, u64) {
        let Selection { filter, namespace, .. } = &self.selection;
        let (broker, offsets) = (&backlog.span.broker, &backlog.span.offsets);
        let mut copies = Copies::default();
        for letter in records(broker, &pulled.records).flatten().filter(|it| offsets.contains(&it.queue_offset)) {
            if !filter.matches(&letter, namespace) {
                copies.moved.push(copy::move_to_end(broker, &letter));
                continue;
            }
            copies.selected_count += 1;
            if self.action == Action::Redrive {
                copies.redriven.push(copy::redrive(broker, &self.group, &letter));
                if !self.has_reached_group {
                    return (copies, letter.queue_offset + 1);
                }
            }
        }
        (copies, pulled.next_offset)
    }

    fn advance(mut self, backlog: Backlog, offset: u64) -> Plan<Self> {
        backlog.advance_to(offset).map(|backlog| {
            if backlog.span.is_empty() {
                self.has_reached_group = false;
            } else {
                self.selection.selected.push_front(backlog);
            }
            self
        })
    }
}
