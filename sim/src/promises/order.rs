//! The promise that sends with one key, or to one named queue, keep their order.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::{SendOptions, Ticket};

use super::wire::Target;

/// The ordered sends of one producer.
#[derive(Debug, Default)]
pub(super) struct Order {
    keys: Vec<Key>,
    /// How often a route has changed.
    route_version: u64,
}

/// The sends of one topic with one key or queue.
#[derive(Debug)]
struct Key {
    topic: String,
    options: SendOptions,
    open: BTreeMap<Ticket, OrderedSend>,
    /// Where its sends go, with the version of the route for which that is known.
    target: Option<(u64, Target)>,
}

#[derive(Debug)]
struct OrderedSend {
    flag: i32,
    /// As it was when the send was accepted.
    route_version: u64,
    is_behind_failure: bool,
    target: Option<Target>,
}

impl Order {
    /// Ignores a send that has no key and names no queue.
    pub(super) fn accept(&mut self, ticket: Ticket, message: &Message, options: &SendOptions) {
        // With the same timeout, options are equal if they have the same key or queue.
        let mut options = options.clone().timeout(Duration::ZERO);
        if options == SendOptions::new().timeout(Duration::ZERO) {
            let Some(key) = message.order_key() else { return };
            options = options.key(key);
        }
        let (topic, flag) = (message.topic(), message.flag());
        let known = self.keys.iter().position(|key| key.topic == topic && key.options == options);
        let index = known.unwrap_or_else(|| {
            self.keys.push(Key { topic: topic.into(), options, open: BTreeMap::new(), target: None });
            self.keys.len() - 1
        });
        let send = OrderedSend { flag, route_version: self.route_version, is_behind_failure: false, target: None };
        self.keys[index].open.insert(ticket, send);
    }

    pub(super) fn route_changed(&mut self) {
        self.route_version += 1;
    }

    /// An attempt of `ticket` leaves, in a request whose first message is `first`.
    pub(super) fn check_attempt(&mut self, ticket: Ticket, first: Ticket, target: &Target) {
        let Some(key) = self.keys.iter_mut().find(|key| key.open.contains_key(&ticket)) else { return };
        let ahead = key.open.range(..first).next().map(|(_, send)| send.flag);
        let send = key.open.get_mut(&ticket).expect("it was just found");
        let flag = send.flag;
        assert!(!send.is_behind_failure, "ordered: #{flag} leaves after a send ahead of it has failed");
        if let Some(ahead) = ahead {
            panic!("ordered: #{flag} leaves while #{ahead} is in flight");
        }
        let first_target = send.target.get_or_insert_with(|| target.clone());
        assert!(first_target == target, "ordered: a retry of #{flag} changes its queue");

        // If the route has changed meanwhile, the send may have chosen its queue on either.
        if send.route_version == self.route_version
            && let Some((version, earlier)) = key.target.replace((self.route_version, target.clone()))
        {
            let agrees = version != self.route_version || earlier == *target;
            assert!(agrees, "ordered: #{flag} goes to {target:?}, but its key went to {earlier:?} on the same route");
        }
    }

    pub(super) fn end(&mut self, ticket: Ticket, has_failed: bool) {
        let Some(key) = self.keys.iter_mut().find(|key| key.open.contains_key(&ticket)) else { return };
        key.open.remove(&ticket);
        if has_failed {
            key.open.range_mut(ticket..).for_each(|(_, behind)| behind.is_behind_failure = true);
        }
    }
}
