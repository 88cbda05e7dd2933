//! Replies, which a broker pushes to the producer that sent the request.
//!
//! The replier sends to any broker of its cluster's reply topic, and only one that has had the requester's heartbeat
//! can pass the reply on. So a producer that makes requests registers with them all.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::pending::{SendId, Wait};
use super::topics::TopicId;
use super::{Packed, Producer};
use crate::message::{Properties, name, property};
use crate::remoting::{IncomingRequest, Response};
use crate::wire::ResponseCode;
use crate::wire::commands::PushReplyRequest;
use crate::{Instant, Now};

/// Name servers name the clusters, so their number needs a limit.
const MAX_CLUSTERS: usize = 64;
/// How long the first requests to a cluster wait for its brokers, one of which may be down.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// The least time between two tries at the brokers whose connections were lost.
const REGISTER_PAUSE: Duration = Duration::from_secs(1);

/// The reply topics, whose routes list the brokers that a reply may come through.
#[derive(Debug, Default)]
pub(super) struct ReplyTopics {
    /// That of each cluster to which a request has gone.
    by_cluster: BTreeMap<Arc<str>, TopicId>,
    /// Those whose first lookup has not ended.
    unrouted: BTreeSet<TopicId>,
    wait_until: Instant,
    register_at: Instant,
}

impl ReplyTopics {
    /// Those of `clusters` that are new, as far as there is room for them.
    fn missing(&self, clusters: &BTreeSet<Arc<str>>) -> Vec<Arc<str>> {
        let is_new = |cluster: &&Arc<str>| !cluster.is_empty() && !self.by_cluster.contains_key(*cluster);
        clusters.iter().filter(is_new).take(MAX_CLUSTERS - self.by_cluster.len()).cloned().collect()
    }

    fn add(&mut self, now: Instant, cluster: Arc<str>, topic: TopicId) {
        self.by_cluster.insert(cluster, topic);
        self.unrouted.insert(topic);
        self.wait_until = now + MAX_WAIT;
    }

    /// The topics with whose brokers to register now: all of them, or none if that was done a moment ago.
    fn take_due(&mut self, now: Instant) -> Vec<TopicId> {
        if now < self.register_at {
            return Vec::new();
        }
        self.register_at = now + REGISTER_PAUSE;
        self.by_cluster.values().copied().collect()
    }
}

impl Producer {
    /// Registers with the brokers that a request's reply may come through. Returns until when the request should wait
    /// for them, if at all.
    pub(super) fn register_for_reply(&mut self, now: Now, id: SendId) -> Option<Instant> {
        for cluster in self.reply_topics.missing(&self.topics[self.sends[id].topic].clusters) {
            // Every master has this topic, so it also covers a replier that puts its namespace before the name.
            let topic = self.use_wire_topic(&format!("{cluster}{}", name::REPLY_SUFFIX));
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, now.monotonic + Duration::MAX);
            self.reply_topics.add(now.monotonic, cluster, topic);
        }
        for topic in self.reply_topics.take_due(now.monotonic) {
            for master in self.topics[topic].masters.clone() {
                self.register(now, &master);
            }
        }

        let send = &self.sends[id];
        let share = send.retry.deadline().duration_since(send.accepted) / 4;
        let until = self.reply_topics.wait_until.min(send.accepted + share);
        (now.monotonic < until && send.current.is_none() && !self.can_get_replies()).then_some(until)
    }

    pub(super) fn handle_reply_route(&mut self, now: Now, topic: TopicId) {
        if self.reply_topics.unrouted.remove(&topic) {
            self.resume_requests(now);
        }
    }

    /// Sends the requests that waited for the brokers of their replies, if all of those have answered.
    pub(super) fn resume_requests(&mut self, now: Now) {
        if self.can_get_replies() {
            for id in self.sends.wake_all(&Wait::ReplyBrokers, None) {
                self.dispatch(now, id);
            }
        }
    }

    fn can_get_replies(&self) -> bool {
        self.reply_topics.unrouted.is_empty() && !self.client.is_registering()
    }

    /// Like Java, this acknowledges a reply that comes too late, too.
    pub(super) fn handle_reply(&mut self, request: &IncomingRequest) {
        let header: PushReplyRequest<'_> = match request.frame.fields.parse() {
            Ok(header) => header,
            Err(error) => {
                let remark = error.to_string();
                return self
                    .client
                    .endpoint
                    .respond(request.responder(), Response::new(ResponseCode::SYSTEM_ERROR, &remark));
            }
        };
        self.client.endpoint.respond(request.responder(), Response::success());

        let properties = Properties::new(header.properties.unwrap_or_default());
        let ticket = properties.get(property::CORRELATION_ID).and_then(|id| self.encoder.request_of(id));
        let Some(&id) = ticket.and_then(|ticket| self.requests.get(&ticket)) else { return };
        let topic = self.config.client.namespace.strip_from(header.topic);
        let reply = Packed::new(&topic, request.frame.body.clone(), header.flag, properties, header.sys_flag);
        let send = &mut self.sends[id];
        if let Some((Wait::Reply | Wait::Backoff(_), _)) = send.waiting {
            self.sends.wake(id);
            self.finish_request(id, reply);
        } else if send.current.is_some() {
            send.reply.get_or_insert(Box::new(reply));
        }
    }
}
