//! How often a message may be retried: the consumer's own limit, or else the one that its broker has for the group.
//!
//! The broker is asked only when a message fails, and the message waits for the answer. The consumer needs the number
//! itself to retry in place, to copy a message, and to give the last failure's reason to the dead letter.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::config::ConsumerConfig;
use super::context::Context;
use super::request::{Answer, Destination, Purpose, SendBack, Server};
use crate::Instant;
use crate::remoting::Request;
use crate::wire::commands::{GroupConfig, GroupRequest, GroupTable};
use crate::wire::{RequestCode, json};

/// What brokers give a group whose limit nobody has set.
const DEFAULT_LIMIT: u32 = 16;
/// How long a broker's answer is used.
const KEEP_FOR: Duration = Duration::from_secs(30);

/// The group's limit on each broker whose messages have failed, by the broker's name.
#[derive(Debug, Default)]
pub(super) struct RetryLimits(BTreeMap<Arc<str>, Broker>);

#[derive(Debug, Default)]
struct Broker {
    /// `None` if it has never told.
    limit: Option<u32>,
    ask_from: Instant,
    /// The messages that wait for the request in flight.
    waiting: Vec<SendBack>,
}

impl RetryLimits {
    /// Makes a dead letter of a message whose retries are used up. `None` if it must wait for
    /// [`handle_answer`](Self::handle_answer).
    pub(super) fn apply(&mut self, now: Instant, context: &mut Context, back: SendBack) -> Option<SendBack> {
        if back.is_dead_letter || context.config.max_retries.is_some() {
            return Some(limited(&context.config, None, back));
        }
        let name = &back.source.on_wire.broker;
        let broker = self.0.entry(name.clone()).or_default();
        if now < broker.ask_from {
            return Some(limited(&context.config, broker.limit, back));
        }
        if broker.waiting.is_empty() {
            // Apache 4.x cannot be asked for one group.
            let request = if back.is_from_apache_4 {
                Request::new(RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, &())
            } else {
                Request::new(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, &GroupRequest { group: &context.group })
            };
            let destination = Destination::Broker { topic: back.topic, name: name.clone(), server: Server::ANY };
            context.send(destination, request, Purpose::RetryLimit(name.clone()));
        }
        broker.waiting.push(back);
        None
    }

    /// Returns the messages that have waited for the broker `name`. A failure leaves the limit as it was.
    pub(super) fn handle_answer(
        &mut self,
        now: Instant,
        context: &Context,
        name: &str,
        answer: &Answer,
    ) -> Vec<SendBack> {
        let Some(broker) = self.0.get_mut(name) else { return Vec::new() };
        let waiting = mem::take(&mut broker.waiting);
        let is_table = waiting.first().is_some_and(|asker| asker.is_from_apache_4);
        let group = answer.read("read the group's settings", &[], |frame| {
            Ok(if is_table {
                json::from_slice::<GroupTable>(&frame.body)?.groups.remove(&context.group)
            } else {
                Some(json::from_slice::<GroupConfig>(&frame.body)?)
            })
        });
        if let Ok(Some(group)) = group {
            broker.limit = Some(group.max_retries.max(0).cast_unsigned());
        }
        broker.ask_from = now + KEEP_FOR;
        waiting.into_iter().map(|back| limited(&context.config, broker.limit, back)).collect()
    }
}

fn limited(config: &ConsumerConfig, of_group: Option<u32>, back: SendBack) -> SendBack {
    let limit = config.max_retries.or(match of_group {
        // A dead letter is a gap in the order, which nobody has asked for if the group has the default.
        None | Some(DEFAULT_LIMIT) if config.orderly => Some(u32::MAX),
        None if !config.retries_through_broker() => Some(DEFAULT_LIMIT),
        known => known,
    });
    let is_dead_letter = back.is_dead_letter || limit.is_some_and(|limit| back.retries >= limit);
    SendBack { limit, is_dead_letter, ..back }
}
