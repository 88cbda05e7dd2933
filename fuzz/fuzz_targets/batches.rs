//! The entries of a batch survive re-encoding, and account for all of its bytes.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::message::BatchEntry;

fuzz_target!(|batch: &[u8]| {
    let Ok(entries) = BatchEntry::parse_all(batch).collect::<Result<Vec<_>, _>>() else { return };
    let mut encoded = Vec::new();
    entries.iter().for_each(|entry| entry.try_encode(&mut encoded).unwrap());
    assert_eq!(encoded.len(), batch.len());
    assert!(BatchEntry::parse_all(&encoded).eq(entries.into_iter().map(Ok)));
});
