//! Which topics go into each registration with one name server.
//!
//! Ogive's name server adds the topics of a registration to those that it has, and says so in its response. A large
//! table is then sent in a *round* of several registrations, one after the other, and after a change only the topics
//! that have changed are sent. Neither side works on more than [`MAX_TOPICS`] at a time.
//!
//! Any other name server gets the whole table every time. Apache's may be set to remove the routes that a registration
//! lacks (`deleteTopicWithBrokerRegistration`), which a broker cannot see. And once that of 4.9 has dropped a broker,
//! it takes the topics of only one registration until the version changes.

use alloc::string::String;

use crate::ConnectionId;
use crate::broker::catalog::{SharedMap, Snapshot};
use crate::broker::common::RoleState;
use crate::wire::commands::{DataVersion, TopicConfig, TopicTable};

/// Either side takes under a millisecond for this many.
const MAX_TOPICS: usize = 256;

#[derive(Default)]
pub(super) struct Registrations {
    /// The connection on which the name server has allowed partial registrations. The next may lead to another program.
    partial_on: Option<ConnectionId>,
    terms: Option<Terms>,
    /// The topics of the last round that has ended under those terms.
    known: Option<Snapshot>,
    round: Option<Round>,
    /// A name server takes changes to topics only with a version that differs from the last. One that is repeated
    /// leaves what an administrator has changed there, such as a write permission.
    version: DataVersion,
}

/// When any of these changes, the name server needs every topic again. It forgets a broker whose connection closes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) connection: ConnectionId,
    pub(super) role: RoleState,
    pub(super) permission: u32,
}

struct Round {
    snapshot: Snapshot,
    /// If set, only the topics that have changed since these are sent.
    since: Option<SharedMap<TopicConfig>>,
    /// The first topic that is still to be sent, if any is.
    next: Option<String>,
}

pub(super) struct EndedRound {
    pub(super) revision: u64,
    pub(super) has_all_topics: bool,
}

impl Registrations {
    pub(super) fn is_in_round(&self) -> bool {
        self.round.is_some()
    }

    /// The topics for the next registration. Unless a round is under way, this begins one with those that are `saved`.
    pub(super) fn next(&mut self, now_ms: i64, terms: Terms, saved: &Snapshot, wants_all: bool) -> TopicTable {
        if self.terms.replace(terms) != Some(terms) {
            self.known = None;
            self.round = None;
        }
        let max_topics = if self.partial_on == Some(terms.connection) { MAX_TOPICS } else { usize::MAX };
        let Round { snapshot, since, next } = self.round.get_or_insert_with(|| {
            let since = self.known.as_ref().filter(|_| !wants_all && saved.topics.len() > max_topics);
            Round { snapshot: saved.clone(), since: since.map(|known| known.topics.clone()), next: None }
        });
        if self.known.as_ref().is_none_or(|known| known.revision != snapshot.revision) {
            self.version.advance(now_ms);
        }
        let first = next.take().unwrap_or_default();
        let mut table = TopicTable { version: self.version, ..TopicTable::default() };
        *next = match since {
            Some(since) => fill(&mut table, max_topics, snapshot.topics.changed_since(since, &first)),
            None => fill(&mut table, max_topics, snapshot.topics.iter_from(&first)),
        };
        table
    }

    /// Notes that the name server has taken the last registration, and returns the round if that has ended it.
    pub(super) fn handle_success(&mut self, allows_partial: bool) -> Option<EndedRound> {
        self.partial_on = self.terms.filter(|_| allows_partial).map(|terms| terms.connection);
        let Round { snapshot, since, .. } = self.round.take_if(|round| round.next.is_none())?;
        let revision = self.known.insert(snapshot).revision;
        Some(EndedRound { revision, has_all_topics: since.is_none() })
    }

    pub(super) fn handle_failure(&mut self) {
        self.round = None;
    }
}

/// Adds `count` of `topics` at most, and returns the name of the next.
fn fill<'a>(
    table: &mut TopicTable,
    count: usize,
    mut topics: impl Iterator<Item = (&'a String, &'a TopicConfig)>,
) -> Option<String> {
    table.topics.extend(topics.by_ref().take(count).map(|(name, topic)| (name.clone(), topic.clone())));
    topics.next().map(|(name, _)| name.clone())
}
