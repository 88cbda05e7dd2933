//! Searches among records that are damaged.

use std::string::ToString;
use std::vec::Vec;

use super::{response, run};
use crate::admin::{AdminError, AdminErrorKind, FoundMessage, Operation};
use crate::message::{Properties, Record, SysFlag};
use crate::wire::{RequestCode, ResponseCode};

/// Where the body starts in a record with IPv4 hosts.
const BODY_START: usize = 88;

fn stored(offset: u64) -> Vec<u8> {
    let host = "10.0.0.1:1".parse().unwrap();
    let record = Record {
        topic: "T",
        queue_id: 0,
        queue_offset: offset,
        log_offset: offset,
        flag: 0,
        sys_flag: SysFlag::default(),
        born_ms: 0,
        born_host: host,
        store_ms: 0,
        store_host: host,
        reconsume_times: 0,
        half_log_offset: 0,
        body: b"body",
        properties: Properties::new("KEYS\u{1}k"),
    };
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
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
