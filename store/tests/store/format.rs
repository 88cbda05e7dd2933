//! The bytes that Apache's broker, and other releases of Ogive, expect to find.

use ogive_core::message::{Record, java_hash};
use ogive_core::storage::ErrorKind;
use ogive_store::disk::FakeDisk;
use ogive_store::{Store, repair, verify};

use crate::support::*;

/// [`START_MS`] in the time zone that lags most, so that any file that Apache makes later sorts after it.
const FIRST_INDEX_FILE: &str = "index/20251231160000000";

fn entry(log_offset: u64, size: u32, tag_code: i64) -> Vec<u8> {
    [&log_offset.to_be_bytes()[..], &size.to_be_bytes(), &tag_code.to_be_bytes()].concat()
}

#[test]
fn a_log_file_keeps_room_for_its_end_marker() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let (too_large, largest) = (vec![1; 4096 - 92 - 7], vec![1; 4096 - 92 - 8]);
    assert_eq!(store.try_append(&[message("t", 0, &too_large)]).unwrap_err().kind(), ErrorKind::Illegal);
    assert_eq!(store.append(message("t", 0, &largest)).log_end(), 4088);
    assert_eq!(store.append(message("t", 0, "x")).first().log_offset(), 4096);

    assert_eq!(read_file(&disk, "commitlog/00000000000000000000")[4088..], [0, 0, 0, 8, 0xCB, 0xD4, 0x31, 0x94]);
    let second = read_file(&disk, "commitlog/00000000000000004096");
    assert_eq!(Record::parse(&second).unwrap().1, [0; 4096 - 93]);
}

#[test]
fn queue_files_are_named_by_byte_and_hold_sign_extended_tag_codes() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.try_append(&[with_properties(message("t", 7, "x"), "TAGS\x01polygenelubricants"); 6]).unwrap();
    store.close().unwrap();

    assert_eq!(list(&disk, "consumequeue/t/7"), ["00000000000000000000", "00000000000000000100"]);
    let expected = [entry(5 * 116, 116, i32::MIN.into()), vec![0; 80]].concat();
    assert_eq!(read_file(&disk, "consumequeue/t/7/00000000000000000100"), expected);
}

#[test]
fn an_index_file_chains_the_entries_of_a_slot() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let keyed = with_properties(message("t", 0, "x"), "KEYS\x01k");
    store.append(keyed);
    store.append(Record { store_ms: START_MS + 3000, ..keyed });
    store.close().unwrap();

    let file = read_file(&disk, FIRST_INDEX_FILE);
    let hash = java_hash("t#k").unsigned_abs();
    let words = |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes));
    assert_eq!(file.len(), 40 + 7 * 4 + 20 * 20);
    assert_eq!(file[..16], *[START_MS, START_MS + 3999].map(i64::to_be_bytes).as_flattened());
    assert_eq!(words(&file[16..40]), [0, 0, 0, 99, 1, 3]);
    assert_eq!(words(&file[40..68])[hash as usize % 7], 2);
    assert_eq!(words(&file[88..128]), [hash, 0, 0, 0, 0, hash, 0, 99, 3, 1]);
}

#[test]
fn the_first_key_of_an_index_file_is_found_though_apache_gave_it_a_later_time() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.fill(0..1);
    store.close().unwrap();
    overwrite(&disk, FIRST_INDEX_FILE, 88 + 12, &3600_u32.to_be_bytes());
    let query = key_query_within("orders", "key0", START_MS..=START_MS);
    assert_eq!(open(&disk).find(query), [numbered(0)]);
}

#[test]
fn a_record_with_more_keys_than_an_index_file_holds_is_found_by_each() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let keys = Vec::from_iter((0..50).map(|number| number.to_string()));
    store.append(with_properties(message("t", 0, "x"), &format!("KEYS\x01{}", keys.join(" "))));
    store.close().unwrap();
    let mut store = open(&disk);
    assert!(keys.iter().all(|key| store.find(key_query("t", key)) == ["x"]));
}

#[test]
fn no_index_is_kept_when_it_is_turned_off() {
    let disk = FakeDisk::new(0);
    let mut store = Store::open(options_with(&disk, small_files().with_index(false))).unwrap().0;
    store.fill(0..2);
    store.close().unwrap();
    assert_eq!(list(&disk, "index"), [""; 0]);
}

#[test]
fn abort_exists_until_a_clean_close_leaves_apaches_checkpoint() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.fill(0..2);
    assert!(list(&disk, "").contains(&"abort".into()));
    store.close().unwrap();
    assert!(!list(&disk, "").contains(&"abort".into()));
    let checkpoint = read_file(&disk, "checkpoint");
    assert_eq!((checkpoint.len(), &checkpoint[..8]), (4096, &(START_MS + 1000).to_be_bytes()[..]));
}

#[test]
fn a_later_format_is_refused_before_anything_is_changed() {
    let (disk, _) = filled(2);
    assert_eq!(read_file(&disk, "ogive/format"), b"2\n");
    overwrite(&disk, "ogive/format", 0, b"3\n");
    // Any change would now fail with an error of another kind.
    disk.stop_after(0);
    for _ in ["Ogive's", "Apache's"] {
        let opened = Store::open(options(&disk)).map(drop);
        let (verified, repaired) = (verify(options(&disk)).map(drop), repair(options(&disk), None).map(drop));
        for error in [opened, verified, repaired].map(Result::unwrap_err) {
            assert_eq!(error.kind(), ogive_store::ErrorKind::NewerFormat);
            assert!(error.to_string().contains("is in format 3, and this release of Ogive reads up to format 2"));
        }
        disk.clear_faults();
        pretend_apache_ran(&disk);
        disk.stop_after(0);
    }
}

#[test]
fn a_format_that_is_no_number_is_damage_and_a_missing_one_is_the_first() {
    let (disk, _) = filled(2);
    for content in ["0\n", "?\n"] {
        overwrite(&disk, "ogive/format", 0, content.as_bytes());
        assert_eq!(Store::open(options(&disk)).unwrap_err().kind(), ogive_store::ErrorKind::Damaged);
    }
    remove(&disk, "ogive/format");
    open(&disk).assert_filled(0..2);
    assert_eq!(read_file(&disk, "ogive/format"), b"2\n");
}

#[test]
fn a_start_raises_an_earlier_format_and_verifying_does_not() {
    let (disk, _) = filled(2);
    overwrite(&disk, "ogive/format", 0, b"1\n");
    verify(options(&disk)).unwrap();
    assert_eq!(read_file(&disk, "ogive/format"), b"1\n");
    open(&disk).assert_filled(0..2);
    assert_eq!(read_file(&disk, "ogive/format"), b"2\n");
}
