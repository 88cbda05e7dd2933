//! Listing the waiting dead letters, one queue after another.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::backlog::{self, Backlog};
use super::{DeadLetter, DeadLetterFilter};
use crate::admin::Plan;
use crate::admin::messages::Page;
use crate::admin::messages::found::records;
use crate::admin::messages::span::Span;
use crate::client::Namespace;

pub(super) struct Listing {
    unread: VecDeque<Span>,
    filter: DeadLetterFilter,
    namespace: Namespace,
    listed_count: u64,
}

impl Listing {
    pub(super) fn new(backlogs: Vec<Backlog>, filter: DeadLetterFilter, namespace: Namespace) -> Self {
        Self { unread: backlogs.into_iter().map(|backlog| backlog.span).collect(), filter, namespace, listed_count: 0 }
    }

    pub(super) fn next_page(mut self) -> Plan<Page<DeadLetter>> {
        self.unread.retain(|span| !span.is_empty());
        let Some(mut span) = self.unread.pop_front().filter(|_| self.is_below_limit()) else {
            return Plan::done(Page::last(Vec::new()));
        };
        backlog::pull(&span).map(move |pulled| {
            let mut items = Vec::new();
            for record in records(&span.broker, &pulled.records) {
                match record {
                    Ok(letter) if self.is_below_limit() && self.filter.matches(&letter, &self.namespace) => {
                        self.listed_count += 1;
                        items.push(Ok(DeadLetter::new(&span.broker, &letter, &self.namespace)));
                    }
                    Ok(_) => {}
                    Err(damage) => items.push(Err(damage)),
                }
            }
            span.offsets.start = pulled.next_offset;
            self.unread.push_front(span);
            Page::before(items, || self.next_page())
        })
    }

    fn is_below_limit(&self) -> bool {
        self.listed_count < self.filter.max_count()
    }
}
