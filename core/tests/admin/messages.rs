//! Searches among records that are damaged.

use crate::{response, run};
use ogive_core::admin::{AdminError, AdminErrorKind, FoundMessage, Operation};
use ogive_core::message::{Properties, Record};
use ogive_core::wire::{RequestCode, ResponseCode};

/// Where the body starts in a record with IPv4 hosts.
const BODY_START: usize = 88;

fn stored(offset: u64) -> Vec<u8> {
    let properties = Properties::new("KEYS\u{1}k");
    let record = Record { queue_offset: offset, log_offset: offset, properties, ..Record::new("T", b"body") };
    let mut bytes = Vec::new();
    record.try_encode(&mut bytes).unwrap();
    bytes
}

fn damaged(offset: u64) -> Vec<u8> {
    let mut bytes = stored(offset);
    bytes[BODY_START] ^= 1;
    bytes
}

fn search(records: &[Vec<u8>]) -> Result<Vec<FoundMessage>, AdminError> {
    let answer = response(ResponseCode::SUCCESS, &()).with_body(records.concat());
    run(Operation::find_by_key("T", "k"), |code| (code == RequestCode::QUERY_MESSAGE).then(|| answer.clone())).0
}

#[test]
fn a_search_keeps_the_sound_records_and_reports_the_damaged_ones() {
    let found = search(&[stored(0), damaged(1), stored(2), stored(3)[..20].to_vec()]).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|message| message.queue_offset)), [0, 2]);
    let reports = Vec::from_iter(found[0].damaged_records.iter().map(ToString::to_string));
    assert!(matches!(&reports[..], [first, second] if first.contains("checksum") && second.contains("cut short")));
}

#[test]
fn a_search_that_finds_only_damage_fails() {
    assert_eq!(search(&[damaged(0)]).unwrap_err().kind(), AdminErrorKind::Malformed);
}
