//! A name server on its own.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;

use async_channel::{Receiver, Sender};
use blocking::unblock;
use bytes::Bytes;
use ogive_core::namesrv::{self, Event, NameServerConfig, NameServerStats};
use ogive_core::{Machine, Now};

use super::ServerError;
use super::exit::Exit;
use super::key_values::KeyValueFile;
use crate::engine::{Deferred, Engine, Hosted, StopOnDrop, log_closed};
use crate::{Runtime, SocketOptions};

/// A name server for Ogive's brokers and Apache's. Dropping it stops it.
pub struct NameServer<R> {
    running: StopOnDrop<HostedNameServer>,
    address: SocketAddr,
    exit: Exit<HostedNameServer>,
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
    /// A change is answered once it is on disk. Beside the file are a copy, which ends in `.bak`, and a lock that
    /// keeps a second name server out, which ends in `.lock`.
    pub async fn start_with(
        address: SocketAddr,
        config: NameServerConfig,
        sockets: SocketOptions,
        key_value_file: Option<PathBuf>,
    ) -> Result<Self, ServerError> {
        let mut machine = namesrv::NameServer::new(config.confirm_saves(key_value_file.is_some()));
        let (file, machine) = match key_value_file {
            Some(path) => unblock(|| KeyValueFile::open(path, &mut machine).map(|file| (Some(file), machine))).await?,
            None => (None, machine),
        };
        let cannot_listen = ServerError::listen("name server", address);
        let listener = sockets.bind(address).map_err(&cannot_listen)?;
        let address = listener.local_addr().map_err(&cannot_listen)?;
        if super::exposure::is_exposed(address, &sockets) {
            tracing::warn!(
                %address,
                "the name server listens beyond loopback without requiring client certificates: whoever reaches it can change every route",
            );
        }
        let (unsaved, changes) = async_channel::bounded(1);
        let hosted = HostedNameServer { machine, unsaved };
        let running = StopOnDrop(Engine::start::<R, ServerError>(sockets, |_, _| Ok(hosted))?);
        let saving = file.map(|file| save_changes(running.0.clone(), file, changes));
        let exit = Exit::spawn::<R>("name server", &running.0, async {
            if let Some(saving) = saving { saving.await } else { Ok(()) }
        });
        running.0.listen::<R>(listener).map_err(cannot_listen)?;
        Ok(Self { running, address, exit, runtime: PhantomData })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its figures at this moment.
    pub fn stats(&self) -> NameServerStats {
        self.running.0.inspect(|hosted| hosted.machine.stats())
    }

    /// Changes [`NameServerConfig::ordered_routes`], from the next route on.
    pub fn set_ordered_routes(&self, ordered_routes: bool) {
        self.running.0.inspect(|hosted| hosted.machine.set_ordered_routes(ordered_routes));
    }

    /// Waits until it has stopped, which it does by itself only if it panics. The error then has the kind
    /// [`Failed`](super::ServerErrorKind::Failed). It is an error too if the last save of its keys and values has
    /// failed. The future does not borrow the name server.
    pub fn stopped(&self) -> impl Future<Output = Result<(), ServerError>> + Send + use<R> {
        self.exit.clone().wait()
    }

    /// Stops it, and waits until its port and its file are free. Dropping the future only ends the wait.
    pub async fn shutdown(self) {
        self.running.0.stop();
        self.running.0.stopped().await;
    }

    pub(super) fn engine(&self) -> &Engine<HostedNameServer> {
        &self.running.0
    }
}

impl<R> fmt::Debug for NameServer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NameServer").field("address", &self.address).finish_non_exhaustive()
    }
}

pub(super) struct HostedNameServer {
    machine: namesrv::NameServer,
    /// Takes the file's new content to the task that saves it, if there is one. The machine starts no save before the
    /// last has ended, so the channel is never full.
    unsaved: Sender<Bytes>,
}

impl Hosted for HostedNameServer {
    type Machine = namesrv::NameServer;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut self.machine
    }

    fn handle_events(&mut self, _: Now, deferred: &mut Deferred) {
        while let Some(event) = self.machine.poll_event() {
            match event {
                Event::KeyValuesChanged(content) => {
                    let unsaved = self.unsaved.clone();
                    deferred.call(move || drop(unsaved.try_send(content)));
                }
                event => deferred.call(move || log(&event)),
            }
        }
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn handle_stopped(&mut self, deferred: &mut Deferred) {
        let unsaved = self.unsaved.clone();
        deferred.call(move || {
            unsaved.close();
        });
    }
}

/// Saves until the name server stops, and gives the result of the last save.
async fn save_changes(
    engine: Engine<HostedNameServer>,
    mut file: KeyValueFile,
    changes: Receiver<Bytes>,
) -> Result<(), ServerError> {
    let mut saved = Ok(());
    while let Ok(content) = changes.recv().await {
        let was_failing = saved.is_err();
        let _hold = engine.hold_clock();
        // The file moves to the blocking thread and back.
        (saved, file) = unblock(move || (file.save(&content), file)).await;
        match &saved {
            Err(error) if !was_failing => tracing::error!(%error, "cannot save the keys and values; trying again"),
            Ok(()) if was_failing => tracing::info!("saved the keys and values"),
            _ => {}
        }
        let result = saved.clone().map_err(|error| error.to_string());
        engine.input(|machine, now| machine.handle_saved(now, result));
    }
    saved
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
