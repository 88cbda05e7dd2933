//! Cutting the log while the store runs.

use std::ops::Range;

use bytes::Bytes;
use ogive_core::message::Record;
use ogive_core::storage::{Completion, Cut, ErrorKind, Reply, Request};
use ogive_store::disk::FakeDisk;
use ogive_store::{Store, verify};

use crate::logs::logged;
use crate::support::*;

/// The size of a record that `fill` writes for a number below 10. A file holds six.
const RECORD_SIZE: u64 = 606;
const EXPIRY_MS: i64 = START_MS + 96 * 3_600_000;

fn queues(cut: &Cut) -> Vec<(&str, u32, u64, u64)> {
    cut.queues.iter().map(|(name, bounds)| (&*name.topic, name.id, bounds.min, bounds.max)).collect()
}

/// Checks the store as it runs, after a power loss, after a clean stop, and by Apache's files alone.
#[track_caller]
fn assert_lasts(disk: &FakeDisk, mut store: Store, check: impl Fn(&mut Store)) {
    check(&mut store);
    store.sync().unwrap();
    drop(store);
    disk.lose_power();
    for has_apache_run in [false, false, true] {
        if has_apache_run {
            pretend_apache_ran(disk);
        }
        assert!(verify(options(disk)).unwrap().is_sound());
        let mut store = open(disk);
        check(&mut store);
        store.close().unwrap();
    }
}

/// A store with 30 messages, of which the first `written` are in the queue and index files, and their log offsets.
fn partly_written(disk: &FakeDisk, written: u64) -> (Store, Vec<u64>) {
    let mut store = open(disk);
    let mut offsets = store.fill(0..written);
    idle(&mut store, START_MS);
    offsets.extend(store.fill(written..30));
    (store, offsets)
}

/// A store whose messages before number 24 have expired.
fn expired(disk: &FakeDisk) -> Store {
    let (mut store, _) = partly_written(disk, 30);
    idle_an_hour(&mut store, EXPIRY_MS);
    while store.poll_completion().is_some() {}
    store.assert_filled(24..30);
    store
}

fn stored(numbers: Range<u64>) -> Bytes {
    let mut master = open(&FakeDisk::new(0));
    let offsets = master.fill(0..numbers.end).split_off(numbers.start as usize);
    offsets.into_iter().flat_map(|offset| master.record(offset).unwrap()).collect()
}

#[test]
fn a_cut_at_any_record_leaves_those_before_it_and_appends_go_on_from_there() {
    for (kept, written) in (0..30).flat_map(|kept| [(kept, 0), (kept, 15), (kept, 30)]) {
        let disk = FakeDisk::new(kept + written);
        let (mut store, offsets) = partly_written(&disk, written);
        let (old_end, end) = (store.status().log_end, offsets[kept as usize]);
        let cut = store.cut(end).unwrap();
        assert_eq!((cut.log_end, cut.removed_bytes, cut.removed_count), (end, old_end - end, 30 - kept));
        assert_eq!(queues(&cut), Vec::from_iter((kept > 0).then_some(("orders", 0, 0, kept))));
        store.assert_filled(0..kept);

        // These end where a cut record began, and reuse the index entries of other keys.
        let other = Record { store_ms: START_MS + kept as i64 * 1000, ..message("others", 0, &[b'x'; 500]) };
        let key = if kept < 10 { "KEYS\x01odd0" } else { "KEYS\x01odd00" };
        assert_eq!(store.append(with_properties(other, key)).first().log_offset(), end);
        store.fill(kept..kept + 2);
        let log_end = store.status().log_end;
        assert_lasts(&disk, store, |store| {
            store.assert_filled(0..kept + 2);
            assert_eq!((store.bodies("others", 0).len(), store.status().log_end), (1, log_end));
        });
    }
}

#[test]
fn a_cut_between_two_boundaries_goes_back_to_the_first() {
    let marker = 6 * RECORD_SIZE;
    for (offset, end, kept) in [
        (1, 0, 0),
        (RECORD_SIZE - 1, 0, 0),
        (2 * RECORD_SIZE + 300, 2 * RECORD_SIZE, 2),
        (marker, marker, 6),
        (marker + 4, marker, 6),
        (LOG_FILE_SIZE - 1, marker, 6),
        (LOG_FILE_SIZE, LOG_FILE_SIZE, 6),
        (LOG_FILE_SIZE + 1, LOG_FILE_SIZE, 6),
    ] {
        let disk = FakeDisk::new(offset);
        let (mut store, _) = partly_written(&disk, 15);
        assert_eq!(store.cut(offset).unwrap().log_end, end, "{offset}");
        assert_lasts(&disk, store, |store| {
            store.assert_filled(0..kept);
            assert_eq!(store.status().log_end, end);
        });
    }
}

