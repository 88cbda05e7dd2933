//! What a start makes of the records after the checkpoint, when they do not simply continue the queues and the index.

use std::ops::Range;

use ogive_core::storage::{MAX_OFFSET, Request};
use ogive_store::Store;
use ogive_store::disk::FakeDisk;

use crate::logs::logged;
use crate::support::*;

const QUEUE: &str = "consumequeue/orders/0";

/// Has the record at `log_offset` name another position in its queue. No checksum covers that.
fn claim(disk: &FakeDisk, log_offset: u64, position: u64) {
    overwrite(disk, &log_file(log_offset), log_offset % LOG_FILE_SIZE + 20, &position.to_be_bytes());
}

fn recovered_positions(disk: &FakeDisk) -> Range<u64> {
    let (_, bounds) = Store::open(options(disk)).unwrap().1.queues()[0];
    bounds.min..bounds.max
}

/// A store that died after a checkpoint had indexed message 2, and before it said so or noted the sync. Gives that
/// message's log offset.
fn with_index_ahead() -> (FakeDisk, u64) {
    let (disk, _) = filled(2);
    let checkpoint = read_file(&disk, "ogive/checkpoint.json");
    let mut store = open(&disk);
    let offset = store.fill(2..3)[0];
    store.close().unwrap();
    remove(&disk, "ogive/synced");
    remove(&disk, "ogive/checkpoint.json");
    overwrite(&disk, "ogive/checkpoint.json", 0, &checkpoint);
    (disk, offset)
}

#[test]
fn a_record_that_the_index_has_is_not_indexed_again() {
    let (disk, _) = with_index_ahead();
    let index = || read_file(&disk, &format!("index/{}", list(&disk, "index")[0]));
    let before = index();
    open(&disk).close().unwrap();
    assert_eq!(index(), before);
}

#[test]
fn a_record_in_the_place_of_a_torn_one_is_indexed() {
    let (disk, offset) = with_index_ahead();
    overwrite(&disk, &log_file(offset), offset + 100, b"?");
    open(&disk).append(with_properties(message("orders", 0, "new"), "KEYS\x01other"));
    assert_eq!(open(&disk).find(key_query("orders", "other")), ["new"]);
}

#[test]
fn a_topic_that_is_made_again_at_once_keeps_its_first_record() {
    let (disk, _) = filled(2);
    let mut store = open(&disk);
    store.ask(Request::DeleteTopic("orders".into())).unwrap();
    store.append(message("orders", 0, "new"));
    drop(store);
    assert_eq!(open(&disk).bodies("orders", 0), ["new"]);
}

#[test]
fn a_record_whose_position_is_damaged_keeps_its_true_one() {
    for (number, position) in [11, 13].into_iter().flat_map(|it| [0, 7, 12, 14, 900, u64::MAX].map(|claim| (it, claim)))
    {
        // With no record after it, a claim of 0 cannot be told from a topic that was made again.
        if (number, position) == (13, 0) {
            continue;
        }
        let (disk, _) = filled(10);
        let offset = open(&disk).fill(10..14)[number - 10];
        claim(&disk, offset, position);
        let warning = logged(|| assert_eq!(recovered_positions(&disk), 0..14, "{number} claims {position}"));
        assert!(warning.contains("place in its queue is damaged"), "{warning}");
        assert_eq!(open(&disk).bodies("orders", 0), Vec::from_iter((0..14).map(numbered)));
    }
}

#[test]
fn a_first_record_with_an_impossible_position_starts_its_queue() {
    let (disk, _) = filled(0);
    let offset = open(&disk).fill(0..1)[0];
    claim(&disk, offset, MAX_OFFSET);
    assert_eq!(recovered_positions(&disk), 0..1);
}

#[test]
fn records_that_agree_on_earlier_positions_end_their_queue_there() {
    // Ten entries fill two files. A third is begun only by a checkpoint.
    for (position, used_bytes) in [(7, 40), (10, 100)] {
        let (disk, _) = filled(10);
        let entries = read_file(&disk, &format!("{QUEUE}/00000000000000000100"));
        let offsets = open(&disk).fill(10..15);
        claim(&disk, offsets[3], position);
        claim(&disk, offsets[4], position + 1);

        assert_eq!(recovered_positions(&disk), 0..position + 2);
        assert_eq!(list(&disk, QUEUE).len(), 2);
        let expected = [&entries[..used_bytes], &[0; 100][used_bytes..]].concat();
        assert_eq!(read_file(&disk, &format!("{QUEUE}/00000000000000000100")), expected);
    }
}

#[test]
fn a_queue_that_is_rebuilt_starts_at_its_oldest_record_and_may_begin_again() {
    let (disk, offsets) = filled(12);
    ["consumequeue", "ogive", &log_file(0)].iter().for_each(|path| remove(&disk, path));
    open(&disk).close().unwrap();
    open(&disk).assert_filled(6..12);

    claim(&disk, offsets[11], 0);
    ["consumequeue", "ogive"].iter().for_each(|path| remove(&disk, path));
    assert_eq!(recovered_positions(&disk), 0..1);
}

#[test]
fn a_long_replay_does_not_keep_every_entry_in_memory() {
    let disk = FakeDisk::new(0);
    let config = small_files().with_log_file_size(1 << 21).with_index_entries(1 << 20).with_queue_file_size(4000);
    let open = || Store::open(options_with(&disk, config.clone())).unwrap().0;
    // With the queue's entries, these make just as many as start a checkpoint.
    let keys = format!("KEYS\x01{}", "k ".repeat(4095));
    let mut batch = new_batch();
    for _ in 0..128 {
        batch.append_records(&[with_properties(message("orders", 0, "x"), &keys)]).unwrap();
    }
    open().submit(batch);
    assert_eq!(list(&disk, "consumequeue"), [""; 0]);

    let mut store = open();
    assert_eq!(list(&disk, "consumequeue"), ["orders"]);
    assert_eq!(store.bodies("orders", 0).len(), 128);
}
