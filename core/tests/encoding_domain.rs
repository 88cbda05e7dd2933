//! At each edge of the domain, the last value inside survives encoding and the first outside is an error.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use ogive_core::message::{
    BatchEntry, MAX_PROPERTIES_BYTES, Properties, PropertiesBuf, Record, SysFlag, TransactionState,
};
use ogive_core::wire::commands::{CommitOffsetRequest, ConsumeStats, EndTransactionRequest, Subscription};
use ogive_core::wire::{
    DecodeError, Decoder, EncodeError, Encoding, Fields, Frame, Head, Language, MAX_FRAME_BYTES, MAX_HEADER_BYTES,
    MAX_KEY_BYTES, RequestCode, ShortKeys, json,
};

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Binary];

fn head(encoding: Encoding) -> Head {
    Head::request(encoding, RequestCode::HEART_BEAT, 1)
}

#[track_caller]
fn assert_survives(frame: &Frame) {
    let mut bytes = frame.try_encode().unwrap();
    assert!(Decoder::default().decode(&mut bytes).unwrap().as_ref() == Some(frame));
}

#[track_caller]
fn error_of<T>(result: Result<T, EncodeError>) -> String {
    result.err().expect("it is outside the domain").to_string()
}

#[test]
fn a_key_over_the_limit_is_an_error_however_it_is_written() {
    let too_long = "a header key is over the limit of 32767 bytes";
    for encoding in ENCODINGS {
        assert_survives(&Frame::new(head(encoding), &[(&*"k".repeat(MAX_KEY_BYTES), "v")]));
        for key in ["k".repeat(MAX_KEY_BYTES + 1), "k".repeat(65_536), "k".repeat(65_537), "😀".repeat(20_000)] {
            let fields = [(&*key, "v"), ("next", "kept")];
            assert_eq!(error_of(Fields::try_new(&fields)), too_long);
            assert_eq!(error_of(Frame::new(head(encoding), &fields).try_encode()), too_long);
            assert_eq!(Fields::new(&fields).get("next"), Some("kept"));

            let mut out = BytesMut::from("earlier");
            assert_eq!(error_of(head(encoding).encode("", &fields, 0, &mut out)), too_long);
            assert_eq!(out, "earlier");
        }
    }
}

