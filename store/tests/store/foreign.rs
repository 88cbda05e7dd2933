//! Directories in which Apache's broker has kept what this store cannot read.

use std::path::Path;

use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{ErrorKind, Store};

use crate::support::*;

#[test]
fn rocksdb_and_dledger_are_refused_by_name_and_nothing_is_lost() {
    for (folder, cause) in [
        ("config/rdb", "RocksDB"),
        ("config/metadata", "RocksDB"),
        ("kvStore", "RocksDB"),
        ("config/topics", "RocksDB"),
        ("config/subscriptionGroups", "RocksDB"),
        ("config/consumerOffsets", "RocksDB"),
        ("consumequeue", "RocksDB"),
        ("dledger-n0", "DLedger"),
    ] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        store.fill(0..3);
        store.close().unwrap();
        pretend_apache_ran(&disk);
        if folder != "consumequeue" {
            disk.create_folder(&Path::new("/data").join(folder)).unwrap();
        }
        for file in ["CURRENT", "IDENTITY"] {
            overwrite(&disk, &format!("{folder}/{file}"), 0, b"x");
        }

        for error in [Store::open(options(&disk)).unwrap_err(), ogive_store::verify(options(&disk)).unwrap_err()] {
            let message = error.to_string();
            assert!(
                error.kind() == ErrorKind::Options && message.contains(folder) && message.contains(cause),
                "{message}"
            );
        }
        remove(&disk, folder);
        open(&disk).assert_filled(0..3);
    }
}

#[test]
fn batch_queues_compacted_topics_and_rocksdb_transactions_are_refused_and_nothing_is_touched() {
    let topics = |attribute| format!(r#"{{"topicConfigTable":{{"special":{{"attributes":{{{attribute}}}}}}}}}"#);
    for (path, content, cause) in [
        ("config/topics.json", topics(r#""queue.type":"BatchCQ""#), "\"special\" in \"/data\" uses batch queues"),
        ("config/topics.json", topics(r#""cleanup.policy":"COMPACTION""#), "uses compaction"),
        ("batchconsumequeue/special/0/00000000000000000000", "x".into(), "uses batch queues"),
        ("consumequeue/RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC/0/00000000000000000000", "x".into(), "RocksDB"),
    ] {
        let (disk, _) = filled(3);
        pretend_apache_ran(&disk);
        remove(&disk, "ogive");
        let file = Path::new("/data").join(path);
        Vec::from_iter(file.ancestors().skip(1)).iter().rev().for_each(|folder| drop(disk.create_folder(folder)));
        overwrite(&disk, path, 0, content.as_bytes());

        // Any change would now fail with an error of another kind.
        for open in [|it| Store::open(it).map(drop), |it| ogive_store::verify(it).map(drop)] {
            disk.stop_after(0);
            let error = open(options(&disk)).unwrap_err();
            assert!(error.kind() == ErrorKind::Options && error.to_string().contains(cause), "{error}");
        }
    }
}
