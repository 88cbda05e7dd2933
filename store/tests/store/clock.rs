//! What a wrong clock does to retention and to the key index.

use ogive_core::message::Record;
use ogive_store::Store;
use ogive_store::disk::FakeDisk;

use crate::support::*;

const DAY_MS: i64 = 86_400_000;

/// Stores `count` messages with the key `key`. Six fill a log file.
fn send(store: &mut Store, count: usize, store_ms: i64) {
    let body = numbered(0);
    let record = with_properties(Record { store_ms, ..message("orders", 0, &body) }, "KEYS\x01key");
    (0..count).for_each(|_| drop(store.append(record)));
}

fn log_files(disk: &FakeDisk) -> usize {
    list(disk, "commitlog").len()
}

#[test]
fn a_clock_that_is_days_ahead_for_a_while_removes_nothing() {
    for restart in [false, true] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        send(&mut store, 23, START_MS);
        idle(&mut store, START_MS);
        if restart {
            send(&mut store, 1, START_MS + 5 * DAY_MS);
            drop(store);
            store = open(&disk);
        }
        idle(&mut store, START_MS + 5 * DAY_MS);
        idle_an_hour(&mut store, START_MS);
        assert_eq!(log_files(&disk), 4);

        idle_an_hour(&mut store, START_MS + 5 * DAY_MS);
        assert_eq!(log_files(&disk), 1);
    }
}

#[test]
fn a_jump_before_a_new_stores_first_tick_is_not_believed() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    send(&mut store, 23, START_MS);
    send(&mut store, 1, START_MS + 5 * DAY_MS);
    idle(&mut store, START_MS + 5 * DAY_MS);
    assert_eq!(log_files(&disk), 4);
}

#[test]
fn a_second_jump_is_doubted_for_a_whole_hour() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    send(&mut store, 24, START_MS);
    idle(&mut store, START_MS);
    for wrong_ms in [START_MS - DAY_MS, START_MS + 5 * DAY_MS] {
        // Fifty minutes.
        (0..6000).for_each(|_| store.tick(wrong_ms));
        idle(&mut store, wrong_ms);
    }
    assert_eq!(log_files(&disk), 4);
}

#[test]
fn a_full_disk_is_no_reason_to_believe_a_jump() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_force_clean(false))).unwrap().0;
    send(&mut store, 24, START_MS);
    idle(&mut store, START_MS);
    disk.set_capacity(0);
    idle(&mut store, START_MS + 5 * DAY_MS);
    assert_eq!(log_files(&disk), 4);
}

#[test]
fn a_file_that_was_begun_at_a_wrong_time_neither_expires_others_early_nor_keeps_them() {
    for wrong_ms in [START_MS - 400 * DAY_MS, START_MS + 400 * DAY_MS] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        for store_ms in [START_MS, wrong_ms, wrong_ms, START_MS + 1000, START_MS + 2000] {
            send(&mut store, 6, store_ms);
        }
        idle_an_hour(&mut store, START_MS + DAY_MS);
        assert_eq!(log_files(&disk), 5);
        idle_an_hour(&mut store, START_MS + 4 * DAY_MS);
        assert_eq!(log_files(&disk), 1);
    }
}

#[test]
fn a_clock_that_was_days_behind_does_not_make_young_files_expire() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    for (count, store_ms) in [(1, START_MS - 10 * DAY_MS), (3, START_MS), (14, START_MS - 5 * DAY_MS), (1, START_MS)] {
        idle_an_hour(&mut store, store_ms);
        while store.poll_completion().is_some() {}
        send(&mut store, count, store_ms);
    }
    store.close().unwrap();
    let mut store = open(&disk);
    idle_an_hour(&mut store, START_MS);
    assert_eq!(log_files(&disk), 4);
    idle_an_hour(&mut store, START_MS + 4 * DAY_MS);
    assert_eq!(log_files(&disk), 1);
}

#[test]
fn a_file_that_is_younger_than_the_believed_time_does_not_expire_with_a_later_one() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    idle(&mut store, START_MS - DAY_MS);
    send(&mut store, 6, START_MS);
    send(&mut store, 12, START_MS - 5 * DAY_MS);
    // The clock is right again, and is doubted for an hour.
    idle(&mut store, START_MS);
    assert_eq!(log_files(&disk), 3);
}

#[test]
fn young_files_are_not_taken_for_future_ones_when_the_clock_has_just_gone_back() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    send(&mut store, 12, START_MS);
    idle(&mut store, START_MS);
    send(&mut store, 12, START_MS - 5 * DAY_MS);
    idle(&mut store, START_MS - DAY_MS);
    assert_eq!(log_files(&disk), 4);
}

#[test]
fn keys_are_found_by_time_on_both_sides_of_a_jump() {
    for jump in [DAY_MS, -DAY_MS] {
        let disk = FakeDisk::new(0);
        let mut store = open(&disk);
        for store_ms in [START_MS, START_MS + jump, START_MS + 5000] {
            send(&mut store, 2, store_ms);
        }
        store.close().unwrap();
        let mut store = open(&disk);
        let mut count = |times| store.find(key_query_within("orders", "key", times)).len();
        assert_eq!(count(START_MS..=START_MS + 5000), 4);
        assert_eq!(count(START_MS + jump..=START_MS + jump), 2);
    }
}
