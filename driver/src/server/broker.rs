//! The broker's machine, with its store and its ports.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;

use blocking::unblock;
use ogive_core::broker::{Broker, BrokerConfig, Event, GroupLag};
use ogive_core::remoting::FrameReader;
use ogive_core::storage::{MemoryStore, Status};
use ogive_core::{ConnectionId, Machine, Now};

use super::exit::Exit;
use super::{ServerError, broker_log, exposure};
use crate::engine::{Completion, Deferred, Engine, Hosted, Signal, SlotId, SlotOwner, Slots, StopOnDrop};
use crate::{Runtime, SocketOptions};

/// How often to try for a free port whose neighbours are free too.
const PORT_ATTEMPTS: usize = 100;

/// A user's change to a new broker, such as adding a hook.
pub(crate) type Setup = Box<dyn FnOnce(&mut Broker) + Send + Sync>;

/// What a broker gets beside its settings.
#[derive(Default)]
pub(crate) struct Additions {
    pub(crate) setups: Vec<Setup>,
    #[cfg(feature = "grpc")]
    pub(crate) grpc: Option<crate::grpc::Setup>,
}

pub(crate) enum Storage {
    Memory(MemoryStore),
    #[cfg(feature = "store")]
    Disk(super::disk::Disk),
}

/// A broker that listens on its ports. Dropping this stops it.
pub(crate) struct RunningBroker {
    pub(crate) engine: Engine<HostedBroker>,
    settings: BrokerConfig,
    /// Known once the sockets and the store are closed.
    pub(super) exit: Exit<HostedBroker>,
    _stop: StopOnDrop<HostedBroker>,
}

impl RunningBroker {
    pub(crate) async fn start<R: Runtime>(
        settings: BrokerConfig,
        storage: Storage,
        sockets: SocketOptions,
        additions: Additions,
    ) -> Result<Self, ServerError> {
        let advertised_ip = advertised_ip(&settings).await?;
        let settings = match storage {
            Storage::Memory(_) => settings.for_memory_store().map_err(ServerError::config)?,
            #[cfg(feature = "store")]
            Storage::Disk(_) => settings,
        };
        let cannot_listen = ServerError::listen("broker", settings.listen_address());
        let (settings, listeners) = bind(&sockets, &settings)?;
        #[cfg(feature = "grpc")]
        let grpc = additions.grpc.map(|grpc| grpc.bind(&settings, &sockets)).transpose()?.flatten();
        // The broker tells its name servers of a gRPC port, so the settings may name only one that is served.
        let settings = settings.with_grpc_port(None);
        #[cfg(feature = "grpc")]
        let settings = settings.with_grpc_port(grpc.as_ref().map(|grpc| grpc.port));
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
            additions.setups.into_iter().for_each(|setup| setup(&mut broker));
            for (address, risk) in exposure::of_broker(broker.config(), &sockets) {
                tracing::warn!(%address, "the broker listens beyond loopback without access control: whoever reaches it can {risk}");
            }
            Ok(HostedBroker {
                broker,
                memory,
                store_waker: None,
                tried_name_servers: BTreeSet::new(),
                registration: Signal::default(),
                slots: Slots::default(),
                status_requests: VecDeque::new(),
                lag_requests: Vec::new(),
                #[cfg(feature = "grpc")]
                replies: crate::grpc::Replies::default(),
                closed: false,
            })
        })?;
        let exit = Exit::spawn::<R>("broker", &engine, {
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
        let running = Self { _stop: StopOnDrop(engine.clone()), engine, settings, exit };
        listeners.into_iter().try_for_each(|listener| running.engine.listen::<R>(listener)).map_err(&cannot_listen)?;
        #[cfg(feature = "grpc")]
        grpc.map_or(Ok(()), |grpc| grpc.serve::<R>(&running.engine)).map_err(&cannot_listen)?;
        Ok(running)
    }

    /// The settings, with the port that was picked.
    pub(crate) fn settings(&self) -> &BrokerConfig {
        &self.settings
    }

    /// Waits until each of `name_servers` has taken a registration or failed to.
    pub(crate) async fn registered(&self, name_servers: &[String]) {
        while let Some(listener) = self.engine.inspect(|hosted| {
            let is_done = hosted.closed
                || name_servers.iter().all(|address| hosted.tried_name_servers.contains(address.as_str()));
            (!is_done).then(|| hosted.registration.listen())
        }) {
            listener.await;
        }
    }

    /// Waits until clients can find the broker, or until it has stopped. Returns whether they can.
    pub(super) async fn routed(&self) -> bool {
        while let Some(listener) = self.engine.inspect(|hosted| {
            let is_done = hosted.closed || hosted.broker.is_registered();
            (!is_done).then(|| hosted.registration.listen())
        }) {
            listener.await;
        }
        self.engine.inspect(|hosted| !hosted.closed)
    }

    pub(super) async fn store_status(&self) -> Result<Status, ServerError> {
        match self.ask(|hosted, _| hosted.request_store_status()).await {
            Some(Event::StoreStatus(status)) => status.map_err(ServerError::storage),
            _ => Err(ServerError::broker_stopped()),
        }
    }

    pub(super) async fn group_lags(&self) -> Result<Vec<GroupLag>, ServerError> {
        match self.ask(HostedBroker::request_group_lags).await {
            Some(Event::GroupLags(lags)) => Ok(lags),
            _ => Err(ServerError::broker_stopped()),
        }
    }

    /// The event that answers `request`, unless the broker stops first.
    async fn ask(&self, request: fn(&mut HostedBroker, Now) -> SlotId) -> Option<Event> {
        Completion::new(self.engine.clone(), self.engine.update_if_running(request)?).await
    }

    pub(crate) async fn close(&self) -> Result<(), ServerError> {
        self.engine.begin_closing();
        self.exit.clone().wait().await
    }
}

