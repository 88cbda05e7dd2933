//! Opening a directory that was not closed, was damaged, or was last used by Apache's broker.

use ogive_core::message::Record;
use ogive_core::storage::Request;
use ogive_store::disk::Disk;
use ogive_store::{ErrorKind, Store};

use crate::logs::logged;
use crate::support::*;

#[test]
fn everything_written_survives_the_death_of_the_process() {
    let (disk, _) = filled(10);
    open(&disk).fill(10..30);
    open(&disk).fill(30..31);
    open(&disk).assert_filled(0..31);
}

#[test]
fn a_restart_reads_no_more_of_a_long_log_than_of_a_short_one() {
    let read_at_restart = |count| {
        let (disk, _) = filled(count);
        open(&disk).fill(count..count + 3);
        let before = disk.bytes_read();
        drop(open(&disk));
        disk.bytes_read() - before
    };
    // All that grows is 40 bytes for each queue and index file, here one for every five messages.
    assert!(read_at_restart(300) < read_at_restart(30) + 4000);
}

#[test]
fn a_start_warns_of_a_torn_tail_and_of_nothing_that_is_sound() {
    let (disk, _) = filled(2);
    let offset = open(&disk).fill(2..4)[1];
    assert_eq!(logged(|| drop(open(&disk))), "");

    overwrite(&disk, &log_file(offset), offset + 100, b"?");
    let warning = logged(|| drop(open(&disk)));
    assert!(warning.contains("cutting an unsynced tail") && warning.contains(&format!("byte {offset} ")), "{warning}");
}

#[test]
fn a_log_file_may_end_where_the_synced_data_does_and_no_sooner() {
    let (disk, _) = filled(14);
    let end = open(&disk).status().log_end;
    let file = disk.create(format!("/data/{}", log_file(end)).as_ref()).unwrap();
    file.set_size(end % LOG_FILE_SIZE).unwrap();
    open(&disk).assert_filled(0..14);

    file.set_size(end % LOG_FILE_SIZE - 1).unwrap();
    let error = Store::open(options(&disk)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Damaged && error.to_string().contains(&format!("offset {})", end - 1)),
        "{error}"
    );
}

#[test]
fn a_rebuild_of_the_queues_can_be_stopped_at_any_step() {
    for step in 0.. {
        let (disk, _) = filled(12);
        remove(&disk, "consumequeue");
        disk.stop_after(step);
        let finished = Store::open(options(&disk)).and_then(|(store, _)| store.close()).is_ok();
        disk.clear_faults();
        open(&disk).assert_filled(0..12);
        if finished {
            return assert!(step > 20);
        }
    }
}

#[test]
fn an_unsynced_tail_is_cut_at_its_first_bad_record_for_good() {
    let (disk, _) = filled(2);
    let offsets = open(&disk).fill(2..20);
    overwrite(&disk, &log_file(offsets[1]), offsets[1] + 100, b"?");
    let mut store = open(&disk);
    store.assert_filled(0..3);
    // The new record ends just where a stale one began.
    store.fill(3..4);
    drop(store);
    open(&disk).assert_filled(0..4);
}

#[test]
fn a_record_that_leaves_no_room_for_the_end_marker_is_cut() {
    for (end, count) in [(LOG_FILE_SIZE - 8, 1), (LOG_FILE_SIZE - 7, 0), (LOG_FILE_SIZE + 1, 0)] {
        let (disk, _) = filled(1);
        let log_offset = open(&disk).status().log_end;
        let encoded = |body_size| {
            let mut bytes = Vec::new();
            Record { log_offset, ..message("large", 0, &vec![b'x'; body_size]) }.try_encode(&mut bytes).unwrap();
            bytes
        };
        let record = encoded((end - log_offset) as usize - encoded(0).len());
        overwrite(&disk, &log_file(0), log_offset, &record[..(end.min(LOG_FILE_SIZE) - log_offset) as usize]);
        assert_eq!(open(&disk).bodies("large", 0).len(), count, "ending at {end}");
    }
}

