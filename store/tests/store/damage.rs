//! A damaged record costs that record alone: at a start, in a rebuild, and in a repair.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ogive_core::message::Record;
use ogive_core::storage::{QueueName, Read, Request};
use ogive_store::disk::FakeDisk;
use ogive_store::{ErrorKind, Report, Store, drop_damaged, repair, verify};

use crate::logs::logged;
use crate::support::*;

const COUNT: u64 = 24;
const QUEUES: u64 = 2;

/// Each message's body and log offset, by its queue and position.
type Places = BTreeMap<(u32, u64), (String, u64)>;

/// A store whose messages go to two queues in turn, and their log offsets.
fn with_two_queues() -> (FakeDisk, Store, Vec<u64>) {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let append = |number| {
        let body = numbered(number);
        let record =
            Record { store_ms: START_MS + number as i64, ..message("orders", (number % QUEUES) as u32, &body) };
        store.append(record).first().log_offset()
    };
    let offsets = (0..COUNT).map(append).collect();
    (disk, store, offsets)
}

fn closed() -> (FakeDisk, Vec<u64>) {
    let (disk, store, offsets) = with_two_queues();
    store.close().unwrap();
    (disk, offsets)
}

fn path_of(log_offset: u64) -> PathBuf {
    Path::new("/data").join(log_file(log_offset))
}

fn flip(disk: &FakeDisk, log_offset: u64, bits: u8) {
    disk.flip(&path_of(log_offset), log_offset % LOG_FILE_SIZE, bits).unwrap();
}

fn places(store: &mut Store) -> Places {
    let mut places = Places::new();
    for (id, position) in (0..QUEUES as u32).flat_map(|id| (0..COUNT).map(move |position| (id, position))) {
        let page = store.read(Read::one(QueueName::new("orders", id), position));
        if let Some(entry) = page.entries.first() {
            places.insert((id, position), (bodies(&page.records).remove(0), entry.log_offset));
        }
    }
    places
}

/// Checks that every message but the `lost` ones is where it was, and that no position is given out again.
#[track_caller]
fn assert_all_but(disk: &FakeDisk, offsets: &[u64], lost: &[u64]) {
    let place = |number| (((number % QUEUES) as u32, number / QUEUES), (numbered(number), offsets[number as usize]));
    let mut store = open(disk);
    assert!(places(&mut store) == (0..COUNT).filter(|number| !lost.contains(number)).map(place).collect());
    for id in 0..QUEUES as u32 {
        assert_eq!(store.read(read_from("orders", id, 0)).bounds.max, COUNT / QUEUES);
    }
    store.close().unwrap();
}

/// Gives the report that was announced.
fn drop_and_verify(disk: &FakeDisk) -> Report {
    let mut announced = None;
    drop_damaged(options(disk), |report| announced = Some(report.clone())).unwrap();
    let after = verify(options(disk)).unwrap();
    assert!(after.is_sound(), "{after:?}");
    announced.unwrap()
}

#[test]
fn whichever_byte_of_a_record_is_flipped_a_repair_keeps_every_other_message_in_its_place() {
    let (header, size) = (88, closed().1[1]);
    // The first of a queue, the last of a file, and the last of all.
    for number in [0, 11, COUNT - 1] {
        for position in (0..=header).chain(size - 10..size) {
            let (disk, offsets) = closed();
            flip(&disk, offsets[number as usize] + position, 1);
            let report = drop_and_verify(&disk);
            // Nothing can notice a change to a flag, a time or an address.
            let lost = Vec::from_iter((report.damaged_records > 0).then_some(number));
            assert_eq!(report.records + report.records_after_damage, COUNT - lost.len() as u64, "byte {position}");
            assert_eq!(report.damaged_records, lost.len() as u64, "byte {position}");
            assert_all_but(&disk, &offsets, &lost);
        }
    }
}

