//! The task between a broker and its store on disk.

use std::future::poll_fn;
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_channel::Receiver;
use blocking::unblock;
use futures_lite::StreamExt;
use ogive_core::broker::BrokerConfig;
use ogive_core::storage::{Batch, Completion, Recovered};
use ogive_store::{Options, Store, StoreThread};

use super::ServerError;
use super::broker::HostedBroker;
use crate::engine::{ClockHold, Engine, register};
use crate::panic::Panic;

pub(crate) struct Disk {
    pub(super) recovered: Recovered,
    store: StoreThread,
    /// The store's threads report through this channel, so that they never wait for the broker's mutex. The channel
    /// needs no limit of its own, because the broker limits its batches in flight.
    completions: Pin<Box<Receiver<Completion>>>,
    /// How many batches the store's thread has not yet completed.
    batches_in_flight: usize,
    reads_in_flight: usize,
    /// The newest batch that needs a sync which has not yet ended.
    awaits_sync: Option<u64>,
    /// Keeps a paused clock still while the broker waits for any of these.
    clock_hold: Option<ClockHold>,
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
        Ok(Self {
            recovered,
            store,
            completions: Box::pin(completions),
            batches_in_flight: 0,
            reads_in_flight: 0,
            awaits_sync: None,
            clock_hold: None,
            may_block,
        })
    }

    /// Serves the broker until it or the store's thread ends, then closes the store and tells how that went.
    pub(super) async fn serve(mut self, engine: Engine<HostedBroker>) -> Result<(), ServerError> {
        engine.inspect(|hosted| hosted.broker.enable_separate_reads());
        engine.supervise_async(poll_fn(|context| self.poll(&engine, context))).await;
        // If it was the store that ended, the broker can keep no more messages and must stop too.
        engine.stop();
        let _hold = engine.hold_clock();
        match unblock(|| catch_unwind(AssertUnwindSafe(|| self.store.close()))).await {
            Ok(closed) => closed.map_err(ServerError::storage),
            Err(payload) => Err(ServerError::panicked("store", &Panic::new(&payload))),
        }
    }

    /// Gives the broker the store's completions, and submits its next batch and its reads. This is ready once the broker
    /// or the store has ended.
    ///
    /// Batches are taken here and not after each input, so that one batch gathers the sends of all sockets that were
    /// ready.
    fn poll(&mut self, engine: &Engine<HostedBroker>, context: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(completion) = self.completions.poll_next(context) {
            let Some(completion) = completion else { return Poll::Ready(()) };
            self.complete(completion, engine);
        }
        let work = engine.inspect(|hosted| {
            register(&mut hosted.store_waker, context);
            // A broker that has panicked may have left its next batch half written.
            if hosted.closed {
                return None;
            }
            let batch = hosted.broker.poll_storage();
            Some((batch, Vec::from_iter(iter::from_fn(|| hosted.broker.poll_separate_read()))))
        });
        let Some((batch, reads)) = work else { return Poll::Ready(()) };
        if let Some(batch) = batch {
            self.submit(batch, engine);
        }
        for read in reads {
            self.submit_read(read, engine);
        }
        Poll::Pending
    }

    fn submit(&mut self, batch: Batch, engine: &Engine<HostedBroker>) {
        // A batch that runs on this thread must not overtake an earlier one.
        let is_next = self.batches_in_flight == 0 && self.completions.is_empty();
        self.batches_in_flight += 1;
        if batch.needs_sync() {
            self.awaits_sync = Some(batch.id());
        }
        self.hold_clock(engine);
        let ran = if self.may_block && is_next { self.store.try_run(batch) } else { Err(batch) };
        match ran {
            Ok(completion) => self.complete(completion, engine),
            Err(batch) => self.store.submit(batch),
        }
    }

    fn submit_read(&mut self, read: Batch, engine: &Engine<HostedBroker>) {
        self.reads_in_flight += 1;
        self.hold_clock(engine);
        if !self.may_block {
            self.store.submit_read(read);
        } else if let Some(completion) = self.store.read_or_submit(read) {
            self.complete(completion, engine);
        }
    }

    fn hold_clock(&mut self, engine: &Engine<HostedBroker>) {
        if self.clock_hold.is_none() {
            self.clock_hold = engine.hold_clock();
        }
    }

    fn complete(&mut self, completion: Completion, engine: &Engine<HostedBroker>) {
        match completion {
            Completion::Executed(_) => self.batches_in_flight -= 1,
            Completion::Read(_) => self.reads_in_flight -= 1,
            Completion::Synced { through, .. } => self.awaits_sync = self.awaits_sync.filter(|&id| id > through),
            _ => {}
        }
        engine.input(|broker, now| broker.handle_storage(now, completion));
        if self.batches_in_flight == 0 && self.reads_in_flight == 0 && self.awaits_sync.is_none() {
            self.clock_hold = None;
        }
    }
}