#[test]
fn a_lost_write_in_the_properties_is_caught() {
    let (disk, _) = filled(2);
    let end = open(&disk).append(with_properties(message("orders", 0, "x"), "KEYS\x01key2")).log_end();
    overwrite(&disk, &log_file(end), end - 2, &[0; 2]);
    open(&disk).assert_filled(0..2);
}

#[test]
fn a_missing_log_file_stops_the_start() {
    for missing in [4096, 3 * 4096] {
        let (disk, _) = filled(20);
        remove(&disk, &log_file(missing));
        assert_eq!(Store::open(options(&disk)).unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[test]
fn a_record_damaged_before_the_checkpoint_is_passed_over() {
    // In the body, and in the high bytes of the producer's port.
    for position in [100, 53] {
        let (disk, offsets) = filled(5);
        overwrite(&disk, &log_file(0), offsets[2] + position, b"?");
        let page = open(&disk).read(read_from("orders", 0, 0));
        assert!(page.entries.iter().map(|entry| entry.log_offset).eq([0, 1, 3, 4].map(|index| offsets[index])));
        assert_eq!(page.next_offset, 5);
    }
}

#[test]
fn removed_queues_and_index_are_rebuilt_without_a_deleted_topic() {
    for folders in [&["consumequeue"][..], &["index"], &["consumequeue", "index"]] {
        let (disk, _) = filled(30);
        let mut store = open(&disk);
        store.append(message("gone", 0, "x"));
        store.ask(Request::DeleteTopic("gone".into())).unwrap();
        store.close().unwrap();
        folders.iter().for_each(|folder| remove(&disk, folder));

        open(&disk).close().unwrap();
        open(&disk).assert_filled(0..30);
        assert_eq!(list(&disk, "consumequeue"), ["orders"]);
    }
}

#[test]
fn a_file_size_that_does_not_match_names_its_setting() {
    for (config, key) in [
        (small_files().with_log_file_size(8192), "mappedFileSizeCommitLog"),
        (small_files().with_log_file_size(0), "mappedFileSizeCommitLog"),
        (small_files().with_queue_file_size(200), "mappedFileSizeConsumeQueue"),
        (small_files().with_index_slots(8), "maxHashSlotNum"),
    ] {
        let (disk, _) = filled(2);
        for _ in ["Ogive's", "Apache's"] {
            let error = Store::open(options_with(&disk, config.clone())).unwrap_err();
            assert!(error.kind() == ErrorKind::Options && error.to_string().contains(key), "{error}");
            pretend_apache_ran(&disk);
        }
    }
}

#[test]
fn apaches_directory_is_adopted_whether_it_stopped_cleanly_or_not() {
    for lost in [&[][..], &["ogive"], &["checkpoint"], &["consumequeue"], &["index"]] {
        for crashed in [false, true] {
            let (disk, _) = filled(30);
            let mut store = open(&disk);
            store.fill(30..40);
            if crashed {
                drop(store);
            } else {
                store.close().unwrap();
            }
            pretend_apache_ran(&disk);
            lost.iter().for_each(|path| remove(&disk, path));

            let mut store = open(&disk);
            store.fill(40..45);
            store.close().unwrap();
            open(&disk).assert_filled(0..45);
        }
    }
}

#[test]
fn a_topic_that_apache_deleted_and_made_again_keeps_only_its_second_life() {
    let (disk, _) = filled(12);
    let mut store = open(&disk);
    store.ask(Request::DeleteTopic("orders".into())).unwrap();
    store.append(Record { store_ms: START_MS + 20_000, ..message("orders", 0, "new") });
    store.close().unwrap();
    pretend_apache_ran(&disk);
    remove(&disk, "ogive");
    assert!(ogive_store::verify(options(&disk)).unwrap().is_sound());

    remove(&disk, "consumequeue");
    open(&disk).close().unwrap();
    assert_eq!(open(&disk).bodies("orders", 0), ["new"]);
    assert_eq!(list(&disk, "consumequeue/orders/0").len(), 1);
}
