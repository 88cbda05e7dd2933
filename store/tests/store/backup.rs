//! Copying a directory that is in use.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ogive_core::broker::{BrokerConfig, StoreConfig};
use ogive_core::storage::Request;
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{ErrorKind, Options, Store, backup, verify};

use crate::logs::logged;
use crate::support::*;
use crate::watched::Watched;

const TOPICS: &str = r#"{"topicConfigTable":{}}"#;

fn copy_options(disk: &FakeDisk) -> Options {
    Options::new("/copy", &BrokerConfig::default().with_store(small_files())).disk(disk.clone())
}

#[test]
fn a_copy_of_a_directory_in_use_is_whole_and_on_disk_without_the_servers_settings() {
    let (disk, _) = filled(20);
    let mut store = open(&disk);
    store.append(message("gone", 0, "x"));
    store.ask(Request::DeleteTopic("gone".into())).unwrap();
    store.ask(Request::Save { name: "topics.json", content: TOPICS.into() }).unwrap();
    store.ask(Request::Save { name: "ogiveCatalog1.json", content: "{}".into() }).unwrap();
    store.fill(20..30);
    disk.create_folder("/data/namesrv".as_ref()).unwrap();
    overwrite(&disk, "namesrv/kvConfig.json", 0, b"{}");

    let mut made = None;
    let lines = logged(|| made = Some(backup(options_with(&disk, StoreConfig::default()), "/copy").unwrap()));
    assert!(lines.contains("copying the log: 0%") && !lines.contains("WARN"), "{lines}");
    assert_eq!(made.map(|made| (made.messages, made.log_start, made.log_end)), Some((30, 0, store.status().log_end)));
    store.fill(30..31);

    disk.lose_power();
    assert!(verify(copy_options(&disk)).unwrap().is_sound());
    let (mut copy, recovered) = Store::open(copy_options(&disk)).unwrap();
    assert_eq!(queue_list(&recovered), [("orders", 0, 0, 30)]);
    assert_eq!(recovered.documents()["topics.json"], TOPICS);
    assert_eq!(recovered.documents()["ogiveCatalog1.json"], "{}");
    assert_eq!(read_file(&disk, "/copy/namesrv/kvConfig.json"), b"{}");
    copy.assert_filled(0..30);
}

#[test]
fn a_copy_that_was_stopped_never_passes_for_a_whole_one() {
    for step in 0.. {
        let (disk, _) = filled(14);
        disk.stop_after(step);
        let is_finished = backup(options(&disk), "/copy").is_ok();
        disk.lose_power();
        let has_log = !disk.files("/copy/commitlog".as_ref()).is_empty();
        match Store::open(copy_options(&disk)) {
            Ok((mut copy, _)) if has_log || is_finished => copy.assert_filled(0..14),
            Ok(_) => {}
            Err(error) => assert!(!is_finished && error.to_string().contains("not finished"), "{error}"),
        }
        if is_finished {
            return assert!(step > 40);
        }
    }
}

#[test]
fn what_cannot_be_copied_is_refused_by_name() {
    let refusal = |disk: &FakeDisk, destination| backup(options(disk), destination).unwrap_err().to_string();
    let (disk, _) = filled(20);
    disk.create_folder("/used".as_ref()).unwrap();
    overwrite(&disk, "/used/file", 0, b"x");
    assert!(refusal(&disk, "/used").contains("not empty"));
    assert!(refusal(&disk, "/data/commitlog/a/b").contains("inside the data directory"));
    remove(&disk, &log_file(LOG_FILE_SIZE));
    assert!(refusal(&disk, "/first").contains("00000000000000004096\" is missing"));
    overwrite(&disk, "config/topics.json", 0, b"{");
    overwrite(&disk, "config/consumerOffset.json", 0, b"{");
    assert!(refusal(&disk, "/second").contains("consumerOffset.json\" is damaged"));
    pretend_apache_ran(&disk);
    assert!(refusal(&disk, "/third").contains("Apache's broker has run"));
    assert_eq!(backup(options(&FakeDisk::new(0)), "/copy").unwrap_err().kind(), ErrorKind::Options);
}

#[test]
fn the_log_may_roll_and_expire_at_any_step_of_a_copy() {
    for step in 0.. {
        let disk = FakeDisk::new(0);
        let mut store = Store::open(options_with(&disk, small_files().with_retention(Duration::ZERO))).unwrap().0;
        store.append(message("quiet", 0, "x"));
        store.fill(0..20);
        store.sync().unwrap();
        let server = move || {
            store.fill(20..40);
            // This expires every file that the copy may have listed.
            idle(&mut store, START_MS + 39_000);
            while store.poll_completion().is_some() {}
            assert!(store.status().log_start > 4 * LOG_FILE_SIZE);
        };
        let (steps, server) = (AtomicU64::new(0), Arc::new(Mutex::new(Some(server))));
        let waiting = server.clone();
        let run_at_step = move |path: &Path| {
            if path.starts_with("/data") && steps.fetch_add(1, Ordering::Relaxed) == step {
                waiting.lock().unwrap().take().unwrap()();
            }
        };
        backup(options(&disk).disk(Watched(disk.clone(), run_at_step)), "/copy").unwrap();

        assert!(verify(copy_options(&disk)).unwrap().is_sound(), "step {step}");
        let (mut copy, recovered) = Store::open(copy_options(&disk)).unwrap();
        let (_, bounds) = recovered.queues()[0];
        assert!(bounds.max >= 20 && bounds.min < bounds.max, "step {step}: {bounds:?}");
        copy.assert_filled(bounds.min..bounds.max);
        if server.lock().unwrap().is_some() {
            return assert!(bounds.min == 0 && step > 10);
        }
    }
}

#[test]
fn a_copy_of_a_damaged_log_says_so() {
    let (disk, offsets) = filled(4);
    overwrite(&disk, &log_file(0), offsets[1] + 100, b"?");
    assert_eq!(backup(options(&disk), "/copy").unwrap().damaged_places, 1);
}

#[test]
fn another_directory_is_not_overwritten_by_way_of_a_missing_folder() {
    let base = tempfile::tempdir().unwrap();
    let options = |name| Options::new(base.path().join(name), &BrokerConfig::default().with_store(small_files()));
    for (name, count) in [("source", 1), ("other", 2)] {
        Store::open(options(name)).unwrap().0.fill(0..count);
    }
    let error = backup(options("source"), base.path().join("missing/../other")).unwrap_err();
    assert!(error.to_string().contains("not empty"), "{error}");
    Store::open(options("other")).unwrap().0.assert_filled(0..2);
}
