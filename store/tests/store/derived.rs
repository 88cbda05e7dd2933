//! Queue and index files that are missing or short, which the log gives back.

use std::path::{Path, PathBuf};

use ogive_core::storage::{ErrorKind, Request};
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{Store, verify};

use crate::logs::logged;
use crate::support::*;

/// Eight queue files and two index files are full, and one more of each is begun.
const COUNT: u64 = 41;

fn derived_files() -> Vec<PathBuf> {
    let (disk, _) = filled(COUNT);
    ["/data/consumequeue", "/data/index"].iter().flat_map(|folder| disk.files(folder.as_ref())).collect()
}

fn size(disk: &FakeDisk, path: &Path) -> u64 {
    disk.open(path).unwrap().size().unwrap()
}

type Fault = fn(&FakeDisk, &Path);

const FAULTS: [(&str, Fault); 4] = [
    ("missing", |disk, path| disk.lose(path)),
    ("empty", |disk, path| disk.shorten(path, 0).unwrap()),
    ("short", |disk, path| disk.shorten(path, size(disk, path) / 2).unwrap()),
    ("zeroed", |disk, path| disk.create(path).unwrap().write(0, &vec![0; size(disk, path) as usize]).unwrap()),
];

#[test]
fn any_queue_or_index_file_is_rebuilt_at_the_start_with_a_progress_line() {
    let files = derived_files();
    assert_eq!(files.len(), 9 + 3);
    for (path, (fault, plant)) in files.iter().flat_map(|path| FAULTS.map(|fault| (path, fault))) {
        let (disk, _) = filled(COUNT);
        plant(&disk, path);
        let lines = logged(|| {
            let mut store = open(&disk);
            store.fill(COUNT..COUNT + 2);
            store.close().unwrap();
        });
        assert!(lines.contains("missing or short") && lines.contains("0% of 1 MiB"), "{path:?} {fault}: {lines}");
        assert_eq!(logged(|| open(&disk).assert_filled(0..COUNT + 2)), "", "{path:?} {fault}");
    }
}

#[test]
fn a_queue_file_that_apaches_directory_lacks_is_rebuilt() {
    for path in derived_files().iter().filter(|path| path.starts_with("/data/consumequeue")).skip(1) {
        for (_, plant) in &FAULTS[..3] {
            let (disk, _) = filled(COUNT);
            pretend_apache_ran(&disk);
            plant(&disk, path);
            open(&disk).close().unwrap();
            open(&disk).assert_filled(0..COUNT);
        }
    }
}

#[test]
fn verify_names_a_queue_file_that_is_missing() {
    let (disk, _) = filled(COUNT);
    let path = Path::new("/data/consumequeue/orders/0/00000000000000000200");
    disk.lose(path);
    let problem = verify(options(&disk)).unwrap().queue_damage.unwrap();
    assert_eq!((&*problem.file, &*problem.reason), (path, "entry 10 is missing"));
}

#[test]
fn a_queue_that_is_removed_while_in_use_holds_up_only_its_own_readers_until_a_restart() {
    let (disk, _) = filled(3);
    let mut store = open(&disk);
    remove(&disk, "consumequeue/orders");
    store.fill(3..4);
    store.append(message("other", 0, "x"));
    assert!(logged(|| idle(&mut store, START_MS)).contains("a restart rebuilds them"));
    assert_eq!(list(&disk, "consumequeue"), ["orders", "other"]);

    let error = store.ask(Request::Read(read_from("orders", 0, 0))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreadable, "the lost entries must not be passed over");
    store.close().unwrap();
    open(&disk).assert_filled(0..4);
}

#[test]
fn no_flipped_bit_in_the_checkpoint_goes_unnoticed() {
    let size = read_file(&filled(8).0, "ogive/checkpoint.json").len() as u64;
    for position in 0..size {
        let (disk, _) = filled(8);
        disk.flip("/data/ogive/checkpoint.json".as_ref(), position, 1).unwrap();
        Store::open(options(&disk)).unwrap().0.assert_filled(0..8);
    }
}

#[test]
fn a_hole_in_a_queue_file_is_never_passed_over_and_the_next_start_mends_it() {
    let (disk, _) = filled(COUNT);
    overwrite(&disk, "consumequeue/orders/0/00000000000000000100", 20, &[0; 40]);
    let error = open(&disk).ask(Request::Read(read_from("orders", 0, 0))).unwrap_err();
    assert!(error.kind() == ErrorKind::Unreadable && error.to_string().contains("a restart rebuilds"), "{error}");
    open(&disk).close().unwrap();
    assert_eq!(logged(|| open(&disk).assert_filled(0..COUNT)), "");
}

#[test]
fn files_that_are_damaged_while_in_use_are_whole_after_a_restart() {
    for folder in ["/data/index", "/data/consumequeue"] {
        let header_of_apaches: Fault = |disk, path| disk.flip(path, 39, 8).unwrap();
        let faults =
            FAULTS.map(|(_, plant)| plant).into_iter().chain(folder.ends_with("index").then_some(header_of_apaches));
        for plant in faults {
            let (disk, _) = filled(3);
            let mut store = open(&disk);
            plant(&disk, &disk.files(folder.as_ref())[0]);
            store.fill(3..5);
            assert!(logged(|| store.close().unwrap()).contains("a restart"), "{folder}");
            open(&disk).assert_filled(0..5);
        }
    }
}
