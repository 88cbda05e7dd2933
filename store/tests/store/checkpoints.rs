//! When a checkpoint starts.

use ogive_core::broker::BrokerConfig;
use ogive_store::{Options, Store};

use crate::support::*;

/// A message's keys and its queue entry make 4,096 entries, so 128 messages make the 524,288 of a usual checkpoint.
const KEY_COUNT: usize = 4095;

#[test]
fn more_piles_up_after_a_checkpoint_that_wrote_many_queues() {
    let keys = format!("KEYS\x01{}", "k ".repeat(KEY_COUNT));
    for (queue_count, expected) in [(4_999, 128), (5_000, 256)] {
        // The fake disk is slow with so many files.
        let directory = tempfile::tempdir().unwrap();
        let config = small_files().with_log_file_size(4 << 20).with_disk_full_percent(100).with_force_clean(false);
        let options = Options::new(directory.path(), &BrokerConfig::default().with_store(config));
        let mut store = Store::open(options).unwrap().0;
        (0..queue_count).for_each(|id| _ = store.append(message("orders", id, "")));
        idle(&mut store, START_MS);

        let message_count = (1..).find(|_| {
            let mut batch = new_batch();
            batch.append_records(&[with_properties(message("orders", 0, ""), &keys)]).unwrap();
            store.submit(batch);
            store.poll_job().is_some()
        });
        assert_eq!(message_count, Some(expected), "after {queue_count} queues");
    }
}
