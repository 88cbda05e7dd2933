//! The task between a broker and its store on disk.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use async_channel::Receiver;
use blocking::unblock;
use futures_lite::future::or;
use ogive_core::broker::BrokerConfig;
use ogive_core::storage::{Batch, Completion, Recovered};
use ogive_store::{Options, Store, StoreThread};

use super::ServerError;
use super::broker::HostedBroker;
use crate::engine::{Engine, register};
use crate::panic::Panic;

pub(crate) struct Disk {
    pub(super) recovered: Recovered,
    store: StoreThread,
    /// The store's thread reports through this channel, so that it never waits for the broker's mutex. The channel
    /// needs no limit of its own, because the broker limits its batches in flight.
    completions: Receiver<Completion>,
    /// How many batches the store's thread has not yet completed. Only one task uses this; it is atomic so that the
    /// task is `Send`.
    batches_in_flight: AtomicUsize,
    /// See [`ServerConfig::blocking_appends`](super::ServerConfig::blocking_appends).
    may_block: bool,
}

impl Disk {
    pub(super) async fn open(directory: &Path, settings: &BrokerConfig, may_block: bool) -> Result<Self, ServerError> {
        let options = Options::new(directory, settings);
        let (store, recovered) = unblock(|| Store::open(options)).await.map_err(ServerError::storage)?;
        let (sender, completions) = async_channel::unbounded();
        let store = StoreThread::spawn(store, move |completion| drop(sender.try_send(completion)));
        let store = store.map_err(ServerError::storage)?;
        Ok(Self { recovered, store, completions, batches_in_flight: 0.into(), may_block })
    }

    /// Serves the broker until it or the store's thread ends, then closes the store and tells how that went.
    pub(super) async fn serve(self, engine: Engine<HostedBroker>) -> Result<(), ServerError> {
        engine.supervise_async(or(self.submit_batches(&engine), self.deliver_completions(&engine))).await;
        // If it was the store that ended, the broker can keep no more messages and must stop too.
        engine.stop();
        match unblock(|| catch_unwind(AssertUnwindSafe(|| self.store.close()))).await {
            Ok(closed) => closed.map_err(ServerError::storage),
            Err(payload) => Err(ServerError::panicked("store", &Panic::new(&payload))),
        }
    }

    /// Batches are taken here and not after each input, so that one batch gathers the sends of all sockets that were
    /// ready.
    async fn submit_batches(&self, engine: &Engine<HostedBroker>) {
        poll_fn(|context| {
            let (batch, closed) = engine.inspect(|hosted| {
                register(&mut hosted.store_waker, context);
                // A broker that has panicked may have left its next batch half written.
                let batch = if hosted.closed { None } else { hosted.broker.poll_storage() };
                (batch, hosted.closed)
            });
            if let Some(batch) = batch {
                self.submit(batch, engine);
            }
            if closed { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn submit(&self, batch: Batch, engine: &Engine<HostedBroker>) {
        // A batch that runs on this thread must not overtake an earlier one.
        let is_next = self.batches_in_flight.load(Relaxed) == 0 && self.completions.is_empty();
        let ran = if self.may_block && is_next { self.store.try_run(batch) } else { Err(batch) };
        match ran {
            Ok(completion) => engine.input(|broker, now| broker.handle_storage(now, completion)),
            Err(batch) => {
                self.batches_in_flight.fetch_add(1, Relaxed);
                self.store.submit(batch);
            }
        }
    }

    async fn deliver_completions(&self, engine: &Engine<HostedBroker>) {
        while let Ok(completion) = self.completions.recv().await {
            self.batches_in_flight.fetch_sub(matches!(completion, Completion::Executed(_)).into(), Relaxed);
            engine.input(|broker, now| broker.handle_storage(now, completion));
        }
    }
}
