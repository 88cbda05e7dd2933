//! The files of controller mode: the epochs, the broker's id, and what Apache's broker reads and leaves in that mode.

use std::path::Path;
use std::sync::Mutex;

use ogive_core::broker::BrokerConfig;
use ogive_core::storage::{ReplicaFile, Request};
use ogive_store::disk::FakeDisk;
use ogive_store::{Options, Store, backup, repair, verify};

use crate::logs::logged;
use crate::support::*;
use crate::watched::Watched;

const EPOCHS: &str = "2\n2086631441\n1-0\n2-21795\n";

fn save(store: &mut Store, file: ReplicaFile, content: Option<&'static str>) -> bool {
    store.ask(Request::SaveReplicaFile { file, content: content.map(Into::into) }).is_ok()
}

/// The epochs, the id and the claim of an id, as a start finds them.
fn recovered(options: Options) -> Vec<Option<String>> {
    let (_, recovered) = Store::open(options).unwrap();
    let text = |&file| recovered.replica_file(file).map(|content| String::from_utf8(content.to_vec()).unwrap());
    ReplicaFile::ALL.iter().map(text).collect()
}

fn confirm_offset(disk: &FakeDisk) -> u64 {
    u64::from_be_bytes(read_file(disk, "checkpoint")[32..40].try_into().unwrap())
}

#[test]
fn the_files_have_apaches_names_unless_a_setting_moves_them() {
    let moved = small_files().with_epoch_file("/else/where.epochs").with_identity_file("/else/where.id");
    for (config, paths) in [
        (small_files(), ["epochFileCheckpoint", "epochFileCheckpoint.bak", "brokerIdentity", "brokerIdentity-temp"]),
        (moved, ["/else/where.epochs", "/else/where.epochs.bak", "/else/where.id", "/else/where.id-temp"]),
    ] {
        let disk = FakeDisk::new(0);
        let options = || options_with(&disk, config.clone());
        assert_eq!(recovered(options()), [None, None, None]);
        let before = disk.files("/".as_ref()).len();
        let mut store = Store::open(options()).unwrap().0;
        assert!(save(&mut store, ReplicaFile::IdentityClaim, None));
        for (&file, content) in ReplicaFile::ALL.iter().zip([EPOCHS, "id", "claim"]) {
            assert!(save(&mut store, file, Some(content)));
        }
        drop(store);
        disk.lose_power();
        assert_eq!(paths.map(|path| read_file(&disk, path)), [EPOCHS, EPOCHS, "id", "claim"].map(str::as_bytes));
        assert_eq!(recovered(options()), [EPOCHS, "id", "claim"].map(|it| Some(it.to_owned())));
        assert_eq!(disk.files("/".as_ref()).len(), before + 4);
    }
}

#[test]
fn a_power_loss_leaves_the_old_content_or_the_new() {
    const OLD: &str = "1\n0\n1-0\n";
    for (number, &file) in ReplicaFile::ALL.iter().enumerate() {
        for (new, seed) in [Some(EPOCHS), None].into_iter().flat_map(|new| (0..60).map(move |seed| (new, seed))) {
            let disk = FakeDisk::new(seed);
            let mut store = open(&disk);
            save(&mut store, file, Some(OLD));
            disk.stop_after(seed % 15);
            let is_saved = save(&mut store, file, new);
            assert!(is_saved || seed % 15 < 14);
            drop(store);
            disk.lose_power();
            let found = recovered(options(&disk)).remove(number);
            assert!(found.as_deref() == new || (!is_saved && found.as_deref() == Some(OLD)), "{found:?}");
        }
    }
}

#[test]
fn the_copy_stands_in_for_an_epoch_file_that_is_missing_empty_or_changed() {
    let faults: [fn(&FakeDisk, &Path); 3] = [
        |disk, path| disk.lose(path),
        |disk, path| disk.shorten(path, 0).unwrap(),
        |disk, path| disk.flip(path, 20, 1).unwrap(),
    ];
    for fault in faults {
        let (disk, _) = filled(1);
        save(&mut open(&disk), ReplicaFile::Epochs, Some(EPOCHS));
        fault(&disk, "/data/epochFileCheckpoint".as_ref());
        let damage = verify(options(&disk)).unwrap().document_damage;
        assert!(matches!(&damage[..], [it] if it.file.ends_with("epochFileCheckpoint")), "{damage:?}");
        assert_eq!(recovered(options(&disk))[0].as_deref(), Some(EPOCHS));
        assert!(verify(options(&disk)).unwrap().is_sound());
    }
}

