//! The broker's machine, with its store and its ports.

use std::collections::VecDeque;
use std::net::{IpAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Poll, Waker};

use ogive_core::broker::{Broker, BrokerConfig, Event};
use ogive_core::storage::{MemoryStore, Status};
use ogive_core::{Machine, Now};

use super::outcome::Outcome;
use super::{ServerError, broker_log, exposure};
use crate::blocking::unblock;
use crate::engine::{Afterwards, Engine, Hosted, StopOnDrop};
use crate::{Runtime, SocketOptions};

/// How often to try for a free port whose neighbours are free too.
const PORT_ATTEMPTS: usize = 100;

pub(crate) type Setup = Box<dyn FnOnce(&mut Broker) + Send + Sync>;

pub(crate) enum Storage {
    Memory(MemoryStore),
    #[cfg(feature = "store")]
    Disk(super::disk::Disk),
}

pub(crate) struct RunningBroker {
    pub(crate) engine: Engine<HostedBroker>,
    settings: BrokerConfig,
    /// Known once the sockets and the store are closed.
    pub(super) outcome: Outcome,
    _stop: StopOnDrop<HostedBroker>,
}

impl RunningBroker {
    pub(crate) async fn start<R: Runtime>(
        settings: BrokerConfig,
        storage: Storage,
        sockets: SocketOptions,
        setups: Vec<Setup>,
    ) -> Result<Self, ServerError> {
        let advertised_ip = advertised_ip(&settings).await?;
        let settings = match storage {
            Storage::Memory(_) => settings.for_memory_store().map_err(ServerError::config)?,
            #[cfg(feature = "store")]
            Storage::Disk(_) => settings,
        };
        let cannot_listen = ServerError::listen("broker", settings.listen_address());
        let (settings, listeners) = bind(&sockets, &settings)?;
        #[cfg(feature = "store")]
        let mut disk = None;
        let (recovered, memory) = match storage {
            Storage::Memory(store) => (store.recovered(), Some(store)),
            #[cfg(feature = "store")]
            Storage::Disk(opened) => (std::mem::take(&mut disk.insert(opened).recovered), None),
        };
        let engine = Engine::start::<R, ServerError>(sockets.clone(), |now, seed| {
            let mut broker = Broker::new(settings.clone(), recovered, now, seed).map_err(ServerError::storage)?;
            broker.set_advertised_ip(advertised_ip);
            setups.into_iter().for_each(|setup| setup(&mut broker));
            for (address, risk) in exposure::of_broker(broker.config(), &sockets) {
                tracing::warn!(%address, "the broker listens beyond loopback without access control: whoever reaches it can {risk}");
            }
            Ok(HostedBroker {
                broker,
                memory,
                store_waker: None,
                heard_from: Vec::new(),
                starter: None,
                status_waiters: VecDeque::new(),
                closed: false,
            })
        })?;
        let outcome = Outcome::of_engine::<R, _>("broker", engine.clone(), {
            #[cfg(feature = "store")]
            let serving = disk.map(|disk| disk.serve(engine.clone()));
            async move {
                #[cfg(feature = "store")]
                if let Some(serving) = serving {
                    serving.await?;
                }
                Ok(())
            }
        });
        let running = Self { _stop: StopOnDrop(engine.clone()), engine, settings, outcome };
        listeners.into_iter().try_for_each(|listener| running.engine.listen::<R>(listener)).map_err(cannot_listen)?;
        Ok(running)
    }

    /// The settings, with the port that was picked.
    pub(crate) fn settings(&self) -> &BrokerConfig {
        &self.settings
    }

    /// Waits until each of `name_servers` has taken a registration or failed to.
    pub(crate) async fn registered(&self, name_servers: &[String]) {
        std::future::poll_fn(|context| {
            self.engine.inspect(|hosted| {
                hosted.starter = Some(context.waker().clone());
                let heard = |address: &String| hosted.heard_from.iter().any(|heard| **heard == **address);
                if hosted.closed || name_servers.iter().all(heard) { Poll::Ready(()) } else { Poll::Pending }
            })
        })
        .await;
    }

    pub(super) async fn store_status(&self) -> Result<Status, ServerError> {
        let (sender, status) = async_channel::bounded(1);
        self.engine.update(|hosted, _, _| {
            if !hosted.closed {
                hosted.status_waiters.push_back(sender);
                hosted.broker.request_store_status();
            }
        });
        status.recv().await.unwrap_or_else(|_| Err(ServerError::storage("the broker has stopped")))
    }

