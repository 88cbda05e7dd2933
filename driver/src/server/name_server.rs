//! A name server on its own.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;

use ogive_core::namesrv::{self, Event, NameServerConfig};
use ogive_core::{Machine, Now};

use super::ServerError;
use super::key_values::KeyValueFile;
use crate::engine::{Afterwards, Engine, Hosted, StopOnDrop, log_closed};
use crate::{Runtime, SocketOptions};

/// A name server for Ogive's brokers and Apache's. Dropping it stops it.
pub struct NameServer<R> {
    running: StopOnDrop<HostedNameServer>,
    address: SocketAddr,
    runtime: PhantomData<R>,
}

impl<R: Runtime> NameServer<R> {
    /// Listens on `address`, where port 0 picks a free one. It saves nothing.
    pub async fn start(address: SocketAddr, config: NameServerConfig) -> Result<Self, ServerError> {
        Self::start_with(address, config, SocketOptions::default(), None).await
    }

    /// Like [`start`](Self::start), with options for its sockets and a file for what it saves.
    ///
    /// Routes are never saved, since brokers register again. The key-value store, which holds the queue lists of
    /// ordered topics, is saved in `key_value_file` if there is one, in the format of Apache's `kvConfig.json`.
    pub async fn start_with(
        address: SocketAddr,
        config: NameServerConfig,
        sockets: SocketOptions,
        key_value_file: Option<PathBuf>,
    ) -> Result<Self, ServerError> {
        let mut machine = namesrv::NameServer::new(config);
        let file = key_value_file.map(KeyValueFile::new);
        if let Some(file) = &file
            && let Some(saved) = file.read()?
        {
            machine.load_key_values(&saved).map_err(|error| file.unreadable(error))?;
        }
        let cannot_listen = ServerError::listen("name server", address);
        let listener = sockets.bind(address).map_err(&cannot_listen)?;
        let address = listener.local_addr().map_err(&cannot_listen)?;
        if super::exposure::is_exposed(address, &sockets) {
            tracing::warn!(
                %address,
                "the name server listens beyond loopback without requiring client certificates: whoever reaches it can change every route",
            );
        }
        let hosted = HostedNameServer { machine, file, version: 0 };
        let running = StopOnDrop(Engine::start::<R, ServerError>(sockets, |_, _| Ok(hosted))?);
        running.0.listen::<R>(listener).map_err(cannot_listen)?;
        Ok(Self { running, address, runtime: PhantomData })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops it, and waits until its port is free. Dropping the future only ends the wait.
    pub async fn shutdown(self) {
        self.running.0.stop();
        self.running.0.stopped().await;
    }
}

impl<R> fmt::Debug for NameServer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NameServer").field("address", &self.address).finish_non_exhaustive()
    }
}

struct HostedNameServer {
    machine: namesrv::NameServer,
    file: Option<KeyValueFile>,
    version: u64,
}

impl Hosted for HostedNameServer {
    type Machine = namesrv::NameServer;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut self.machine
    }

    fn dispatch(&mut self, _: Now, afterwards: &mut Afterwards) {
        while let Some(event) = self.machine.poll_event() {
            match (event, self.file.clone()) {
                (Event::KeyValuesChanged(content), Some(file)) => {
                    self.version += 1;
                    let version = self.version;
                    afterwards.call(move || file.save(version, &content));
                }
                (event, _) => afterwards.call(move || log(&event)),
            }
        }
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn handle_stopped(&mut self, _: &mut Afterwards) {}
}

fn log(event: &Event) {
    match event {
        Event::BrokerJoined(broker) => {
            tracing::info!(name = ?broker.name, address = ?broker.address, "a broker joined");
        }
        Event::BrokerLeft(broker, why) => {
            tracing::info!(name = ?broker.name, address = ?broker.address, ?why, "a broker left");
        }
        Event::Disconnected(closed) => log_closed(closed),
        _ => {}
    }
}