#[test]
fn cutting_nothing_touches_no_file_and_waits_for_no_job() {
    let disk = FakeDisk::new(0);
    let (mut store, _) = partly_written(&disk, 15);
    let end = store.status().log_end;
    store.tick(START_MS);
    let _sync = store.poll_job().unwrap();
    let read = disk.bytes_read();
    disk.stop_after(0);
    for offset in [end, end + 1, u64::MAX] {
        let cut = store.cut(offset).unwrap();
        assert_eq!((cut.log_end, cut.removed_bytes, cut.removed_count), (end, 0, 0));
        assert_eq!(queues(&cut), [("orders", 0, 0, 30)]);
    }
    assert_eq!(disk.bytes_read(), read);
}

#[test]
fn a_small_cut_reads_little_of_a_large_file() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_log_file_size(1 << 30))).unwrap().0;
    (0..16).for_each(|_| drop(store.append(message("large", 0, &vec![1; 1 << 20]))));
    let offsets = store.fill(0..10);
    let read = disk.bytes_read();
    store.cut(offsets[5]).unwrap();
    assert!(disk.bytes_read() - read < 1 << 20);
    store.assert_filled(0..5);
}

#[test]
fn a_cut_at_the_logs_start_keeps_the_queues_positions() {
    let disk = FakeDisk::new(0);
    let mut store = expired(&disk);
    let cut = store.cut(4 * LOG_FILE_SIZE).unwrap();
    assert_eq!((cut.log_end, cut.removed_count, queues(&cut)), (4 * LOG_FILE_SIZE, 6, vec![("orders", 0, 24, 24)]));
    assert_lasts(&disk, store, |store| store.assert_filled(24..24));
    let mut store = open(&disk);
    store.fill(24..26);
    assert_lasts(&disk, store, |store| store.assert_filled(24..26));
}

#[test]
fn a_cut_before_the_logs_start_leaves_a_store_that_starts_with_any_file() {
    for numbers in [0..9, 6..9, 30..33] {
        let disk = FakeDisk::new(0);
        let mut store = expired(&disk);
        let bytes = store.status().log_end - 4 * LOG_FILE_SIZE;
        let cut = store.cut(LOG_FILE_SIZE).unwrap();
        assert_eq!((cut.log_end, cut.removed_bytes, cut.removed_count, queues(&cut)), (0, bytes, 6, vec![]));
        store.ask(Request::Copy(stored(numbers.clone()))).unwrap();
        assert_lasts(&disk, store, |store| store.assert_filled(numbers.clone()));
    }
}

#[test]
fn a_queue_that_is_emptied_at_the_start_of_a_file_is_not_taken_for_damaged() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    // Message 30 starts both a file of the log and one of its queue.
    store.ask(Request::Copy(stored(30..33))).unwrap();
    store.cut(5 * LOG_FILE_SIZE).unwrap();
    drop(store);
    let lines = logged(|| {
        let mut store = open(&disk);
        store.fill(30..32);
        store.close().unwrap();
        open(&disk).assert_filled(30..32);
    });
    assert!(!lines.contains("ERROR") && !lines.contains("WARN"), "{lines}");
}

/// Stops a cut at each of its operations in turn. Then it is made again, and the log goes on with other records.
#[test]
fn a_crash_at_any_point_leaves_a_sound_log_between_the_new_end_and_the_old() {
    for (kept, written, loses_power) in [(3, 30, true), (12, 15, true), (21, 15, true), (0, 15, true), (8, 30, false)] {
        for step in 0.. {
            let disk = FakeDisk::new(step);
            let (mut store, offsets) = partly_written(&disk, written);
            store.append(message("gone", 0, "old"));
            store.ask(Request::DeleteTopic("gone".into())).unwrap();
            store.append(message("gone", 0, "new"));
            disk.stop_after(step);
            let is_cut = store.cut(offsets[kept as usize]).is_ok();
            drop(store);
            if loses_power {
                disk.lose_power();
            } else {
                disk.clear_faults();
            }

            let report = verify(options(&disk)).unwrap();
            assert!(report.is_sound(), "step {step}: {report:?}");
            let mut opened = None;
            let lines = logged(|| opened = Some(open(&disk)));
            assert!(!lines.contains("rebuilding") && !lines.contains("ERROR"), "step {step}: {lines}");
            let mut store = opened.unwrap();
            let left = store.bodies("orders", 0).len() as u64;
            assert!(left == kept || (left > kept && !is_cut), "step {step}: {left} are left");
            store.assert_filled(0..left);
            assert!(store.bodies("gone", 0).iter().all(|body| body == "new"));

            store.cut(offsets[kept as usize]).unwrap();
            let later = Record { store_ms: START_MS + kept as i64 * 1000, ..message("gone", 0, "later") };
            store.append(with_properties(later, "KEYS\x01odd"));
            store.fill(kept..kept + 1);
            assert_lasts(&disk, store, |store| {
                store.assert_filled(0..kept + 1);
                assert_eq!(store.bodies("gone", 0), ["later"]);
            });
            if is_cut {
                assert!(step > 20);
                break;
            }
        }
    }
}