#[test]
fn a_key_over_the_limit_is_not_decoded() {
    let key = "k".repeat(MAX_KEY_BYTES + 1);
    let decode = |encoding: Encoding, header: &[u8]| {
        let length = header.len() as u32;
        let prefix = [length + 4, (encoding as u32) << 24 | length].map(u32::to_be_bytes);
        Decoder::default().decode(&mut Bytes::from([prefix.as_flattened(), header].concat()))
    };
    let json = format!(r#"{{"extFields":{{"{key}":"v"}}}}"#);
    assert_eq!(decode(Encoding::Json, json.as_bytes()), Err(DecodeError::BadJsonHeader));

    let entry = [&(key.len() as u16).to_be_bytes(), key.as_bytes(), &[0, 0, 0, 1], b"v"].concat();
    let binary = [&[0; 17], &(entry.len() as u32).to_be_bytes()[..], &entry].concat();
    assert_eq!(decode(Encoding::Binary, &binary), Err(DecodeError::BadBinaryHeader));
}

#[test]
fn a_header_or_a_frame_over_its_limit_is_an_error() {
    for encoding in ENCODINGS {
        let with_value = |length| Frame::new(head(encoding), &[("k", &*"v".repeat(length))]);
        let smallest = with_value(1).encode().len();
        let longest_value = MAX_HEADER_BYTES - (smallest - 8 - 1);
        assert_survives(&with_value(longest_value));
        for length in [longest_value + 1, 16 << 20] {
            assert_eq!(error_of(with_value(length).try_encode()), "the header is over the limit of 1048576 bytes");
        }

        let with_body = |length| with_value(1).with_body(vec![0; length]);
        assert_survives(&with_body(MAX_FRAME_BYTES - smallest));
        let error = error_of(with_body(MAX_FRAME_BYTES - smallest + 1).try_encode());
        assert_eq!(error, "the frame is over the limit of 16777216 bytes");
        assert!(head(encoding).encode("", &(), usize::MAX, &mut BytesMut::new()).is_err());
    }
}

#[test]
#[should_panic = "the header is over the limit of 16777215 bytes"]
fn encode_writes_no_header_whose_length_does_not_fit() {
    Frame::new(head(Encoding::Binary), &()).with_remark("r".repeat(16 << 20)).encode();
}

#[test]
fn a_head_that_its_encoding_would_change_is_an_error() {
    let (json, binary) = (head(Encoding::Json), head(Encoding::Binary));
    for (inside, outside, name) in [
        (Head { code: 32_768, ..json }, Head { code: 32_768, ..binary }, "code"),
        (Head { version: -32_768, ..binary }, Head { version: -32_769, ..binary }, "version"),
        (Head { language: Language(200), ..binary }, Head { language: Language(200), ..json }, "language"),
    ] {
        assert_survives(&Frame::new(inside, &()));
        assert!(error_of(Frame::new(outside, &()).try_encode()).contains(name));
    }
    let mut frame = Frame::new(json, &());
    frame.remark = Bytes::from_static(b"\xFF");
    assert_eq!(error_of(frame.try_encode()), r#"cannot encode "remark": it is not UTF-8"#);
}

#[test]
fn a_field_that_would_not_be_read_back_is_named() {
    let commit = CommitOffsetRequest::default().group("G").topic("T").offset(i64::MAX as u64);
    assert_eq!(Fields::try_new(&commit).unwrap().parse(), Ok(commit));
    let prepared = EndTransactionRequest::default().producer_group("G").decision(TransactionState::Prepared);
    for (result, name) in [
        (Fields::try_new(&commit.offset(1 << 63)), "\"commitOffset\""),
        (Fields::try_new(&commit.topic("")), "\"topic\""),
        (Fields::try_new(&commit.broker_name(Some(""))), "\"bname\""),
        (Fields::try_new(&prepared), "\"commitOrRollback\""),
        (Fields::try_new(&[("own", "")]), "\"own\""),
    ] {
        assert!(error_of(result).contains(name), "{name}");
    }
}

#[test]
fn fields_are_written_from_slices_vectors_and_maps() {
    let owned = vec![("a".to_string(), "1".to_string())];
    let expected = Fields::new(&[("a", "1")]);
    assert_eq!(Fields::new(&&owned[..]), expected);
    assert_eq!(Fields::new(&owned), expected);
    assert_eq!(Fields::new(&BTreeMap::from_iter(owned.clone())), expected);
    assert_eq!(Fields::new(&HashMap::<_, _>::from_iter(owned)), expected);
}

#[test]
fn another_crate_declares_a_header() {
    /// The macro must not take this for the standard library's.
    #[expect(dead_code)]
    struct Result;

    ogive_core::header! {
        struct Own<'text> {
            key: &'text str = "key" | "k",
            r#type: Option<u64> = "type"
        }
    }
    let own = Own::default().key("a\"b").r#type(Some(7));
    let fields = Fields::new(&ShortKeys(own));
    assert_eq!(fields, Fields::new(&[("k", "a\"b"), ("type", "7")]));
    assert_eq!(fields.parse(), Ok(own));
}

#[test]
fn a_body_that_would_not_be_read_back_is_an_error() {
    let mut stats = ConsumeStats::default();
    stats.per_second = f64::NAN;
    assert!(error_of(json::try_to_vec(&stats)).contains("ConsumeStats"));
    let mut subscription = Subscription::default();
    subscription.tag_hashes.push(1);
    assert!(error_of(json::try_to_vec(&subscription)).ends_with("reads back as another value"));
    assert!(error_of(json::try_to_vec(&BTreeMap::from([((1, 2), 3)]))).ends_with("cannot write it as JSON"));
}

#[test]
fn a_refused_property_changes_nothing() {
    let mut properties = PropertiesBuf::default();
    let longest = "v".repeat(MAX_PROPERTIES_BYTES - 2);
    properties.try_set("a", &longest).unwrap();
    let too_long = longest.clone() + "v";
    for (name, value) in [("a", &*too_long), ("b", "v"), ("", "v"), ("a", ""), ("a", "1\u{2}DELAY\u{1}3"), ("\0", "v")]
    {
        assert!(properties.try_set(name, value).is_err(), "{name:?}");
        assert_eq!(properties.view().get("a"), Some(&*longest));
    }
}

#[test]
fn a_refused_record_or_batch_entry_writes_nothing() {
    let text = "x".repeat(MAX_PROPERTIES_BYTES + 1);
    let (longest, too_long) = (&text[1..], &text[..]);
    let ipv6: SocketAddr = "[fe80::1]:9".parse().unwrap();
    let record = Record {
        properties: Properties::new(longest),
        born_host: ipv6,
        sys_flag: SysFlag::BORN_HOST_V6,
        ..Record::new(longest, b"body")
    };
    let mut out = Vec::new();
    for (outside, name) in [
        (Record { topic: too_long, ..record }, "topic"),
        (Record { properties: Properties::new(too_long), ..record }, "properties"),
        (Record { sys_flag: SysFlag(0), ..record }, "born_host"),
        (Record { store_host: ipv6, ..record }, "store_host"),
        (Record { born_host: "[fe80::1%2]:9".parse().unwrap(), ..record }, "scope id"),
    ] {
        assert!(error_of(outside.try_encode(&mut out)).contains(name), "{name}");
    }
    let entry = BatchEntry::new(b"body").with_properties(Properties::new(longest));
    assert!(error_of(entry.with_properties(Properties::new(too_long)).try_encode(&mut out)).contains("properties"));
    assert!(out.is_empty());

    record.try_encode(&mut out).unwrap();
    entry.try_encode(&mut out).unwrap();
    let (read, rest) = Record::parse(&out).unwrap();
    assert!(read == record && BatchEntry::parse_all(rest).eq([Ok(entry)]));
}

#[test]
fn a_buffer_without_room_is_an_error_and_stays_as_it_was() {
    let (record, entry) = (Record::new("t", b"body"), BatchEntry::new(b"body"));
    let mut buffer = [0; 96];
    assert_eq!(error_of(record.try_encode(&mut &mut buffer[..95])), "the record is over the limit of 95 bytes");
    assert_eq!(error_of(entry.try_encode(&mut &mut buffer[..25])), "the batch entry is over the limit of 25 bytes");
    assert_eq!(buffer, [0; 96]);

    record.try_encode(&mut &mut buffer[..]).unwrap();
    entry.try_encode(&mut &mut buffer[..26]).unwrap();
}
