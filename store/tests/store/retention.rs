//! Removing old files. Six of `fill`'s messages fit one log file.

use std::time::Duration;

use ogive_core::broker::StoreConfig;
use ogive_core::storage::{Completion, ErrorKind, QueueName, Request};
use ogive_store::Store;
use ogive_store::disk::{Disk, FakeDisk};

use crate::logs::logged;
use crate::support::*;

const HOUR_MS: i64 = 3_600_000;
/// Just after message 24, the first of the fifth file, has expired.
const EXPIRY_MS: i64 = START_MS + 72 * HOUR_MS + 24_001;

fn set_usage(disk: &FakeDisk, percent: u64) {
    disk.set_capacity(disk.usage("/".as_ref()).unwrap().used_bytes * 100 / percent);
}

fn running(disk: &FakeDisk) -> Store {
    let mut store = open(disk);
    store.fill(0..40);
    idle(&mut store, START_MS);
    store
}

#[test]
fn expired_files_go_with_their_queue_and_index_files() {
    let disk = FakeDisk::new(0);
    let mut store = running(&disk);
    idle_an_hour(&mut store, EXPIRY_MS);

    let Some(Completion::Trimmed(trimmed)) = store.poll_completion() else { panic!("expected a trim") };
    assert_eq!(trimmed, [(QueueName::new("orders", 0), 24)]);
    store.assert_filled(24..40);
    assert_eq!(store.status().earliest_store_ms, Some(START_MS + 24_000));
    assert_eq!(["commitlog", "consumequeue/orders/0", "index"].map(|folder| list(&disk, folder).len()), [3, 4, 2]);

    drop(store);
    disk.lose_power();
    open(&disk).assert_filled(24..40);
}

#[test]
fn outside_the_deletion_hour_expired_files_go_only_from_a_filling_disk() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_retention(Duration::ZERO))).unwrap().0;
    store.fill(0..40);
    idle(&mut store, START_MS + HOUR_MS);
    assert_eq!(list(&disk, "commitlog").len(), 7);
    set_usage(&disk, 80);
    idle(&mut store, START_MS + HOUR_MS);
    assert_eq!(list(&disk, "commitlog").len(), 1);
}

#[test]
fn on_request_expired_files_go_at_any_hour_but_only_once() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_retention(Duration::ZERO))).unwrap().0;
    store.fill(0..40);
    assert_eq!(store.status().unsynced_bytes, store.status().log_end);
    store.ask(Request::RemoveExpired).unwrap();
    store.sync().unwrap();
    assert_eq!(store.status().unsynced_bytes, 0);
    (0..2).for_each(|_| idle(&mut store, START_MS + HOUR_MS));
    assert_eq!(list(&disk, "commitlog").len(), 1);

    while store.poll_completion().is_some() {}
    store.fill(40..60);
    idle(&mut store, START_MS + HOUR_MS);
    assert_eq!(list(&disk, "commitlog").len(), 4);
}

#[test]
fn a_nearly_full_disk_loses_only_as_many_young_files_as_it_must() {
    let disk = FakeDisk::new(0);
    let mut store = running(&disk);
    set_usage(&disk, 88);
    idle(&mut store, START_MS);
    assert_eq!(list(&disk, "commitlog").len(), 6);
}

#[test]
fn without_forced_cleaning_a_full_disk_refuses_appends_until_space_returns() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_force_clean(false))).unwrap().0;
    store.fill(0..40);
    idle(&mut store, START_MS);
    set_usage(&disk, 91);
    idle(&mut store, START_MS);
    assert_eq!(store.try_append(&[message("orders", 0, "x")]).unwrap_err().kind(), ErrorKind::Unavailable);
    store.assert_filled(0..40);

    set_usage(&disk, 80);
    store.tick(START_MS);
    store.fill(40..41);
}

#[test]
fn retention_frees_a_disk_on_which_nothing_can_be_written() {
    let disk = FakeDisk::new(0);
    let mut store = running(&disk);
    set_usage(&disk, 100);
    assert!(store.try_append(&[message("orders", 0, &numbered(0))]).is_err());
    idle_an_hour(&mut store, EXPIRY_MS);
    while store.poll_completion().is_some() {}
    assert_eq!(store.append(message("orders", 0, "x")).first().queue_offset(), 40);
}

#[test]
fn a_disk_that_filled_before_any_checkpoint_is_cleaned_also_after_a_restart() {
    for restart_after_ticks in [None, Some(0), Some(1), Some(2), Some(3), Some(4)] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        store.fill(0..100);
        set_usage(&disk, 100);
        assert!(store.try_append(&[message("orders", 0, &numbered(0))]).is_err());
        if let Some(ticks) = restart_after_ticks {
            for _ in 0..ticks {
                store.tick(START_MS);
                store.run_jobs();
            }
            drop(store);
            store = open(&disk);
        }
        idle(&mut store, START_MS);
        while store.poll_completion().is_some() {}

        store.fill(100..101);
        let min = store.read(read_from("orders", 0, 0)).bounds.min;
        assert!((1..60).contains(&min), "{min}");
        store.assert_filled(min..101);
        store.close().unwrap();
        assert!(ogive_store::verify(options(&disk)).unwrap().is_sound());
        open(&disk).assert_filled(min..101);
    }
}

#[test]
fn a_removal_that_was_not_synced_leaves_no_gap_in_the_log() {
    for (step, seed) in (0..3).flat_map(|step| (0..20).map(move |seed| (step, seed))) {
        let disk = FakeDisk::new(seed);
        let mut store = running(&disk);
        idle_an_hour(&mut store, EXPIRY_MS - 25_000);
        // Each round expires more, and is stopped before it has done all.
        for (unix_ms, changes) in [(EXPIRY_MS - 12_000, 1 + step), (EXPIRY_MS, 1)] {
            disk.stop_after(changes);
            store.tick(unix_ms);
            store.run_jobs();
            disk.clear_faults();
        }
        drop(store);
        disk.lose_power();
        let bodies = open(&disk).bodies("orders", 0);
        assert!(bodies.ends_with(&Vec::from_iter((24..40).map(numbered))), "step {step}, seed {seed}");
    }
}