#[test]
fn a_crash_at_any_point_of_a_cut_before_the_logs_start_leaves_a_store_that_opens() {
    let records = stored(6..9);
    for step in 0.. {
        let disk = FakeDisk::new(step);
        let mut store = expired(&disk);
        store.fill(30..40);
        store.sync().unwrap();
        disk.stop_after(step);
        let is_cut = store.cut(0).is_ok();
        drop(store);
        disk.lose_power();

        let mut store = open(&disk);
        let left = store.bodies("orders", 0).len() as u64;
        store.assert_filled(if left == 0 || is_cut { 0..0 } else { 24..24 + left });
        assert_eq!(store.cut(0).unwrap().log_end, 0);
        store.ask(Request::Copy(records.clone())).unwrap();
        assert_lasts(&disk, store, |store| store.assert_filled(6..9));
        if is_cut {
            return assert!(step > 20);
        }
    }
}

#[test]
fn after_a_failed_cut_the_store_goes_on_as_it_was_or_refuses_until_a_restart() {
    let mut halts = 0;
    for step in 0.. {
        let disk = FakeDisk::new(step);
        let (mut store, offsets) = partly_written(&disk, 15);
        disk.stop_after(step);
        let Err(error) = store.cut(offsets[8]) else { return assert!(0 < halts && halts < step) };
        disk.clear_faults();
        idle(&mut store, START_MS);
        if error.to_string().contains("restart") {
            halts += 1;
            assert_eq!(store.try_append(&[message("t", 0, "x")]).unwrap_err().kind(), ErrorKind::Unavailable);
            assert!(store.close().is_err());
            store = open(&disk);
        } else {
            store.fill(30..31);
            store.assert_filled(0..31);
        }
        store.cut(offsets[8]).unwrap();
        assert_lasts(&disk, store, |store| store.assert_filled(0..8));
    }
}

#[test]
fn a_cut_and_the_batches_behind_it_wait_for_the_jobs_that_are_out() {
    // The cut comes after each job in turn of a sync, a checkpoint and a round of retention.
    for (jobs_before, last_first) in (0..6).flat_map(|count| [(count, false), (count, true)]) {
        let disk = FakeDisk::new(jobs_before);
        let (mut store, offsets) = partly_written(&disk, 15);
        (0..7300).for_each(|_| store.tick(EXPIRY_MS));
        let mut out = Vec::from_iter(std::iter::from_fn(|| store.poll_job()));
        for _ in 0..jobs_before {
            if !out.is_empty() {
                store.handle_finished(out.remove(0).run());
            }
            out.extend(std::iter::from_fn(|| store.poll_job()));
        }
        while store.poll_completion().is_some() {}

        let (mut cut, mut append) = (new_batch(), new_batch());
        cut.push(Request::Cut { offset: offsets[20] });
        append.append_records(&[Record { store_ms: START_MS + 20_000, ..message("other", 0, "x") }]).unwrap();
        store.submit(cut);
        store.submit(append);
        assert!(out.is_empty() || store.poll_completion().is_none());
        if last_first {
            out.reverse();
        }
        out.into_iter().for_each(|job| store.handle_finished(job.run()));
        store.run_jobs();
        let mut replies = Vec::new();
        while let Some(completion) = store.poll_completion() {
            if let Completion::Executed(mut batch) = completion {
                replies.extend(batch.replies().map(Result::unwrap));
            }
        }
        let [Reply::Cut(cut), Reply::Appended(appended)] = &replies[..] else { panic!("{replies:?}") };
        assert_eq!([cut.log_end, appended.first().log_offset()], [offsets[20]; 2]);
        let first = cut.queues[0].1.min;
        assert_lasts(&disk, store, |store| store.assert_filled(first..20));
    }
}

#[test]
fn a_topic_that_was_deleted_after_the_new_end_stays_deleted_and_can_be_made_again() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.append(message("gone", 0, "old"));
    let offsets = store.fill(0..10);
    store.ask(Request::DeleteTopic("gone".into())).unwrap();
    store.append(message("gone", 1, "cut"));
    assert_eq!(queues(&store.cut(offsets[2]).unwrap()), [("orders", 0, 0, 2)]);
    store.append(message("gone", 1, "new"));
    store.sync().unwrap();
    drop(store);
    remove(&disk, "consumequeue");

    let (mut store, recovered) = Store::open(options(&disk)).unwrap();
    assert_eq!(queue_list(&recovered), [("gone", 1, 0, 1), ("orders", 0, 0, 2)]);
    assert_eq!(store.bodies("gone", 1), ["new"]);
}

#[test]
fn one_store_is_a_slave_then_a_master_and_then_a_slave_again() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.ask(Request::Copy(stored(0..8))).unwrap();
    let end = store.status().log_end;
    let append_at = |store: &mut Store, store_ms| {
        let appended = store.append(Record { store_ms, ..message("orders", 0, "own") });
        (appended.first().log_offset(), appended.first().queue_offset(), appended.first().store_time())
    };
    // A clock that is a little behind the old master's does not show, and the times of cut records do not count.
    for _ in 0..2 {
        assert_eq!(append_at(&mut store, START_MS + 6500), (end, 8, START_MS + 7000));
        append_at(&mut store, START_MS + 7400);
        assert_eq!(store.cut(end).unwrap().removed_count, 2);
    }
    store.ask(Request::Copy(stored(8..20))).unwrap();
    assert_lasts(&disk, store, |store| store.assert_filled(0..20));
}