#[test]
fn a_repair_keeps_the_epochs_and_the_id_and_a_backup_only_the_epochs() {
    let disk = FakeDisk::new(0);
    let options = || options_with(&disk, small_files().with_epoch_file("/epochs").with_identity_file("/id"));
    let mut store = Store::open(options()).unwrap().0;
    store.fill(0..10);
    save(&mut store, ReplicaFile::Epochs, Some(EPOCHS));
    save(&mut store, ReplicaFile::Identity, Some("id"));
    store.close().unwrap();
    assert!(verify(options()).unwrap().is_sound());
    repair(options(), None).unwrap();
    backup(options(), "/copy").unwrap();
    disk.lose_power();

    assert_eq!(recovered(options()), [Some(EPOCHS.to_owned()), Some("id".to_owned()), None]);
    let copy = Options::new("/copy", &BrokerConfig::default().with_store(small_files())).disk(disk.clone());
    assert_eq!(recovered(copy), [Some(EPOCHS.to_owned()), None, None]);
}

#[test]
fn a_backup_fails_if_the_log_is_cut_meanwhile() {
    let (disk, offsets) = filled(20);
    let server = Mutex::new(Some(open(&disk)));
    let watched = Watched(disk.clone(), move |path: &Path| {
        if path == Path::new("/copy").join(log_file(LOG_FILE_SIZE))
            && let Some(mut store) = server.lock().unwrap().take()
        {
            store.cut(offsets[3]).unwrap();
            store.fill(3..20);
        }
    });
    let error = backup(options(&disk).disk(watched), "/copy").unwrap_err();
    assert!(error.to_string().contains("has cut its log"), "{error}");
    assert_eq!(backup(options(&disk), "/another").unwrap().messages, 20);
}

#[test]
fn apaches_confirm_offset_says_how_far_the_queues_are_built() {
    let (disk, offsets) = filled(20);
    let mut store = open(&disk);
    assert_eq!(confirm_offset(&disk), store.status().log_end);
    store.cut(offsets[9]).unwrap();
    store.fill(9..12);
    drop(store);
    disk.lose_power();
    assert_eq!(confirm_offset(&disk), offsets[9]);
}

#[test]
fn records_past_apaches_confirm_offset_get_their_entries() {
    for was_killed in [false, true] {
        let (disk, offsets) = filled(20);
        let (whole, _) = filled(30);
        // Apache's broker has added ten records to the log, and none of them to a queue.
        for file in list(&whole, "commitlog").iter().map(|name| format!("commitlog/{name}")) {
            overwrite(&disk, &file, 0, &read_file(&whole, &file));
        }
        overwrite(&disk, "checkpoint", 0, &(START_MS + 29_000).to_be_bytes());
        overwrite(&disk, "epochFileCheckpoint", 0, EPOCHS.as_bytes());
        if was_killed {
            overwrite(&disk, "abort", 0, b"");
        }
        pretend_apache_ran(&disk);
        assert!(confirm_offset(&disk) > offsets[19]);
        let lines = logged(|| open(&disk).assert_filled(0..30));
        assert!(!lines.contains("were cut"), "{lines}");
    }
}

#[test]
fn what_apaches_broker_has_cut_and_not_erased_stays_away() {
    // The new master's record covers a part of the cut ones, or all of them.
    for size in [100, 2500] {
        let (disk, offsets) = filled(10);
        let (master_disk, _) = filled(6);
        let mut master = open(&master_disk);
        master.fill(6..7);
        let body = "x".repeat(size);
        let newer = ogive_core::message::Record { store_ms: START_MS + 60_000, ..message("other", 0, &body) };
        let newer = master.append(newer).into_bytes();
        master.close().unwrap();
        overwrite(&disk, &log_file(offsets[7]), offsets[7] % LOG_FILE_SIZE, &newer);
        overwrite(&disk, "epochFileCheckpoint", 0, EPOCHS.as_bytes());
        pretend_apache_ran(&disk);

        let (mut store, recovered) = Store::open(options(&disk)).unwrap();
        assert_eq!(queue_list(&recovered), [("orders", 0, 0, 7), ("other", 0, 0, 1)]);
        assert_eq!(recovered.log_end(), Some(offsets[7] + newer.len() as u64));
        store.fill(7..12);
        store.close().unwrap();
        open(&disk).assert_filled(0..12);
    }
}
