use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::iter;

use bytes::Bytes;
use proptest::prelude::*;

use super::commands::SendRequest;
use super::*;

fn decode_json(header: &str) -> Result<Frame, DecodeError> {
    let length = header.len() as u32;
    let mut bytes = Bytes::from([&(length + 4).to_be_bytes(), &length.to_be_bytes(), header.as_bytes()].concat());
    Decoder::default().decode(&mut bytes).map(Option::unwrap)
}

proptest! {
    #[test]
    fn frames_survive_encoding_and_any_split(sent in prop::collection::vec(any::<Frame>(), 1..4), piece_bytes in 1..400_usize) {
        let stream: Vec<u8> = sent.iter().flat_map(Frame::encode).collect();
        let mut decoder = Decoder::default();
        let mut received = Vec::new();
        for mut piece in stream.chunks(piece_bytes).map(Bytes::copy_from_slice) {
            received.extend(iter::from_fn(|| decoder.decode(&mut piece).unwrap()));
        }
        prop_assert_eq!((received, decoder.buffered_bytes()), (sent, 0));
    }

    #[test]
    fn our_json_header_is_standard_json(frame: Frame) {
        let frame = Frame { head: Head { encoding: Encoding::Json, ..frame.head }, body: Bytes::new(), ..frame };
        let header: serde_json::Value = serde_json::from_slice(&frame.encode()[8..]).unwrap();
        prop_assert_eq!(header["remark"].as_str().unwrap_or(""), frame.remark());
        for (key, value) in header["extFields"].as_object().unwrap() {
            prop_assert_eq!(frame.fields.get(key), value.as_str());
        }
    }
}

#[test]
fn a_binary_header_has_apaches_layout() {
    let frame = Frame::new(Head::request(Encoding::Binary, RequestCode(105), 1), &[("topic", "T")]);
    let hex: String = frame.encode().iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "000000250100002100690c01990000000100000000000000000000000c0005746f7069630000000154");
}

#[test]
fn a_code_too_wide_for_the_binary_header_goes_as_json() {
    let mut bytes = Frame::new(Head::request(Encoding::Binary, RequestCode(200_050), 1), &()).encode();
    let head = Decoder::default().decode(&mut bytes).unwrap().unwrap().head;
    assert_eq!((head.code, head.encoding), (200_050, Encoding::Json));
}

#[test]
fn a_json_header_may_have_spaces_nulls_bare_values_and_unknown_keys() {
    let header = r#" { "x" : [{"y":"]}"},2], "code" : 10, "language":9, "remark":null,
        "extFields":{"n":-4,"t":true,"none":null,"s":"\ud83d\ude00\ud83d\/\n"} } "#;
    let frame = decode_json(header).unwrap();
    assert_eq!((frame.head.code, frame.head.language, &*frame.remark()), (10, Language::GO, ""));
    let values = ["n", "t", "none", "s"].map(|key| frame.fields.get(key).unwrap());
    assert_eq!(values, ["-4", "true", "", "😀\u{FFFD}/\n"]);
}

#[test]
fn a_broken_json_header_is_an_error() {
    let deep = format!(r#"{{"x":{}"#, "[".repeat(100_000));
    for header in ["", "{", "[]", r#"{"code":1}x"#, r#"{"code":2147483648}"#, r#"{"remark":"\u12"}"#, &deep] {
        assert_eq!(decode_json(header), Err(DecodeError::BadJsonHeader));
    }
}

#[test]
fn the_first_eight_bytes_are_held_to_the_limits() {
    let begin = |announced: u32, header_length: u32| {
        let mut prefix = Bytes::from([announced, header_length].map(u32::to_be_bytes).concat());
        let mut decoder = Decoder::new(100, 50);
        decoder.decode(&mut prefix).map(|_| decoder.buffered_bytes())
    };
    assert_eq!(begin(96, 50), Ok(8));
    assert_eq!(begin(97, 50), Err(DecodeError::TooLong { length: 101, limit: 100 }));
    assert_eq!(begin(96, 51), Err(DecodeError::HeaderOverLimit { limit: 50 }));
    assert_eq!(begin(3, 0), Err(DecodeError::TooShort { length: 7 }));
    assert_eq!(begin(4, 0), Err(DecodeError::BadJsonHeader));
    assert_eq!(begin(4, 1), Err(DecodeError::HeaderTooLong));
    assert_eq!(begin(4, 1 << 24), Err(DecodeError::BadBinaryHeader));
    assert_eq!(begin(4, 2 << 24), Err(DecodeError::UnknownEncoding(2)));
}

#[test]
fn a_body_is_a_view_of_the_input() {
    let mut bytes = Frame::new(Head::request(Encoding::Json, RequestCode(10), 1), &()).with_body(vec![1; 99]).encode();
    let end = bytes.as_ptr_range().end;
    assert_eq!(Decoder::default().decode(&mut bytes).unwrap().unwrap().body.as_ptr_range().end, end);
}

#[test]
fn a_missing_or_mistyped_field_is_named() {
    let error = |fields: &dyn WriteFields| Fields::new(fields).parse::<SendRequest<'_>>().unwrap_err().to_string();
    assert_eq!(error(&[("a", "G")]), "the header field `topic` is missing");
    assert_eq!(
        error(&[("a", "G"), ("b", "T"), ("d", "4x")]),
        "the header field `defaultTopicQueueNums` must be a 32-bit integer"
    );
}