#[test]
fn a_queue_keeps_its_position_when_all_its_records_have_expired() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.append(message("quiet", 0, "x"));
    store.ask(Request::DeleteTopic("quiet".into())).unwrap();
    store.try_append(&[message("quiet", 0, "x"); 7]).unwrap();
    store.fill(0..40);
    idle_an_hour(&mut store, EXPIRY_MS);
    store.close().unwrap();

    remove(&disk, "consumequeue");
    open(&disk).close().unwrap();
    let padding = [0, 0, 0, 0, 0, 0, 0, 0, 0x7F, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(
        read_file(&disk, "consumequeue/quiet/0/00000000000000000100"),
        [padding.repeat(2), vec![0; 60]].concat()
    );
    // As after a crash of Apache's broker, which has every queue rebuilt.
    drop(open(&disk));
    remove(&disk, "checkpoint");
    pretend_apache_ran(&disk);
    assert_eq!(open(&disk).append(message("quiet", 0, "x")).first().queue_offset(), 7);
}

#[test]
fn expired_entries_of_a_checkpoint_that_failed_keep_their_positions() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.append(message("quiet", 0, "x"));
    store.close().unwrap();
    let earlier = read_file(&disk, "ogive/checkpoint.json");
    let mut store = open(&disk);
    for topic in ["quiet", "quiet", "new"] {
        store.append(message(topic, 0, "x"));
    }
    store.fill(0..40);
    store.close().unwrap();

    remove(&disk, "ogive/checkpoint.json");
    overwrite(&disk, "ogive/checkpoint.json", 0, &earlier);
    remove(&disk, "commitlog/00000000000000000000");
    let mut store = open(&disk);
    assert_eq!(["quiet", "new"].map(|topic| store.append(message(topic, 0, "x")).first().queue_offset()), [3, 1]);
}

#[test]
fn a_trim_under_way_spares_a_topic_that_is_made_again_meanwhile() {
    let mut store = running(&FakeDisk::new(0));
    idle_an_hour(&mut store, EXPIRY_MS - 25_000);
    store.tick(EXPIRY_MS);
    let trim = store.poll_job().unwrap().run();
    store.ask(Request::DeleteTopic("orders".into())).unwrap();
    store.append(message("orders", 0, "new"));
    store.handle_finished(trim);
    assert!(matches!(store.poll_completion(), Some(Completion::Trimmed(queues)) if queues.is_empty()));
    assert_eq!(store.bodies("orders", 0), ["new"]);
}

#[test]
fn a_partition_that_the_newest_files_alone_can_fill_gets_a_warning() {
    let disk = FakeDisk::new(0);
    disk.set_capacity(64 << 20);
    let warning = logged(|| drop(Store::open(options_with(&disk, StoreConfig::default())).unwrap()));
    assert!(warning.contains("has 64 MiB") && warning.contains("can take 1424 MiB"), "{warning}");
}

#[test]
fn an_index_that_alone_keeps_the_disk_full_goes_last() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_index_entries(1 << 20))).unwrap().0;
    let keys = format!("KEYS\x01{}", "k ".repeat(1000));
    (0..10).for_each(|_| drop(store.append(with_properties(message("orders", 0, "x"), &keys))));
    idle(&mut store, START_MS);
    set_usage(&disk, 100);
    assert!(logged(|| idle(&mut store, START_MS)).contains("the key index goes"));
    while store.poll_completion().is_some() {}
    store.append(with_properties(message("orders", 0, "new"), "KEYS\x01new"));
    store.close().unwrap();
    let mut store = Store::open(options_with(&disk, small_files().with_index_entries(1 << 20))).unwrap().0;
    assert_eq!(store.find(key_query("orders", "new")), ["new"]);
}

#[test]
fn a_damaged_queue_entry_does_not_make_those_before_it_expire() {
    for position in 13..40 {
        let disk = FakeDisk::new(0);
        let mut store = running(&disk);
        overwrite(&disk, &format!("consumequeue/orders/0/{:020}", position / 5 * 100), position % 5 * 20, &[0; 8]);
        idle_an_hour(&mut store, EXPIRY_MS - 12_000);
        while store.poll_completion().is_some() {}
        assert_eq!(store.read(read_from("orders", 0, 0)).bounds.min, 12, "entry {position}");
    }
}

#[test]
fn a_new_policy_applies_at_once() {
    let disk = FakeDisk::new(0);
    let mut store = running(&disk);
    set_usage(&disk, 80);
    let policy = small_files().with_retention(Duration::ZERO).with_disk_full_percent(1).retention_policy();
    store.ask(Request::SetRetention(policy.into())).unwrap();
    idle(&mut store, START_MS + HOUR_MS);
    assert_eq!(list(&disk, "commitlog").len(), 1);
    while store.poll_completion().is_some() {}
    assert_eq!(store.try_append(&[message("orders", 0, "x")]).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_saved_change_of_retention_holds_from_the_open_on() {
    let disk = FakeDisk::new(0);
    let mut store = running(&disk);
    let content = r#"{"fileReservedTime":{"value":"720","insteadOf":"72"}}"#.into();
    store.ask(Request::Save { name: "ogiveSettings.json", content }).unwrap();
    store.close().unwrap();
    let mut store = open(&disk);
    idle_an_hour(&mut store, EXPIRY_MS);
    store.assert_filled(0..40);
}