#[test]
fn a_repair_says_what_would_go_and_changes_nothing_until_it_is_told_how() {
    let (disk, offsets) = closed();
    flip(&disk, offsets[3] + 100, 1);
    let damaged = read_file(&disk, &log_file(0))[offsets[3] as usize..offsets[4] as usize].to_vec();
    disk.stop_after(0);
    let error = repair(options(&disk), None).unwrap_err();
    let message = error.to_string();
    assert!(error.kind() == ErrorKind::Damaged && message.contains("(1)") && message.contains("20 sound"), "{message}");

    // Any change before the announcement would fail.
    let repair = drop_damaged(options(&disk), |_| disk.clear_faults()).unwrap();
    assert_eq!((repair.before.records, repair.before.log_end), (3, offsets[3]));
    let kept = repair.kept_in.unwrap().join(format!("{:020}", offsets[3]));
    assert_eq!(read_file(&disk, kept.to_str().unwrap()), damaged);
}

#[test]
fn long_damage_costs_the_records_in_it() {
    type Fault = fn(&FakeDisk);
    let faults: [(Fault, Vec<u64>); 5] = [
        (|disk| overwrite(disk, &log_file(0), 700, &[0; 1500]), vec![1, 2, 3]),
        (|disk| disk.lose(&path_of(LOG_FILE_SIZE)), (6..12).collect()),
        (|disk| disk.lose(&path_of(3 * LOG_FILE_SIZE)), (18..24).collect()),
        (|disk| disk.shorten(&path_of(LOG_FILE_SIZE), 2000).unwrap(), (9..12).collect()),
        // The first file's end marker.
        (|disk| flip(disk, 6 * 597 + 5, 1), vec![]),
    ];
    for (plant, lost) in faults {
        let (disk, offsets) = closed();
        assert_eq!(offsets[1], 597);
        plant(&disk);
        let report = drop_and_verify(&disk);
        assert_eq!((report.log_damage.is_some(), report.damaged_records), (true, lost.len() as u64));
        assert_all_but(&disk, &offsets, &lost);

        // The log alone now says as much.
        remove(&disk, "consumequeue");
        assert_all_but(&disk, &offsets, &lost);
    }
}

#[test]
fn a_repair_of_apaches_directory_drops_the_damaged_record() {
    for number in [7, COUNT - 1] {
        let (disk, offsets) = closed();
        pretend_apache_ran(&disk);
        flip(&disk, offsets[number as usize] + 100, 1);
        assert_eq!(drop_and_verify(&disk).damaged_records, 1);
        assert_all_but(&disk, &offsets, &[number]);
    }
}

#[test]
fn a_repair_can_be_stopped_at_any_step() {
    for step in 0.. {
        let (disk, offsets) = closed();
        [8, COUNT - 1].iter().for_each(|&number| flip(&disk, offsets[number as usize] + 5, 1));
        disk.stop_after(step);
        let is_finished = drop_damaged(options(&disk), |_| ()).is_ok();
        disk.lose_power();
        assert_all_but(&disk, &offsets, &[8, COUNT - 1]);
        if is_finished {
            return assert!(step > 30);
        }
    }
}

#[test]
fn a_start_passes_over_damage_to_synced_data_and_says_where() {
    for (number, position) in [(7, 100), (7, 0), (7, 4), (COUNT - 1, 100)] {
        let (disk, mut store, offsets) = with_two_queues();
        store.sync().unwrap();
        drop(store);
        let offset = offsets[number as usize];
        flip(&disk, offset + position, 1);
        let lines = logged(|| assert_all_but(&disk, &offsets, &[number]));
        assert!(lines.contains("597 damaged bytes") && lines.contains(&format!("(log offset {offset})")), "{lines}");
    }
}

#[test]
fn synced_records_behind_damage_stay_though_the_lock_file_is_lost() {
    let (disk, mut store, offsets) = with_two_queues();
    store.sync().unwrap();
    drop(store);
    flip(&disk, offsets[7] + 100, 1);
    remove(&disk, "lock");
    assert_eq!(verify(options(&disk)).unwrap().damaged_records, 1);
    assert_all_but(&disk, &offsets, &[7]);
}

