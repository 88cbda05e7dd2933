//! Finding members of the group that subscribe differently, which makes the group skip messages.
//!
//! A broker keeps one filter for a group, so the members themselves are asked, through the broker. Each asks only the
//! two beside it in the sorted list. That takes few requests in a large group, and unless all agree some pair differs.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use core::time::Duration;

use super::context::Context;
use super::report::{Event, SubscriptionDifference};
use super::request::{Answer, Destination, Purpose};
use crate::Instant;
use crate::filter::Filter;
use crate::message::name::RETRY_PREFIX;
use crate::remoting::Request;
use crate::route::excerpt;
use crate::wire::commands::{RelayRequest, RunningInfo, Subscription};
use crate::wire::{RequestCode, json};

/// A member may change its subscriptions while it runs.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// Brokers wait 10 s for a member. Giving up sooner could close the connection to a broker that is sound.
const RELAY_WAIT: Duration = Duration::from_secs(15);

/// By client id.
#[derive(Debug, Default)]
pub(super) struct Neighbours(BTreeMap<String, Neighbour>);

#[derive(Debug, Default)]
struct Neighbour {
    ask_from: Instant,
    reported: Option<SubscriptionDifference>,
}

impl Neighbours {
    /// Asks those beside `own_index` in `members` for their subscriptions, unless that was done lately.
    pub(super) fn ask(
        &mut self,
        now: Instant,
        context: &mut Context,
        broker: &Arc<str>,
        members: &[String],
        own_index: usize,
    ) {
        let beside = [members[..own_index].last(), members.get(own_index + 1)];
        self.0.retain(|id, _| beside.contains(&Some(id)));
        for id in beside.into_iter().flatten() {
            let neighbour = self.0.entry(id.clone()).or_default();
            if neighbour.ask_from <= now {
                neighbour.ask_from = now + ASK_AGAIN_AFTER;
                let header = RelayRequest {
                    group: &context.group,
                    client_id: id,
                    stacks: Some(false),
                    ..RelayRequest::default()
                };
                let request = Request::new(RequestCode::GET_CONSUMER_RUNNING_INFO, &header);
                let destination = Destination::Address(broker.clone());
                context.send_with_wait(destination, request, RELAY_WAIT, Purpose::Neighbour(id.clone()));
            }
        }
    }

    /// Reports a difference once. A failure is passed over: not every client, proxy or access rule allows the question.
    pub(super) fn handle_answer(&mut self, context: &mut Context, own: &[Subscription], member: &str, answer: &Answer) {
        let Some(neighbour) = self.0.get_mut(member) else { return };
        let info = answer.read("ask a member", &[], |frame| Ok(json::from_slice::<RunningInfo>(&frame.body)?));
        let Some(info) = info.ok().filter(|info| !info.subscriptions.is_empty()) else { return };
        let difference = first_difference(context, own, member, &info.subscriptions);
        if difference != neighbour.reported {
            neighbour.reported.clone_from(&difference);
            if let Some(difference) = difference {
                context.report(Event::SubscriptionsDiffer(difference));
            }
        }
    }
}

fn first_difference(
    context: &Context,
    own: &[Subscription],
    member: &str,
    other: &[Subscription],
) -> Option<SubscriptionDifference> {
    let [own, other] = [own, other].map(|list| BTreeMap::from_iter(list.iter().map(|it| (&*it.topic, it))));
    let topics: BTreeSet<_> = own.keys().chain(other.keys()).filter(|topic| !topic.starts_with(RETRY_PREFIX)).collect();
    // Filters are compared as parsed, so that `a||b` equals `b || a`.
    let parse =
        |it: &&Subscription| Filter::parse(it.expression_type.as_deref().unwrap_or_default(), &it.expression).ok();
    let topic = topics.into_iter().find(|&topic| own.get(topic).map(parse) != other.get(topic).map(parse))?;
    let text = |it: &&Subscription| excerpt(it.expression.as_bytes());
    Some(SubscriptionDifference {
        topic: excerpt(context.config.client.namespace.strip_from(topic).as_bytes()),
        own_id: context.client_id.clone(),
        own_filter: own.get(topic).map(text),
        other_id: excerpt(member.as_bytes()),
        other_filter: other.get(topic).map(text),
    })
}
