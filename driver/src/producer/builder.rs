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
use super::hook::{Hooks, RequestHook, SendHook};
use super::state::{State, carry_trays};
use super::transaction::{Checker, answer_check_backs};
use crate::engine::Engine;
use crate::{Runtime, SocketOptions, directory};

/// Adds what is code, and not a setting, to a producer: hooks and a transaction checker.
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
        let (socket_options, hooks) = Default::default();
        Self { config, socket_options, hooks, checker: None, runtime: PhantomData }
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
            config = config.name_servers(directory::fetch::<R>(url).await?);
        }

        let config = config.intercept_requests(!hooks.request.is_empty());
        let (hooks, has_checker) = (Arc::new(hooks), checker.is_some());
        let engine = Engine::start::<R, ConfigError>(socket_options, |now, seed| {
            Ok(State::new(producer::Producer::new(config, now, seed)?, hooks.clone(), has_checker, now))
        })?;
        let (preparer, desk) = engine.update(|state, _, _| {
            state.engine = Some(engine.clone()).filter(|_| !state.machine.is_closed());
            (state.machine.preparer(), state.desk.clone())
        });
        R::spawn(carry_trays(engine.clone(), desk.clone()));

        if let Some((checker, concurrency)) = checker {
            (0..concurrency).for_each(|_| R::spawn(answer_check_backs(engine.clone(), hooks.clone(), checker.clone())));
        }
        if let Some(url) = url {
            R::spawn(directory::follow::<R, _>(engine.clone(), url, |state, list| {
                state.machine.set_name_servers(list)
            }));
        }
        Ok(Producer::new(Shared { engine, desk, preparer, hooks, has_checker }))
    }
}

impl<R> fmt::Debug for ProducerBuilder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