#[test]
fn a_log_that_is_not_there_at_all_is_not_dropped() {
    let (disk, _) = closed();
    remove(&disk, "commitlog");
    assert_eq!(drop_damaged(options(&disk), |_| ()).unwrap_err().kind(), ErrorKind::Options);
}

#[test]
fn a_rebuild_passes_over_damage_whoever_ran_last() {
    for (apache_ran, position) in [(false, 100), (false, 0), (true, 100), (true, 0)] {
        let (disk, offsets) = closed();
        flip(&disk, offsets[10] + position, 1);
        remove(&disk, "consumequeue");
        if apache_ran {
            pretend_apache_ran(&disk);
        }
        assert_all_but(&disk, &offsets, &[10]);
    }
}

#[test]
fn apaches_directory_is_refused_if_its_log_ends_too_soon() {
    for lost in [&[][..], &["consumequeue"]] {
        let (disk, _) = closed();
        pretend_apache_ran(&disk);
        disk.lose(&path_of(3 * LOG_FILE_SIZE));
        lost.iter().for_each(|folder| remove(&disk, folder));
        assert_eq!(Store::open(options(&disk)).map(drop).unwrap_err().kind(), ErrorKind::Damaged);
        drop_and_verify(&disk);
        assert_eq!(places(&mut open(&disk)).len(), 18);
    }
}

#[test]
fn an_entry_of_apaches_that_points_far_past_the_log_costs_no_message() {
    let (disk, offsets) = closed();
    pretend_apache_ran(&disk);
    disk.flip("/data/consumequeue/orders/1/00000000000000000200".as_ref(), 21, 1).unwrap();
    assert_eq!(Store::open(options(&disk)).map(drop).unwrap_err().kind(), ErrorKind::Damaged);
    drop_and_verify(&disk);
    assert_all_but(&disk, &offsets, &[]);
}

#[test]
fn a_body_that_holds_a_record_is_not_taken_for_one() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    let mut body = b"x".to_vec();
    Record { log_offset: 89, ..message("forged", 0, "x") }.try_encode(&mut body).unwrap();
    store.append(message("orders", 0, &body));
    store.close().unwrap();
    flip(&disk, 88, 1);
    drop_and_verify(&disk);
    assert_eq!(open(&disk).bodies("forged", 0), [""; 0]);
}

#[test]
fn a_slave_of_a_repaired_master_has_the_masters_positions() {
    let (disk, offsets) = closed();
    flip(&disk, offsets[2] + 100, 1);
    drop_and_verify(&disk);
    let records = &read_file(&disk, &log_file(0))[..6 * 597];

    let slave_disk = FakeDisk::new(1);
    let mut slave = open(&slave_disk);
    slave.ask(Request::Copy(records.to_vec().into())).unwrap();
    let expected = Places::from_iter(places(&mut open(&disk)).into_iter().filter(|((_, position), _)| *position < 3));
    assert!(expected.len() == 5 && places(&mut slave) == expected);
    drop(slave);
    assert!(places(&mut open(&slave_disk)) == expected);
}

#[test]
fn verify_reads_the_documents_and_a_repair_restores_them() {
    let (disk, _) = closed();
    open(&disk).ask(Request::Save { name: "topics.json", content: "{}".into() }).unwrap();
    overwrite(&disk, "config/topics.json", 0, b"\0\0");
    let report = verify(options(&disk)).unwrap();
    let [problem] = &report.document_damage[..] else { panic!("{report:?}") };
    assert!(!report.is_sound() && problem.file.ends_with("topics.json") && problem.reason.ends_with(".bak is sound"));
    repair(options(&disk), None).unwrap();
    assert!(verify(options(&disk)).unwrap().is_sound());
}