impl Engine<HostedBroker> {
    /// Closing answers the held pulls, and so runs hooks. A panic there is reported like any other of the broker's.
    pub(super) fn begin_closing(&self) {
        self.supervise(|| self.input(Broker::close));
    }

    pub(super) fn stop_waiting_for_clients(&self) {
        self.stop_lingering();
        self.supervise(|| self.input(Broker::close_now));
    }
}

pub(crate) struct HostedBroker {
    pub(crate) broker: Broker,
    /// An in-memory store only copies bytes, so it runs under the mutex. One on disk has a task, woken through
    /// `store_waker`.
    pub(crate) memory: Option<MemoryStore>,
    pub(super) store_waker: Option<Waker>,
    /// The name servers with which a registration has ended, in success or not.
    tried_name_servers: BTreeSet<Arc<str>>,
    /// Notified when a registration ends, and when the broker stops.
    registration: Signal,
    /// For the event that answers a request, or `None` if the broker has stopped.
    slots: Slots<Option<Event>>,
    /// The slot of each request for the store's status, oldest first, which is the order of the answers.
    status_requests: VecDeque<SlotId>,
    /// The slots of the requests for the groups' lags, which share one answer.
    lag_requests: Vec<SlotId>,
    #[cfg(feature = "grpc")]
    pub(crate) replies: crate::grpc::Replies,
    pub(super) closed: bool,
}

impl HostedBroker {
    fn request_store_status(&mut self) -> SlotId {
        self.broker.request_store_status();
        let slot = self.slots.open();
        self.status_requests.push_back(slot);
        slot
    }

    fn request_group_lags(&mut self, now: Now) -> SlotId {
        self.broker.request_group_lags(now);
        let slot = self.slots.open();
        self.lag_requests.push(slot);
        slot
    }
}

impl Hosted for HostedBroker {
    type Machine = Broker;

    fn machine(&mut self) -> &mut Broker {
        &mut self.broker
    }

    fn frame_reader(&self, connection: ConnectionId) -> Option<FrameReader> {
        self.broker.frame_reader(connection)
    }

    fn handle_frames(&mut self, now: Now, connection: ConnectionId, reader: &mut FrameReader) {
        self.broker.handle_frames(now, connection, reader);
    }

    fn handle_events(&mut self, now: Now, deferred: &mut Deferred) {
        while let Some(store) = &mut self.memory
            && let Some(batch) = self.broker.poll_storage()
        {
            store.submit(batch).for_each(|completion| self.broker.handle_storage(now, completion));
            // What this batch has read must count before the next one begins.
            #[cfg(feature = "grpc")]
            self.replies.take_from(&mut self.broker, now, deferred);
        }
        deferred.wake(self.store_waker.take());
        #[cfg(feature = "grpc")]
        self.replies.take_from(&mut self.broker, now, deferred);
        while let Some(event) = self.broker.poll_event() {
            match &event {
                Event::Registered { name_server, .. } | Event::RegistrationFailed { name_server, .. } => {
                    self.tried_name_servers.insert(name_server.clone());
                    self.registration.notify(deferred);
                }
                Event::StoreStatus(_) => {
                    if let Some(slot) = self.status_requests.pop_front() {
                        self.slots.fill(slot, Some(event.clone()), deferred);
                    }
                }
                Event::GroupLags(_) => {
                    for slot in self.lag_requests.drain(..) {
                        self.slots.fill(slot, Some(event.clone()), deferred);
                    }
                }
                Event::Closed => self.closed = true,
                _ => {}
            }
            deferred.call(move || broker_log::log(&event));
        }
    }

    fn is_finished(&self) -> bool {
        self.closed
    }

    fn handle_stopped(&mut self, deferred: &mut Deferred) {
        self.closed = true;
        #[cfg(feature = "grpc")]
        self.replies.stop(deferred);
        for slot in self.status_requests.drain(..).chain(self.lag_requests.drain(..)) {
            self.slots.fill(slot, None, deferred);
        }
        self.registration.notify(deferred);
        deferred.wake(self.store_waker.take());
    }
}

impl SlotOwner for Engine<HostedBroker> {
    type Output = Option<Event>;

    fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Self::Output>) -> R) -> R {
        self.inspect(|hosted| access(&mut hosted.slots))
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

/// Binds the main port, the VIP port and a master's replication port. Returns the settings with the port that was
/// picked.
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
