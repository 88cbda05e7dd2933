//! Finding the newest messages that have a key.
//!
//! A broker answers with its newest 64 matches up to a given time, so the search goes back in time, one answer after
//! another. The index tells times apart only to the second. A second that has more matches than one answer is therefore
//! read from the queues.
//!
//! The search always starts at the present, and ends after some 900 matches. Ogive's broker gives up on a key's entries
//! if it must pass too many newer ones, and its answer then looks complete. So only the newest can be relied on.

use alloc::string::String;
use alloc::vec::Vec;

use super::index::{Findings, IndexAnswer, ask_index};
use super::reader::Reader;
use super::{FoundMessage, MessageQuery};
use crate::admin::{AdminErrorKind, Plan};
use crate::wire::commands::TopicRoute;

/// With one more answer, this is still within the 1,024 entries that Ogive's broker compares for one question.
const MAX_MATCHES: usize = 900;
const MAX_BODY_BYTES: usize = 64 << 20;
/// Ends the search when the answers are full of another key that has the same hash.
const MAX_QUESTIONS: usize = 128;
const INDEX_PRECISION_MS: i64 = 1000;

/// What a search has found.
pub(super) struct NewestMatches {
    pub findings: Findings,
    /// The latest store time at which matches may be missing, unless none is.
    pub incomplete_through_ms: Option<i64>,
}

/// Searches back to `since_ms`. The result may also hold matches from a little before it.
pub(super) fn newest_matches(route: TopicRoute, topic: String, key: String, since_ms: i64) -> Plan<NewestMatches> {
    let findings = Findings::default();
    Search { route, topic, key, since_ms, latest_ms: i64::MAX, question_count: 0, findings }.ask()
}

struct Search {
    route: TopicRoute,
    topic: String,
    key: String,
    since_ms: i64,
    /// Every match that was stored after this time is among the findings.
    latest_ms: i64,
    question_count: usize,
    findings: Findings,
}

impl Search {
    fn ask(mut self) -> Plan<NewestMatches> {
        if self.latest_ms < self.since_ms {
            return self.complete();
        }
        if self.is_at_limit() || self.question_count == MAX_QUESTIONS {
            return self.incomplete();
        }
        self.question_count += 1;
        let times = self.since_ms.saturating_sub(INDEX_PRECISION_MS).max(0)..=self.latest_ms;
        ask_index(&self.route, &self.topic, &self.key, times).then(|answers| Ok(self.handle_answers(answers)))
    }

    fn handle_answers(mut self, answers: Vec<IndexAnswer>) -> Plan<NewestMatches> {
        let oldest_in = |answer: &IndexAnswer| answer.items.iter().flatten().map(|message| message.store_ms).min();
        let cut_at = answers.iter().filter(|answer| answer.is_full).map(oldest_in).max();
        let is_match = |message: &FoundMessage| *message.queue.topic == self.topic && message.has_key(&self.key);
        answers.into_iter().for_each(|answer| self.findings.add(answer.items, is_match));
        self.findings.sort();
        match cut_at {
            None => self.complete(),
            Some(None) => self.incomplete(),
            Some(Some(oldest_ms)) if oldest_ms < self.latest_ms => Self { latest_ms: oldest_ms, ..self }.ask(),
            Some(Some(_)) => self.read_last_second(),
        }
    }

    fn read_last_second(self) -> Plan<NewestMatches> {
        let until_ms = self.latest_ms.saturating_add(1);
        let since_ms = until_ms.saturating_sub(INDEX_PRECISION_MS);
        let query = MessageQuery::new(&*self.topic).key(&*self.key).since_ms(since_ms).until_ms(until_ms);
        let reader = Reader::open(query, &self.route);
        self.unless_refused(reader, Self::read)
    }

    fn read(self, reader: Reader) -> Plan<NewestMatches> {
        self.unless_refused(reader.read(), |mut search, (items, reader)| {
            search.findings.add(items, |_| true);
            search.findings.sort();
            match reader {
                None => Self { latest_ms: search.latest_ms.saturating_sub(INDEX_PRECISION_MS), ..search }.ask(),
                Some(_) if search.is_at_limit() => search.incomplete(),
                Some(reader) => search.read(reader),
            }
        })
    }

    /// An account may have the right to search a topic, and not the right to pull from it.
    fn unless_refused<T: Send + 'static>(
        self,
        step: Plan<T>,
        next: fn(Self, T) -> Plan<NewestMatches>,
    ) -> Plan<NewestMatches> {
        step.into_result().then(move |result| match result {
            Err(error) if error.kind() == AdminErrorKind::Refused => Ok(self.incomplete()),
            result => Ok(next(self, result?)),
        })
    }

    fn is_at_limit(&self) -> bool {
        let messages = &self.findings.messages;
        messages.len() >= MAX_MATCHES || messages.iter().map(|it| it.body.len()).sum::<usize>() >= MAX_BODY_BYTES
    }

    fn complete(self) -> Plan<NewestMatches> {
        Plan::done(NewestMatches { findings: self.findings, incomplete_through_ms: None })
    }

    fn incomplete(self) -> Plan<NewestMatches> {
        Plan::done(NewestMatches { findings: self.findings, incomplete_through_ms: Some(self.latest_ms) })
    }
}
