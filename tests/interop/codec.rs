//! Generated frames go through Apache's Java codec and back. Both codecs must read the same from each.

use std::collections::BTreeMap;

use ogive_core::generate::Command;
use ogive_core::wire::{Decoder, Encoding, Frame, Head, Language, MAX_KEY_BYTES, RequestCode};
use ogive_tests::apache::{Java, Version};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRng, TestRunner};

/// No name server is asked.
const NO_NAME_SERVER: &str = "127.0.0.1:1";

#[test]
fn java_reads_generated_frames_as_we_do_and_we_read_what_it_writes() {
    let frames = any::<(Frame, Command)>().prop_map(|(frame, command)| [frame, command.request, command.response]);
    let frames = prop::collection::vec(frames, 1..20).prop_map(|frames| frames.concat());
    for version in Version::ALL {
        let config = Config { cases: 200, failure_persistence: None, ..Config::default() };
        let random = TestRng::deterministic_rng(config.rng_algorithm);
        let result = TestRunner::new_with_rng(config, random).run(&frames, |frames| check(version, frames));
        result.unwrap_or_else(|error| panic!("{version:?}: {error}"));
    }
}

#[test]
fn java_reads_the_longest_key() {
    let key = "k".repeat(MAX_KEY_BYTES);
    let frame = |encoding| Frame::new(Head::request(encoding, RequestCode::HEART_BEAT, 1), &[(&*key, "value")]);
    for version in Version::ALL {
        check(version, vec![frame(Encoding::Json), frame(Encoding::Binary)]).unwrap();
    }
}

fn check(version: Version, mut frames: Vec<Frame>) -> Result<(), TestCaseError> {
    // Apache 4.9 does not know this language.
    frames.retain(|frame| version != Version::V4 || frame.head.language != Language::NODE_JS);
    let encoded: Vec<_> = frames.iter().map(|frame| frame.try_encode().unwrap()).collect();
    let recoded = Java::new(version, NO_NAME_SERVER).recode(&encoded);
    prop_assert_eq!(recoded.len(), frames.len());
    for (sent, java) in frames.iter().zip(recoded) {
        let head = sent.head;
        prop_assert_eq!(java.numbers, [head.code, head.version, head.opaque, head.flag]);
        prop_assert_eq!(Some(&*java.language), head.language.name());
        prop_assert_eq!(&java.remark, &sent.remark());
        prop_assert_eq!(&java.fields, &field_map(sent));

        let back = Decoder::default().decode(&mut java.encoded())?.expect("the frame is whole");
        prop_assert_eq!((back.head, &back.remark, &back.body), (head, &sent.remark, &sent.body));
        prop_assert_eq!(field_map(&back), field_map(sent));
    }
    Ok(())
}

/// Java keeps the fields in a map, so it changes their order and keeps the last of two with one key.
fn field_map(frame: &Frame) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    frame.fields.entries().map(|(key, value)| (text(key), text(value))).collect()
}
