//! Directories in which Apache's broker has kept what this store cannot read.

use std::path::Path;

use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{ErrorKind, Store};

use crate::support::*;

#[test]
fn rocksdb_and_dledger_are_refused_by_name_and_nothing_is_lost() {
    for (folder, cause) in [
        ("config/rdb", "RocksDB"),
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
