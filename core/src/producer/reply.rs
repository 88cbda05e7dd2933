//! Replies, which a broker pushes to the producer that sent the request.
//!
//! The replier sends to any broker of its cluster's reply topic, and only one that has had the requester's heartbeat
//! can pass the reply on. So a producer that makes requests greets them all.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::flight::{FlightId, Wait};
use super::topics::TopicId;
use super::{Packed, Producer};
use crate::message::{Properties, name, property};
use crate::remoting::{IncomingRequest, Response};
use crate::wire::ResponseCode;
use crate::wire::commands::PushReplyRequest;
use crate::{Instant, Now};

/// Routes name the clusters, so they need a ceiling.
const MAX_CLUSTERS: usize = 64;
/// How long the first requests to a cluster wait for its brokers, one of which may be down.
const PATIENCE: Duration = Duration::from_millis(500);
/// The least time between two tries at the brokers whose connections were lost.
const GREETING_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct ReplyPaths {
    /// The reply topic of each cluster to which a request has gone.
    topics: BTreeMap<Arc<str>, TopicId>,
    /// Those whose first lookup has not ended.
    unrouted: BTreeSet<TopicId>,
    patient_until: Instant,
    greet_at: Instant,
}

impl Producer {
    /// Greets the brokers that a request's reply may come through. Returns until when it should wait for them, if at all.
    pub(super) fn introduce(&mut self, now: Now, id: FlightId) -> Option<Instant> {
        let clusters = &self.topics[self.flights[id].topic].clusters;
        let is_new = |cluster: &&Arc<str>| !cluster.is_empty() && !self.reply_paths.topics.contains_key(*cluster);
        let room = MAX_CLUSTERS - self.reply_paths.topics.len();
        for cluster in clusters.iter().filter(is_new).take(room).cloned().collect::<Vec<_>>() {
            // Every master has this topic, so it also covers a replier that puts its namespace before the name.
            let topic = self.use_wire_topic(&format!("{cluster}{}", name::REPLY_SUFFIX));
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, now.monotonic + Duration::MAX);
            self.reply_paths.topics.insert(cluster, topic);
            self.reply_paths.unrouted.insert(topic);
            self.reply_paths.patient_until = now.monotonic + PATIENCE;
        }
        if self.reply_paths.greet_at <= now.monotonic {
            self.reply_paths.greet_at = now.monotonic + GREETING_PAUSE;
            let masters = self.reply_paths.topics.values().flat_map(|&topic| self.topics[topic].masters.clone());
            for master in masters.collect::<Vec<_>>() {
                self.register(now, &master);
            }
        }

        let flight = &self.flights[id];
        let share = flight.retry.deadline().duration_since(flight.accepted) / 4;
        let until = self.reply_paths.patient_until.min(flight.accepted + share);
        (now.monotonic < until && flight.current.is_none() && !self.is_introduced()).then_some(until)
    }

    pub(super) fn handle_reply_route(&mut self, now: Now, topic: TopicId) {
        if self.reply_paths.unrouted.remove(&topic) {
            self.wake_introduced(now);
        }
    }

    pub(super) fn wake_introduced(&mut self, now: Now) {
        if self.is_introduced() {
            for id in self.flights.wake_all(&Wait::Introduction, None) {
                self.dispatch(now, id);
            }
        }
    }

    fn is_introduced(&self) -> bool {
        self.reply_paths.unrouted.is_empty() && !self.client.is_registering()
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
        let flight = &mut self.flights[id];
        if let Some((Wait::Reply, _)) = flight.waiting {
            self.flights.wake(id);
            self.finish_request(id, reply);
        } else if flight.current.is_some() {
            flight.reply.get_or_insert(Box::new(reply));
        }
    }
}
