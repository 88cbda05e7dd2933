//! The documents in `config`, and the copy that is kept of each.

use std::sync::Arc;

use ogive_core::storage::{Content, Request};
use ogive_store::Store;
use ogive_store::disk::FakeDisk;

use crate::logs::logged;
use crate::support::*;

const NAME: &str = "consumerOffset.json";
const FILE: &str = "config/consumerOffset.json";
const COPY: &str = "config/consumerOffset.json.bak";
const OLD: &str = r#"{"offsetTable":{"orders@readers":{0:1}}}"#;
const NEW: &str = r#"{"offsetTable":{"orders@readers":{0:2}}}"#;

fn with_saved_offsets() -> FakeDisk {
    let (disk, _) = filled(2);
    let mut store = open(&disk);
    for content in [OLD, NEW] {
        store.ask(Request::Save { name: NAME, content: content.into() }).unwrap();
    }
    store.close().unwrap();
    disk
}

fn put(disk: &FakeDisk, path: &str, content: &[u8]) {
    remove(disk, path);
    overwrite(disk, path, 0, content);
}

fn loaded(disk: &FakeDisk) -> String {
    String::from_utf8(Store::open(options(disk)).unwrap().1.documents()[NAME].to_vec()).unwrap()
}

#[test]
fn a_damaged_document_is_restored_from_its_copy_with_a_warning() {
    let zeros = [0; NEW.len()];
    for damaged in [None, Some(&b""[..]), Some(&zeros), Some(&NEW.as_bytes()[..20]), Some(br#"{"offsetTable":7}"#)] {
        let disk = with_saved_offsets();
        damaged.map_or_else(|| remove(&disk, FILE), |content| put(&disk, FILE, content));
        let warning = logged(|| assert_eq!(loaded(&disk), NEW));
        assert!(warning.contains("its .bak is used") && warning.contains(FILE), "{warning}");
        assert_eq!(read_file(&disk, FILE), NEW.as_bytes());
        if let Some(content) = damaged.filter(|content| !content.is_empty()) {
            assert_eq!(read_file(&disk, "config/consumerOffset.json.damaged"), content);
        }
    }
}

#[test]
fn a_copy_that_is_missing_stale_or_damaged_is_renewed_at_the_start() {
    for copy in [None, Some(OLD), Some("\0\0")] {
        let disk = with_saved_offsets();
        copy.map_or_else(|| remove(&disk, COPY), |content| put(&disk, COPY, content.as_bytes()));
        assert_eq!(logged(|| assert_eq!(loaded(&disk), NEW)), "");
        assert_eq!(read_file(&disk, COPY), NEW.as_bytes());
    }
}

#[test]
fn a_document_with_no_sound_copy_is_left_for_the_broker_to_refuse() {
    let disk = with_saved_offsets();
    put(&disk, FILE, b"{");
    put(&disk, COPY, b"\0");
    assert!(logged(|| assert_eq!(loaded(&disk), "{")).contains("has no sound .bak"));
}

#[test]
fn a_copy_stands_in_on_a_full_disk() {
    let disk = with_saved_offsets();
    put(&disk, FILE, b"\0");
    disk.set_capacity(0);
    assert_eq!(loaded(&disk), NEW);
}

#[test]
fn a_deleted_topic_stays_away_though_the_list_of_them_is_damaged() {
    let (disk, _) = filled(2);
    open(&disk).ask(Request::DeleteTopic("orders".into())).unwrap();
    put(&disk, "ogive/deleted-topics.json", b"\0\0\0");
    assert_eq!(open(&disk).bodies("orders", 0), [""; 0]);
}

#[test]
fn a_document_that_another_program_changes_or_removes_is_saved_again() {
    let faults: [fn(&FakeDisk); 3] = [
        |disk| overwrite(disk, FILE, 0, OLD.as_bytes()),
        |disk| put(disk, FILE, OLD.as_bytes()),
        |disk| remove(disk, "config"),
    ];
    for plant in faults {
        let disk = with_saved_offsets();
        let mut store = open(&disk);
        store.ask(Request::Save { name: NAME, content: NEW.into() }).unwrap();
        assert_eq!(logged(|| idle(&mut store, START_MS)), "");
        plant(&disk);
        assert!(logged(|| idle(&mut store, START_MS)).contains("saved again"));
        drop(store);
        assert_eq!(loaded(&disk), NEW);
    }
}

fn submit(store: &mut Store, request: Request) {
    let mut batch = new_batch();
    batch.push(request);
    batch.request_sync();
    store.submit(batch);
}

fn in_background(content: &'static str) -> Request {
    Request::SaveInBackground { name: NAME, content: Content::Deferred(Arc::new(move || content.into())) }
}

#[test]
fn a_save_in_the_background_follows_the_sync_of_the_log_and_holds_up_no_other() {
    let disk = with_saved_offsets();
    let mut store = open(&disk);
    store.fill(2..3);
    submit(&mut store, in_background(OLD));
    let sync = store.poll_job().unwrap();
    assert!(sync.is_sync() && store.poll_job().is_none());
    store.handle_finished(sync.run());

    let save = store.poll_job().unwrap();
    submit(&mut store, Request::Status);
    let sync = store.poll_job().unwrap();
    assert!(sync.is_sync() && !save.is_sync());
    store.handle_finished(sync.run());
    store.handle_finished(save.run());
    drop(store);
    disk.lose_power();
    assert_eq!(loaded(&disk), OLD);
}

#[test]
fn a_save_in_the_background_never_replaces_a_newer_one() {
    for has_begun in [false, true] {
        let disk = with_saved_offsets();
        let mut store = open(&disk);
        submit(&mut store, in_background(OLD));
        let begun = has_begun.then(|| store.poll_job().unwrap());
        submit(&mut store, Request::Save { name: NAME, content: NEW.into() });
        store.run_jobs();
        if let Some(save) = begun {
            assert!(!save.is_sync());
            store.handle_finished(save.run());
        }
        store.close().unwrap();
        assert_eq!(loaded(&disk), NEW);
    }
}

#[test]
fn a_save_in_the_background_that_has_failed_is_repeated() {
    let disk = with_saved_offsets();
    let mut store = open(&disk);
    submit(&mut store, in_background(OLD));
    disk.fail_next_write();
    store.run_jobs();
    assert_eq!(read_file(&disk, FILE), OLD.as_bytes());
}
