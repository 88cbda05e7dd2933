//! The codec against traffic recorded from Apache's programs.

use std::collections::BTreeMap;
use std::{fs, iter};

use bytes::Bytes;
use ogive_core::message::{BatchEntry, Queue, Record, SysFlag, decompress};
use ogive_core::remoting::Credentials;
use ogive_core::wire::commands::*;
use ogive_core::wire::json::{self, BareKeyMap};
use ogive_core::wire::{Decoder, Encoding, Fields, Frame, ShortKeys};
use serde_json::{Value, json};

const RECORDINGS: [&str; 7] = ["broker", "cpp", "java-binary", "java-extra", "java-json", "java-v1", "mqadmin"];

/// Each frame with its description.
fn recording(name: &str) -> Vec<(Frame, Value)> {
    let path = format!("{}/tests/frames/{name}", env!("CARGO_MANIFEST_DIR"));
    let mut bytes = Bytes::from(fs::read(format!("{path}.bin")).unwrap());
    let mut decoder = Decoder::default();
    let frames: Vec<_> = iter::from_fn(|| decoder.decode(&mut bytes).unwrap()).collect();
    let descriptions = fs::read_to_string(format!("{path}.jsonl")).unwrap();
    assert_eq!((frames.len(), decoder.buffered_bytes()), (descriptions.lines().count(), 0), "{name}");
    frames.into_iter().zip(descriptions.lines().map(|line| serde_json::from_str(line).unwrap())).collect()
}

fn matching(wanted: impl Fn(&Frame, &Value) -> bool) -> Vec<Frame> {
    let all = RECORDINGS.into_iter().flat_map(recording);
    let frames: Vec<_> =
        all.filter(|(frame, description)| wanted(frame, description)).map(|(frame, _)| frame).collect();
    assert!(!frames.is_empty());
    frames
}

fn requests(codes: &[i32]) -> Vec<Frame> {
    matching(|frame, _| !frame.head.is_response() && codes.contains(&frame.head.code))
}

fn successes(codes: &[i32]) -> Vec<Frame> {
    matching(|frame, description| frame.head.code == 0 && codes.iter().any(|&code| description["answers"] == code))
}

#[test]
fn every_frame_decodes_to_its_description() {
    for (frame, mut description) in RECORDINGS.into_iter().flat_map(recording) {
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let decoded = json!({
            "serialization": if frame.head.encoding == Encoding::Json { "json" } else { "binary" },
            "code": frame.head.code,
            "version": frame.head.version,
            "opaque": frame.head.opaque,
            "flag": frame.head.flag,
            "remark": frame.remark(),
            "fields": frame.fields.entries().map(|(key, value)| (text(key), text(value))).collect::<BTreeMap<_, _>>(),
            "body_length": frame.body.len(),
        });
        description.as_object_mut().unwrap().remove("answers");
        assert_eq!(decoded, description);
    }
}

#[test]
fn every_frame_survives_both_encodings() {
    for mut frame in matching(|_, _| true) {
        for encoding in [Encoding::Json, Encoding::Binary] {
            frame.head.encoding = encoding;
            assert_eq!(Decoder::default().decode(&mut frame.encode()), Ok(Some(frame.clone())));
        }
    }
}

#[test]
fn sends_of_every_client_read_as_one_header() {
    for frame in requests(&[10, 310, 320, 324, 325]) {
        let header: SendRequest<'_> = frame.fields.parse().unwrap();
        assert_eq!((header.template_topic, header.template_queue_count), (Some("TBW102"), 4));
        assert_eq!(Fields::new(&ShortKeys(header)).parse(), Ok(header));
        if header.batch == Some(true) {
            assert!(BatchEntry::parse_all(&frame.body).map(Result::unwrap).count() > 1);
        }
    }
    for frame in successes(&[10, 310, 320]) {
        let header: SendResponse<'_> = frame.fields.parse().unwrap();
        assert!(header.offset_ids.split(',').all(|id| id.starts_with("7F000001")));
    }
}

/// In 4.9.8, `setCompressType` changes the flag but not the compressor, so only the zlib body is what it claims to be.
#[test]
fn javas_zlib_body_is_read_and_its_mislabelled_ones_are_errors() {
    let compressed = recording("java-extra").into_iter().filter_map(|(frame, _)| {
        let flag = frame.fields.parse::<SendRequest<'_>>().ok()?.sys_flag;
        flag.contains(SysFlag::COMPRESSED).then(|| (flag.0, decompress(frame.body, flag, 1 << 20).ok()))
    });
    let body = Bytes::from(b"0123456789 line of a log\n".repeat(400));
    assert_eq!(compressed.collect::<Vec<_>>(), [(0x101, None), (0x201, None), (0x301, Some(body))]);
}

#[test]
fn javas_signatures_are_accepted() {
    for frame in matching(|frame, _| Credentials::claimed_by(&frame.fields) == Some("example-key")) {
        assert!(Credentials::new("example-key", "example-secret").has_signed(&frame.fields, &frame.body));
    }
}

#[test]
fn stored_records_encode_to_the_bytes_that_they_came_from() {
    for frame in [successes(&[11]), requests(&[39])].concat() {
        let mut encoded = Vec::new();
        Record::parse_all(&frame.body).for_each(|record| record.unwrap().try_encode(&mut encoded).unwrap());
        assert_eq!(encoded, frame.body);
    }
}

#[test]
fn transaction_and_reply_headers_are_read() {
    for frame in requests(&[37]) {
        assert!(frame.fields.parse::<EndTransactionRequest<'_>>().unwrap().unique_key.is_some());
    }
    for frame in requests(&[39]) {
        assert!(frame.fields.parse::<CheckTransactionRequest<'_>>().unwrap().offset_id.is_some());
    }
    for frame in requests(&[326]) {
        assert!(frame.fields.parse::<PushReplyRequest<'_>>().unwrap().topic.ends_with("_REPLY_TOPIC"));
    }
}

#[test]
fn routes_and_heartbeats_are_read() {
    for frame in successes(&[105]) {
        let route: TopicRoute = json::from_slice(&frame.body).unwrap();
        assert_eq!(route.brokers[0].master(), Some("127.0.0.1:10911"));
        assert_eq!(json::from_slice(&json::to_vec(&route)), Ok(route));
    }
    for frame in requests(&[34]) {
        let heartbeat: Heartbeat = json::from_slice(&frame.body).unwrap();
        assert!(!heartbeat.client_id.is_empty());
        assert!(heartbeat.consumers.iter().all(|consumer| consumer.subscriptions[0].version > 0));
    }
}

#[test]
fn objects_as_keys_are_read() {
    #[derive(serde::Deserialize)]
    struct Stats {
        #[serde(rename = "offsetTable")]
        queues: BareKeyMap<Queue, Value>,
    }

    for frame in successes(&[202, 208]) {
        let stats: Stats = json::from_slice(&frame.body).unwrap();
        assert_eq!(&*stats.queues.keys().next().unwrap().broker, "broker-a");
    }
}
