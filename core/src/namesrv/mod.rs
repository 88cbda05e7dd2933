//! The name server: brokers register with it, and clients ask it where a topic lives.
//!
//! Routes are held in memory only, since every broker registers again within its interval. The key-value store is the
//! one thing worth saving; see [`Event::KeyValuesChanged`].

mod deflated;
mod event;
mod key_values;
mod registry;
mod requests;
mod saves;
mod settings;
#[cfg(test)]
mod tests;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::time::Duration;

use bytes::Bytes;

use crate::machine::delegate_to_endpoint;
use crate::remoting::{Endpoint, EndpointConfig, Incoming, LimitCloses, Limits, Response};
use crate::wire::ResponseCode;
use crate::wire::commands::TopicRoute;
use crate::wire::json::JsonError;
use crate::{ConnectionId, Instant, Machine, Now};
pub use event::{BrokerProcess, Departure, Event};
use key_values::{KeyValueStore, ORDERED_TOPICS};
use registry::Registry;
use saves::Saves;

/// A name server, as a [`Machine`] that only accepts connections.
///
/// It holds at most 4,096 broker processes, 1,000,000 pairs of topic and broker, and 8 MiB of keys and values. A request
/// that would pass a limit is refused.
#[derive(Debug)]
pub struct NameServer {
    config: NameServerConfig,
    endpoint: Endpoint<Infallible>,
    registry: Registry,
    key_values: KeyValueStore,
    saves: Saves,
    request_count: u64,
}

/// What a name server has done since it started, and what it has in hand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NameServerStats {
    /// Requests received.
    pub requests: u64,
    /// Connections that were closed at a limit.
    pub limit_closes: LimitCloses,
    /// Connections that are open now.
    pub connections: usize,
    /// Masters and slaves that are in the routes now.
    pub broker_processes: usize,
}

/// A name server's settings. The defaults are Apache's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameServerConfig {
    broker_timeout: Duration,
    ordered_routes: bool,
    confirm_saves: bool,
    limits: Limits,
}

impl NameServer {
    /// A name server that knows no broker yet.
    pub fn new(config: NameServerConfig) -> Self {
        let mut endpoint = EndpointConfig { limits: config.limits, ..EndpointConfig::default() };
        endpoint.idle_timeout = endpoint.idle_timeout.max(config.broker_timeout);
        Self {
            saves: Saves::new(config.confirm_saves),
            config,
            endpoint: Endpoint::new(endpoint),
            registry: Registry::default(),
            key_values: KeyValueStore::default(),
            request_count: 0,
        }
    }

    /// Replaces the key-value store with a saved one: ours, or Apache's `kvConfig.json`.
    pub fn load_key_values(&mut self, saved: &[u8]) -> Result<(), JsonError> {
        self.key_values = KeyValueStore::load(saved)?;
        Ok(())
    }

    /// The save that [`Event::KeyValuesChanged`] asked for has ended, perhaps with the reason why it failed. Call this
    /// only with [`NameServerConfig::confirm_saves`].
    pub fn handle_saved(&mut self, now: Now, result: Result<(), String>) {
        let (code, remark) = match &result {
            Ok(()) => (ResponseCode::SUCCESS, String::new()),
            Err(reason) => (ResponseCode::SYSTEM_ERROR, format!("the change applies, but is not saved yet: {reason}")),
        };
        for to in self.saves.finish(now.monotonic, result.is_ok()) {
            self.endpoint.respond(to, Response::new(code, &remark));
        }
        self.advance(now);
    }

    /// Changes [`NameServerConfig::ordered_routes`], from the next route on.
    pub fn set_ordered_routes(&mut self, ordered_routes: bool) {
        self.config.ordered_routes = ordered_routes;
    }

    /// The route that a client would be given for `topic`.
    pub fn route(&self, topic: &str) -> Option<TopicRoute> {
        let order = self.key_values.get(ORDERED_TOPICS, topic).filter(|_| self.has_ordered_routes());
        Some(TopicRoute { order: order.map(String::from), ..self.registry.route(topic)? })
    }

    /// Its figures at this moment.
    pub fn stats(&self) -> NameServerStats {
        NameServerStats {
            requests: self.request_count,
            limit_closes: self.endpoint.limit_closes(),
            connections: self.endpoint.connections().len(),
            broker_processes: self.registry.process_count(),
        }
    }

    fn has_ordered_routes(&self) -> bool {
        settings::ordered_routes(&self.key_values).unwrap_or(self.config.ordered_routes)
    }

    fn advance(&mut self, now: Now) {
        while let Some(incoming) = self.endpoint.poll_incoming() {
            match incoming {
                Incoming::Opened(_) => {}
                Incoming::Closed(closed) => self.registry.disconnect(closed),
                Incoming::Request(request) => {
                    self.request_count += 1;
                    self.answer(now, &request);
                }
            }
        }
    }
}

impl Machine for NameServer {
    type Event = Event;

    delegate_to_endpoint!();

    fn handle_timeout(&mut self, now: Now) {
        self.registry.expire(now.monotonic);
        self.saves.handle_timeout(now.monotonic);
        self.endpoint.handle_timeout(now);
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.endpoint.poll_transmit(now, connection, chunks);
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.registry
            .poll_event()
            .or_else(|| self.saves.start().then(|| Event::KeyValuesChanged(self.key_values.encode())))
    }

    fn poll_timeout(&self) -> Option<Instant> {
        [self.endpoint.poll_timeout(), self.registry.next_expiry(), self.saves.next_retry()].into_iter().flatten().min()
    }
}

impl NameServerConfig {
    /// How long a broker may stay silent before it leaves the routes, unless it asks for another time. 120 s by default.
    #[must_use]
    pub fn broker_timeout(self, broker_timeout: Duration) -> Self {
        Self { broker_timeout, ..self }
    }

    /// Whether routes carry the fixed queue list that `mqadmin updateTopic --order true` stores for a topic, so that
    /// a key keeps its queue while a broker is down. Off by default, as Apache's `orderMessageEnable` is.
    /// What `mqadmin updateNamesrvConfig` sets that key to wins over this.
    #[must_use]
    pub fn ordered_routes(self, ordered_routes: bool) -> Self {
        Self { ordered_routes, ..self }
    }

    /// Whether the event loop reports each save of the key-value store to [`NameServer::handle_saved`]. A change is
    /// then answered once it is saved, and a save that failed is asked for again after a second. Off by default; an
    /// adapter sets it by whether it has a file.
    #[must_use]
    pub fn confirm_saves(self, confirm_saves: bool) -> Self {
        Self { confirm_saves, ..self }
    }

    /// Sets the limits on connections, frames and buffers.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }
}

impl Default for NameServerConfig {
    fn default() -> Self {
        Self {
            broker_timeout: Duration::from_secs(120),
            ordered_routes: false,
            confirm_saves: false,
            limits: Limits::default(),
        }
    }
}
