//! Starting a producer.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_lite::FutureExt;
use ogive_core::message::Message;
use ogive_core::producer::{self, Decision, ProducerConfig};
use ogive_core::route::ConfigError;

use super::Producer;
use super::handle::Shared;
use super::hook::{Hooks, RequestHook, SendHook, guard_function};
use super::hosted::{HostedProducer, forward_sends};
use super::transaction::{Checker, MAX_WAITING_CHECK_BACKS, answer_check_backs};
use crate::engine::Engine;
use crate::{Runtime, SocketOptions, name_server_url};

/// Starts a producer with hooks, a transaction checker or socket options.
#[must_use]
pub struct ProducerBuilder<R> {
    config: ProducerConfig,
    socket_options: SocketOptions,
    hooks: Hooks,
    checker: Option<(Checker, usize)>,
    runtime: PhantomData<fn() -> R>,
}

impl<R: Runtime> ProducerBuilder<R> {
    pub(super) fn new(config: ProducerConfig) -> Self {
        Self {
            config,
            socket_options: SocketOptions::default(),
            hooks: Hooks::default(),
            checker: None,
            runtime: PhantomData,
        }
    }

    /// Sets the options of every connection.
    pub fn socket_options(self, socket_options: SocketOptions) -> Self {
        Self { socket_options, ..self }
    }

    /// Adds a hook that runs for each message.
    pub fn send_hook(mut self, hook: impl SendHook) -> Self {
        self.hooks.send.push(Box::new(hook));
        self
    }

    /// Adds a hook that runs for each request on the wire.
    pub fn request_hook(mut self, hook: impl RequestHook) -> Self {
        self.hooks.request.push(Box::new(hook));
        self
    }

    /// Sets who answers when a broker asks how a transaction ended, with up to `concurrency` questions at a time, from
    /// 1 to 1,024. A checker that panics has answered [`Decision::Unknown`].
    ///
    /// Declare the transactions' topics with [`ProducerConfig::topics`], so that brokers can ask after a restart.
    pub fn checker<F>(self, concurrency: usize, check: impl Fn(Message) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        let checker: Checker = Arc::new(move |message| check(message).boxed());
        Self { checker: Some((checker, concurrency)), ..self }
    }

    /// Checks the settings and starts the producer. It waits for nothing but a name server URL, if one is set.
    ///
    /// Dropping this future starts nothing.
    pub async fn start(self) -> Result<Producer<R>, ConfigError> {
        let Self { mut config, socket_options, hooks, checker, .. } = self;
        if checker.as_ref().is_some_and(|(_, concurrency)| !(1..=1024).contains(concurrency)) {
            return Err(ConfigError::Setting { setting: "checker", rule: "given a concurrency from 1 to 1,024" });
        }
        let url = config.url_to_fetch()?;
        if let Some(url) = &url {
            config = config.name_servers(name_server_url::fetch::<R>(url).await?);
        }

        let config = config.intercept_requests(!hooks.request.is_empty()).guard_functions(guard_function);
        let hooks = Arc::new(hooks);
        let has_checker = checker.is_some();
        let (check_sender, check_backs) = has_checker.then(|| async_channel::bounded(MAX_WAITING_CHECK_BACKS)).unzip();
        let engine = Engine::start::<R, ConfigError>(socket_options, |now, seed| {
            let machine = producer::Producer::new(config, now, seed)?;
            Ok(HostedProducer::new(machine, hooks.clone(), check_sender, now))
        })?;
        let (preparer, queue) = engine.update(|hosted, _, _| {
            // If the engine has already stopped, nothing would end this reference cycle.
            if !hosted.machine.is_closed() {
                hosted.engine = Some(engine.clone());
            }
            (hosted.machine.preparer(), hosted.queue.clone())
        });
        R::spawn(forward_sends(engine.clone(), queue.clone()));

        if let (Some((checker, concurrency)), Some(check_backs)) = (checker, check_backs) {
            for _ in 0..concurrency {
                R::spawn(answer_check_backs(engine.clone(), hooks.clone(), checker.clone(), check_backs.clone()));
            }
        }
        if let Some(url) = url {
            R::spawn(name_server_url::follow::<R, _>(engine.clone(), url, |hosted, list| {
                hosted.machine.set_name_servers(list)
            }));
        }
        Ok(Producer::new(Shared { engine, queue, preparer, hooks, has_checker }))
    }
}

impl<R> fmt::Debug for ProducerBuilder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
