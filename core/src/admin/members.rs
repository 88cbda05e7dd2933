//! A group's running consumers, and what each says of itself.
//!
//! A broker keeps one subscription for the whole group, and does not know who reads which queue. Only the members know
//! their own, so each is asked through a broker.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use super::plan::Peer;
use super::{AdminError, Plan};
use crate::message::name::RETRY_PREFIX;
use crate::remoting::Request;
use crate::wire::commands::{Connections, ConsumersRequest, RelayRequest, RunningSummary, Subscription};
use crate::wire::{Queue, RequestCode, ResponseCode};

/// A member that hangs is what an operator is looking for, and must not hold up the answer for long.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// How many members a sentence names in one list.
const MAX_NAMED: usize = 5;

/// A topic that the members of one group do not subscribe to alike.
///
/// They divide its queues as if they did. So a member passes over messages that another wants, and the queues that fall
/// to a member without the topic are not read. Its text names the members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionConflict {
    /// The topic.
    pub topic: String,
    /// For each filter, the client ids of the members that use it. Tags are sorted, and SQL begins with `SQL92: `.
    pub filters: BTreeMap<String, Vec<String>>,
    /// The client ids of the members that do not subscribe to it.
    pub unsubscribed: Vec<String>,
}

/// What one member has said.
#[derive(Clone)]
pub(super) struct Status {
    /// By topic, written so that equal filters have equal text.
    pub filters: BTreeMap<String, String>,
    pub queues: BTreeSet<Queue>,
}

/// By client id.
pub(super) type Statuses = BTreeMap<String, Result<Status, AdminError>>;

/// A group's members on one broker, unless none is connected.
pub(super) fn connections(broker: &Peer, group: &str) -> Plan<Option<Connections>> {
    let header = ConsumersRequest { group, ..ConsumersRequest::default() };
    broker.ask(Request::new(RequestCode::GET_CONSUMER_CONNECTION_LIST, &header)).try_map(|answer| {
        let online = answer.code() != Some(ResponseCode::CONSUMER_NOT_ONLINE);
        Ok(online.then(|| answer.json::<Connections>()).transpose()?.filter(|group| !group.members.is_empty()))
    })
}

/// Those of `brokers` to which members are connected, with the members.
pub(super) fn connected<'b>(
    brokers: impl IntoIterator<Item = &'b Peer>,
    group: &str,
) -> Plan<Vec<(Peer, Connections)>> {
    let on_broker = |broker: Peer| connections(&broker, group).map(|members| Some((broker, members?)));
    Plan::all(brokers.into_iter().cloned().map(on_broker)).map(|found| found.into_iter().flatten().collect())
}

/// Asks each member once, through the first broker that lists it.
pub(super) fn statuses(group: &str, connected: &[(Peer, Connections)]) -> Plan<Statuses> {
    let mut brokers = BTreeMap::new();
    for (broker, connections) in connected {
        for member in &connections.members {
            brokers.entry(member.client_id.clone()).or_insert(broker);
        }
    }
    Plan::in_turns(brokers.into_iter().map(|(client_id, broker)| status(broker, group, client_id)))
        .map(BTreeMap::from_iter)
}

/// The topics on which the members that have answered disagree.
pub(super) fn conflicts(statuses: &Statuses) -> Vec<SubscriptionConflict> {
    let answered = || statuses.iter().filter_map(|(client_id, status)| Some((client_id, status.as_ref().ok()?)));
    let topics: BTreeSet<_> = answered().flat_map(|(_, status)| status.filters.keys()).collect();
    let compare = |topic: &String| {
        let mut filters = BTreeMap::<_, Vec<_>>::new();
        let mut unsubscribed = Vec::new();
        for (client_id, status) in answered() {
            match status.filters.get(topic) {
                Some(filter) => filters.entry(filter.clone()).or_default().push(client_id.clone()),
                None => unsubscribed.push(client_id.clone()),
            }
        }
        let differs = filters.len() > 1 || !unsubscribed.is_empty();
        differs.then(|| SubscriptionConflict { topic: topic.clone(), filters, unsubscribed })
    };
    // A client adds the retry topic by itself, and only some kinds do.
    topics.into_iter().filter(|topic| !topic.starts_with(RETRY_PREFIX)).filter_map(compare).collect()
}

fn status(broker: &Peer, group: &str, client_id: String) -> Plan<(String, Result<Status, AdminError>)> {
    let header = RelayRequest { group, client_id: &client_id, stacks: Some(false), ..RelayRequest::default() };
    broker.ask_within(Request::new(RequestCode::GET_CONSUMER_RUNNING_INFO, &header), ANSWER_TIME).map(|answer| {
        let status = answer.json().map(|RunningSummary { subscriptions, queues }| Status {
            filters: subscriptions.iter().map(|it| (it.topic.clone(), filter_text(it))).collect(),
            queues: queues.0.into_iter().filter(|(_, held)| !held.dropped).map(|(queue, _)| queue).collect(),
        });
        let status = status.map_err(|error| error.context(format_args!("the member {client_id:?} did not answer")));
        (client_id, status)
    })
}

fn filter_text(subscription: &Subscription) -> String {
    let expression = subscription.expression.trim();
    match subscription.expression_type.as_deref() {
        None | Some("" | "TAG") if expression.is_empty() => "*".into(),
        None | Some("" | "TAG") => {
            let tags: BTreeSet<_> = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
            Vec::from_iter(tags).join(" || ")
        }
        Some(language) => format!("{language}: {expression}"),
    }
}

impl fmt::Display for SubscriptionConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filters = self.filters.iter().map(|(filter, members)| format!("{} on {filter:?}", name_some(members)));
        let without = (!self.unsubscribed.is_empty()).then(|| format!("{} not at all", name_some(&self.unsubscribed)));
        let parts = Vec::from_iter(filters.chain(without)).join("; ");
        write!(f, "members subscribe to {:?} differently, so messages are skipped or left unread: {parts}", self.topic)
    }
}

fn name_some(client_ids: &[String]) -> String {
    let named = Vec::from_iter(client_ids.iter().take(MAX_NAMED).map(|id| format!("{id:?}"))).join(", ");
    match client_ids.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
