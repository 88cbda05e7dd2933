//! A stored record that is accepted survives re-encoding, and so does its offset id.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_core::message::Record;

fuzz_target!(|input: &[u8]| {
    // A fuzzer rarely guesses a checksum.
    let Ok((record, _)) = Record::parse_unchecked(input) else {
        return assert!(Record::parse_all(input).all(|record| record.is_err()));
    };
    let mut encoded = Vec::new();
    if record.try_encode(&mut encoded).is_err() {
        // A length that Java would read as negative.
        return assert!(record.topic.len().max(record.properties.as_bytes().len()) > i16::MAX as usize);
    }
    assert_eq!(encoded.len(), record.encoded_len());
    assert_eq!(Record::parse(&encoded), Ok((record, &[][..])));
    assert_eq!(record.offset_id().to_string().parse(), Ok(record.offset_id()));
});