    pub(crate) async fn close(&self) -> Result<(), ServerError> {
        self.engine.begin_closing();
        self.outcome.clone().wait().await
    }
}

impl Engine<HostedBroker> {
    /// Closing answers the held pulls, and so runs hooks. A panic there is reported like any other of the broker's.
    pub(super) fn begin_closing(&self) {
        self.supervise(|| self.input(Broker::close));
    }
}

pub(crate) struct HostedBroker {
    pub(crate) broker: Broker,
    /// An in-memory store only copies bytes, so it runs under the mutex. One on disk has a task, woken through
    /// `store_waker`.
    pub(crate) memory: Option<MemoryStore>,
    pub(super) store_waker: Option<Waker>,
    heard_from: Vec<Arc<str>>,
    starter: Option<Waker>,
    status_waiters: VecDeque<async_channel::Sender<Result<Status, ServerError>>>,
    pub(super) closed: bool,
}

impl Hosted for HostedBroker {
    type Machine = Broker;

    fn machine(&mut self) -> &mut Broker {
        &mut self.broker
    }

    fn dispatch(&mut self, now: Now, afterwards: &mut Afterwards) {
        while let Some(store) = &mut self.memory
            && let Some(batch) = self.broker.poll_storage()
        {
            store.submit(batch).for_each(|completion| self.broker.handle_storage(now, completion));
        }
        afterwards.extend(self.store_waker.take());
        while let Some(event) = self.broker.poll_event() {
            match &event {
                Event::Registered { name_server, .. } | Event::RegistrationFailed { name_server, .. } => {
                    if !self.heard_from.contains(name_server) {
                        self.heard_from.push(name_server.clone());
                    }
                    afterwards.extend(self.starter.take());
                }
                Event::StoreStatus(status) => {
                    let (waiter, status) =
                        (self.status_waiters.pop_front(), status.clone().map_err(ServerError::storage));
                    afterwards.call(move || drop(waiter.map(|waiter| waiter.try_send(status))));
                }
                Event::Closed => self.closed = true,
                _ => {}
            }
            afterwards.call(move || broker_log::log(&event));
        }
    }

    fn is_finished(&self) -> bool {
        self.closed
    }

    fn handle_stopped(&mut self, afterwards: &mut Afterwards) {
        self.closed = true;
        let waiters = std::mem::take(&mut self.status_waiters);
        afterwards.call(move || drop(waiters));
        afterwards.extend([self.store_waker.take(), self.starter.take()].into_iter().flatten());
    }
}

/// Records and offset ids hold an IP address, so an advertised name is resolved, once.
async fn advertised_ip(settings: &BrokerConfig) -> Result<IpAddr, ServerError> {
    if let Some(ip) = settings.advertised_ip() {
        return Ok(ip);
    }
    let address = settings.advertised_address();
    unblock(move || {
        let first = address.to_socket_addrs().ok().and_then(|mut found| found.next());
        let unresolved =
            || ServerError::config(format_args!("brokerIP1: cannot resolve the advertised address {address:?}"));
        first.map(|found| found.ip()).ok_or_else(unresolved)
    })
    .await
}

/// Binds the main port, the VIP port and a master's replication port. Returns the settings with the port that was picked.
fn bind(sockets: &SocketOptions, settings: &BrokerConfig) -> Result<(BrokerConfig, Vec<TcpListener>), ServerError> {
    let cannot_listen = ServerError::listen("broker", settings.listen_address());
    let mut attempts_left = if settings.listen_address().port() == 0 { PORT_ATTEMPTS } else { 1 };
    loop {
        let main = sockets.bind(settings.listen_address()).map_err(&cannot_listen)?;
        let bound = settings.clone().with_port(main.local_addr().map_err(&cannot_listen)?.port());
        attempts_left -= 1;
        let mut listeners = vec![main];
        if let Some(address) = bound.replication_address() {
            match sockets.bind(address) {
                Ok(listener) => listeners.push(listener),
                Err(_) if attempts_left > 0 => continue,
                Err(error) => return Err(ServerError::listen("replication port (haListenPort)", address)(error)),
            }
        }
        match bound.vip_address().map(|address| sockets.bind(address)).transpose() {
            Ok(vip) => return Ok((bound, listeners.into_iter().chain(vip).collect())),
            Err(_) if attempts_left > 0 => {}
            Err(error) => {
                tracing::warn!(%error, "cannot listen two ports below the main one, so clients with vipChannelEnabled will fail");
                return Ok((bound, listeners));
            }
        }
    }
}
