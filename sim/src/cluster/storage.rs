//! A broker's store, which outlives the broker's processes. Its work takes no time.

use std::time::Duration;

use ogive_core::Now;
use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::storage::{MemoryStore, Recovered};

use super::ClusterConfig;

const MEMORY_STORE_BYTES: u64 = 1 << 30;

pub(super) trait Storage {
    /// Opens it for a new process.
    fn open(&mut self, config: &BrokerConfig, elapsed: Duration) -> Recovered;

    /// Runs the broker's next batch, and its own work that is due. Returns whether the broker got a completion.
    fn serve(&mut self, broker: &mut Broker, now: Now, elapsed: Duration) -> bool;

    /// When it has work of its own.
    fn next_work(&self) -> Option<Duration> {
        None
    }

    /// The process has ended without closing it.
    fn abandon(&mut self) {}

    fn lose_power(&mut self) {}
}

pub(super) fn new(cluster: &ClusterConfig) -> Box<dyn Storage> {
    #[cfg(feature = "store")]
    if cluster.has_file_store {
        return Box::new(files::FileStorage::new(cluster.seed));
    }
    Box::new(cluster.broker.memory_store(MEMORY_STORE_BYTES))
}

impl Storage for MemoryStore {
    fn open(&mut self, _: &BrokerConfig, _: Duration) -> Recovered {
        self.recovered()
    }

    fn serve(&mut self, broker: &mut Broker, now: Now, _: Duration) -> bool {
        let Some(batch) = broker.poll_storage() else { return false };
        self.submit(batch).for_each(|completion| broker.handle_storage(now, completion));
        true
    }
}

#[cfg(feature = "store")]
mod files {
    use ogive_store::disk::FakeDisk;
    use ogive_store::{Options, Store};

    use super::{Broker, BrokerConfig, Duration, Now, Recovered, Storage};

    pub(super) struct FileStorage {
        disk: FakeDisk,
        store: Option<Store>,
        next_tick: Duration,
    }

    impl FileStorage {
        pub(super) fn new(seed: u64) -> Self {
            Self { disk: FakeDisk::new(seed), store: None, next_tick: Duration::ZERO }
        }
    }

    impl Storage for FileStorage {
        fn open(&mut self, config: &BrokerConfig, elapsed: Duration) -> Recovered {
            let opened = Store::open(Options::new("/data", config).disk(self.disk.clone()));
            let (store, recovered) = opened.unwrap_or_else(|error| panic!("a broker's store cannot open: {error}"));
            self.next_tick = elapsed + store.tick_interval();
            self.store = Some(store);
            recovered
        }

        fn serve(&mut self, broker: &mut Broker, now: Now, elapsed: Duration) -> bool {
            let store = self.store.as_mut().expect("a running broker has its store open");
            if self.next_tick <= elapsed {
                self.next_tick = elapsed + store.tick_interval();
                store.tick(now.unix_ms);
            }
            broker.enable_separate_reads();
            let batch = broker.poll_storage();
            // A server's reads may overtake each other and the batch before them, so here they all do.
            let reads = Vec::from_iter(std::iter::from_fn(|| broker.poll_separate_read()));
            let mut has_completed = !reads.is_empty();
            for read in reads.into_iter().rev() {
                broker.handle_storage(now, store.run_read(read));
            }
            if let Some(batch) = batch {
                store.submit(batch);
            }
            store.run_jobs();
            while let Some(completion) = store.poll_completion() {
                broker.handle_storage(now, completion);
                has_completed = true;
            }
            has_completed
        }

        fn next_work(&self) -> Option<Duration> {
            Some(self.next_tick)
        }

        fn abandon(&mut self) {
            self.store = None;
        }

        fn lose_power(&mut self) {
            self.disk.lose_power();
        }
    }
}
