//! What every store must do. The conformance suite runs in memory, on a fake disk, and on real files that are closed
//! and opened again before every batch, so that answers come from the files and not from what is pending.

use std::time::Duration;

use ogive_core::broker::{BrokerConfig, StoreConfig};
use ogive_core::message::Record;
use ogive_core::storage::{Batch, Completion, ErrorKind, MemoryStore, QueueName, Recovered, Request, conformance};
use ogive_store::disk::FakeDisk;
use ogive_store::{Options, Store};

use crate::support::*;

#[test]
fn the_memory_store_conforms() {
    conformance::check(|| BrokerConfig::default().memory_store(1 << 20));
}

#[test]
fn the_file_store_conforms_on_a_fake_disk() {
    conformance::check(Files::on_fake_disk);
}

#[test]
fn the_file_store_conforms_when_it_is_reopened_for_every_batch() {
    conformance::check(Files::reopening);
}

#[test]
#[should_panic = "the rule that a request sees the earlier ones of its batch: no successful `Synced` covers batch 1"]
fn a_store_that_never_syncs_does_not_conform() {
    conformance::check(|| Faulty::new(Fault::NeverSyncs));
}

#[test]
#[should_panic = "the rule that documents and bounds come back after a restart: it gave {}"]
fn a_store_that_loses_its_documents_does_not_conform() {
    conformance::check(|| Faulty::new(Fault::LosesDocuments));
}

struct Faulty {
    store: MemoryStore,
    fault: Fault,
}

#[derive(PartialEq)]
enum Fault {
    NeverSyncs,
    LosesDocuments,
}

impl Faulty {
    fn new(fault: Fault) -> Self {
        Self { store: BrokerConfig::default().memory_store(1 << 20), fault }
    }
}

impl conformance::TestedStore for Faulty {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        self.store.submit(batch).take(if self.fault == Fault::NeverSyncs { 1 } else { usize::MAX }).collect()
    }

    fn restart(&mut self) -> Recovered {
        Recovered::new(self.store.recovered().queues().to_vec(), Default::default(), START_MS)
    }
}

struct Files {
    store: Option<Store>,
    options: Options,
    real_directory: Option<tempfile::TempDir>,
}

impl Files {
    fn on_fake_disk() -> Self {
        let disk = FakeDisk::new(0);
        Self { store: Some(open(&disk)), options: options(&disk), real_directory: None }
    }

    fn reopening() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = BrokerConfig::default().with_store(small_files().with_disk_full_percent(100));
        Self { store: None, options: Options::new(directory.path(), &config), real_directory: Some(directory) }
    }
}

impl conformance::TestedStore for Files {
    fn run(&mut self, batch: Batch) -> Vec<Completion> {
        if self.real_directory.is_some() {
            self.restart();
        }
        self.store.as_mut().unwrap().run(batch)
    }

    fn restart(&mut self) -> Recovered {
        self.store.take().map(Store::close).transpose().unwrap();
        let (store, recovered) = Store::open(self.options.clone()).unwrap();
        self.store = Some(store);
        recovered
    }
}

#[test]
fn a_full_memory_store_says_so_until_a_topic_is_deleted() {
    // Each record of 93 bytes counts 144 more once it is stored.
    let mut store = BrokerConfig::default().memory_store(2 * 93 + 144);
    store.append(message("t", 0, "x"));
    let error = store.try_append(&[message("u", 0, "x"); 2]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("full: 237 of 330 bytes"), "{error}");
    store.ask(Request::DeleteTopic("t".into())).unwrap();
    assert_eq!(store.try_append(&[message("u", 0, "x"); 2]).unwrap().queue_end(), 2);
}

#[test]
fn the_memory_store_drops_what_has_expired() {
    let config = BrokerConfig::default().with_store(StoreConfig::default().with_retention(Duration::from_secs(2)));
    let mut store = config.memory_store(1 << 20);
    store.fill(0..3);
    let mut batch = new_batch();
    batch.append_records(&[Record { store_ms: START_MS + 3500, ..message("t", 0, "x") }]).unwrap();
    let Completion::Trimmed(trimmed) = store.run(batch).remove(1) else { panic!("expected a trim") };
    assert_eq!(trimmed, [(QueueName::new("orders", 0), 2)]);
    store.assert_filled(2..3);
}
