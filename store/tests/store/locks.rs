//! One writer for every file. These use real files, since the kind of lock is what matters.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ogive_core::broker::BrokerConfig;
use ogive_core::storage;
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{ErrorKind, Options, Store, repair, verify};
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::logs::{listen, logged};
use crate::support::*;

fn on_files(root: &Path, log: Option<&Path>) -> Options {
    listen();
    let config = log.map_or_else(small_files, |log| small_files().with_log_dir(log.to_str().unwrap()));
    Options::new(root, &BrokerConfig::default().with_store(config))
}

/// Takes the lock as Apache's broker does. Ours belongs to a descriptor, so the two conflict within one process too.
fn lock_as_java(root: &Path) -> Option<fs::File> {
    let file = fs::File::options().append(true).create(true).open(root.join("lock")).unwrap();
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| file)
}

#[track_caller]
fn assert_locked<T>(result: Result<T, ogive_store::Error>, folder: &Path) {
    let error = result.map(drop).unwrap_err();
    assert!(error.kind() == ErrorKind::Locked && error.to_string().contains(&format!("{folder:?}")), "{error}");
}

#[test]
fn java_is_kept_out_in_every_run_whoever_else_opens_the_lock_file() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    for run in ["new", "ours", "taken over"] {
        if run == "taken over" {
            fs::write(root.join("lock"), "lock").unwrap();
        }
        let (mut store, _) = Store::open(on_files(root, None)).unwrap();
        store.append(message("orders", 0, run));
        idle(&mut store, START_MS);
        fs::read(root.join("lock")).unwrap();
        assert!(lock_as_java(root).is_none(), "{run}");
        store.close().unwrap();
        assert!(lock_as_java(root).is_some(), "{run}");
    }
}

#[test]
fn a_directory_in_use_is_not_opened_verified_or_repaired() {
    let root = tempfile::tempdir().unwrap();
    let options = || on_files(root.path(), None);
    let assert_refused = || {
        assert_locked(Store::open(options()), root.path());
        assert_locked(verify(options()), root.path());
        assert_locked(repair(options(), None), root.path());
    };
    let (store, _) = Store::open(options()).unwrap();
    assert_refused();
    drop(store);
    let _java = lock_as_java(root.path()).unwrap();
    assert_locked(Store::open(options()), root.path());
}

#[test]
fn two_directories_cannot_share_a_folder() {
    for folder in ["commitlog", "consumequeue", "index", "config", "ogive"] {
        let base = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| base.path().join(name));
        let _running = Store::open(on_files(&first, None)).unwrap();
        assert_locked(Store::open(on_files(&second, Some(&first.join(folder)))), &first.join(folder));
        symlink(first.join(folder), second.join(folder)).unwrap();
        assert_locked(Store::open(on_files(&second, None)), &second.join(folder));
    }
}

#[test]
fn the_log_of_a_directory_in_which_apache_runs_is_refused() {
    let (disk, _) = filled(2);
    let config = BrokerConfig::default().with_store(small_files().with_log_dir("/data/commitlog"));
    let open = || Store::open(Options::new("/other", &config).disk(disk.clone()));
    let start_apache = || disk.lock_file("/data/lock".as_ref());
    let apache = start_apache().unwrap();
    assert_locked(open(), "/data".as_ref());

    drop(apache);
    let _running = open().unwrap();
    assert!(start_apache().is_err());
}

#[test]
fn a_folder_that_serves_twice_does_not_lock_its_own_store_out() {
    let root = tempfile::tempdir().unwrap();
    Store::open(on_files(root.path(), Some(root.path()))).unwrap().0.fill(0..2);
    Store::open(on_files(root.path(), Some(&root.path().join(".")))).unwrap().0.assert_filled(0..2);
}

#[test]
fn a_lock_file_that_is_removed_is_made_and_locked_again() {
    let root = tempfile::tempdir().unwrap();
    let (mut store, _) = Store::open(on_files(root.path(), None)).unwrap();
    fs::remove_file(root.path().join("lock")).unwrap();
    assert_locked(Store::open(on_files(root.path(), None)), root.path());
    assert!(logged(|| store.tick(START_MS)).contains("the lock file was removed"));
    assert!(lock_as_java(root.path()).is_none());
    assert_eq!(fs::read(root.path().join("lock")).unwrap(), b"ogive");
}

#[test]
fn a_store_that_has_lost_its_lock_to_another_server_writes_nothing_more() {
    let disk = FakeDisk::new(0);
    let mut store = open(&disk);
    store.fill(0..2);
    remove(&disk, "lock");
    let other = disk.lock_file("/data/lock".as_ref()).unwrap();
    idle(&mut store, START_MS);
    drop(other);
    idle(&mut store, START_MS);

    let refusal = store.try_append(&[message("orders", 0, "x")]).unwrap_err();
    assert!(refusal.kind() == storage::ErrorKind::Unavailable && refusal.to_string().contains("another server"));
    assert_eq!(store.close().unwrap_err().kind(), ErrorKind::Locked);
    assert_eq!(list(&disk, "consumequeue"), [""; 0]);
}

#[test]
fn a_new_data_directory_is_logged_as_such_and_an_old_one_is_not() {
    let disk = FakeDisk::new(0);
    assert!(logged(|| drop(open(&disk))).contains("created a new, empty data directory path=\"/data\""));
    assert_eq!(logged(|| drop(open(&disk))), "");
}
