//! Starting a consumer.

use std::fmt;
use std::marker::PhantomData;

use ogive_core::consumer::{self, ConsumerConfig, ConsumerError};

use super::hook::Hooks;
use super::hosted::{HostedConsumer, Readiness};
use super::pending::Deliveries;
use super::{ConsumeHook, Consumer, ConsumerEvents};
use crate::engine::Engine;
use crate::{Runtime, SocketOptions, name_server_url};

/// Starts a consumer with hooks, events or socket options.
#[must_use]
pub struct ConsumerBuilder<R> {
    config: ConsumerConfig,
    socket_options: SocketOptions,
    hooks: Hooks,
    runtime: PhantomData<fn() -> R>,
}

impl<R: Runtime> ConsumerBuilder<R> {
    pub(super) fn new(config: ConsumerConfig) -> Self {
        Self { config, socket_options: SocketOptions::default(), hooks: Hooks::default(), runtime: PhantomData }
    }

    /// Sets the options of every connection.
    pub fn socket_options(self, socket_options: SocketOptions) -> Self {
        Self { socket_options, ..self }
    }

    /// Adds a hook that runs for each message.
    pub fn consume_hook(mut self, hook: impl ConsumeHook) -> Self {
        self.hooks.add(hook);
        self
    }

    /// Does what [`Consumer::start`] does. Dropping this future closes the consumer.
    pub async fn start(self) -> Result<Consumer<R>, ConsumerError> {
        self.launch(false).await.map(|(consumer, _)| consumer)
    }

    /// Like [`start`](Self::start), and also gives the consumer's events. The first tell of its first queues.
    pub async fn start_with_events(self) -> Result<(Consumer<R>, ConsumerEvents), ConsumerError> {
        self.launch(true).await
    }

    async fn launch(self, takes_events: bool) -> Result<(Consumer<R>, ConsumerEvents), ConsumerError> {
        let Self { config, socket_options, hooks, .. } = self;
        let mut config = config.await_release(takes_events);
        let url = config.url_to_fetch()?;
        if let Some(url) = &url {
            config = config.name_servers(name_server_url::fetch::<R>(url).await?);
        }
        let engine = Engine::start::<R, _>(socket_options, |now, seed| {
            consumer::Consumer::new(config, now, seed).map(|machine| HostedConsumer::new(machine, takes_events))
        })?;
        if let Some(url) = url {
            R::spawn(name_server_url::follow::<R, _>(engine.clone(), url, |hosted, list| {
                hosted.machine.set_name_servers(list)
            }));
        }
        let group = engine.inspect(|hosted| hosted.machine.group().into());
        // This closes the consumer if it is dropped during the wait, or because starting failed.
        let consumer = Consumer::new(Deliveries { engine: engine.clone(), group, hooks });
        loop {
            match engine.inspect(HostedConsumer::start_result) {
                Readiness::Ready(result) => return result.map(|()| (consumer, ConsumerEvents::new(engine))),
                Readiness::Wait(listener) => listener.await,
            }
        }
    }
}

impl<R> fmt::Debug for ConsumerBuilder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
