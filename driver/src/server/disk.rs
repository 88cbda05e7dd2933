//! The task between a broker and its store on disk.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use async_channel::Receiver;
use futures_lite::future::or;
use ogive_core::broker::BrokerConfig;
use ogive_core::storage::{Batch, Completion, Recovered};
use ogive_store::{Options, Store, StoreThread};

use super::ServerError;
use super::broker::HostedBroker;
use crate::blocking::unblock;
use crate::engine::Engine;
use crate::panic::Panic;

pub(crate) struct Disk {
    pub(super) recovered: Recovered,
    store: StoreThread,
    /// The broker limits the batches that it has out, and so this queue. Going through it keeps the store's thread
    /// from ever waiting for the broker's mutex.
    completions: Receiver<Completion>,
    /// How many batches the store's thread has not given back. Only one task touches it.
    batches_out: AtomicUsize,
    may_block: bool,
}

impl Disk {
    pub(super) async fn open(directory: &Path, settings: &BrokerConfig, may_block: bool) -> Result<Self, ServerError> {
        let options = Options::new(directory, settings);
        let (store, recovered) = unblock(|| Store::open(options)).await.map_err(ServerError::storage)?;
        let (sender, completions) = async_channel::unbounded();
        let store = StoreThread::spawn(store, move |completion| drop(sender.try_send(completion)));
        let store = store.map_err(ServerError::storage)?;
        Ok(Self { recovered, store, completions, batches_out: 0.into(), may_block })
    }

    /// Serves the broker until it or the store's thread ends, then closes the store and tells how that went.
    pub(super) async fn serve(self, engine: Engine<HostedBroker>) -> Result<(), ServerError> {
        engine.supervise_async(or(self.submit_batches(&engine), self.deliver_completions(&engine))).await;
        // Without its store, the broker must not go on as if it could keep anything.
        engine.stop();
        match unblock(|| catch_unwind(AssertUnwindSafe(|| self.store.close()))).await {
            Ok(closed) => closed.map_err(ServerError::storage),
            Err(payload) => Err(ServerError::panicked("store", &Panic::new(&payload))),
        }
    }

    /// Runs as a task of its own, so that all the sockets that were ready have added to a batch before it goes.
    async fn submit_batches(&self, engine: &Engine<HostedBroker>) {
        poll_fn(|context| {
            let (batch, closed) = engine.inspect(|hosted| {
                hosted.store_waker = Some(context.waker().clone());
                // A broker that has panicked may have left its next batch half written.
                let batch = if hosted.closed { None } else { hosted.broker.poll_storage() };
                (batch, hosted.closed)
            });
            batch.into_iter().for_each(|batch| self.submit(batch, engine));
            if closed { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn submit(&self, batch: Batch, engine: &Engine<HostedBroker>) {
        let is_next = self.batches_out.load(Relaxed) == 0 && self.completions.is_empty();
        let ran = if self.may_block && is_next { self.store.try_run(batch) } else { Err(batch) };
        match ran {
            Ok(completion) => engine.input(|broker, now| broker.handle_storage(now, completion)),
            Err(batch) => {
                self.batches_out.fetch_add(1, Relaxed);
                self.store.submit(batch);
            }
        }
    }

    async fn deliver_completions(&self, engine: &Engine<HostedBroker>) {
        while let Ok(completion) = self.completions.recv().await {
            self.batches_out.fetch_sub(matches!(completion, Completion::Executed(_)).into(), Relaxed);
            engine.input(|broker, now| broker.handle_storage(now, completion));
        }
    }
}
