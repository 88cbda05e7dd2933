//! A send and its response, to and from bytes. Decoding includes reading the typed fields.

use bytes::{Bytes, BytesMut};
use divan::{Bencher, black_box};
use ogive_core::wire::commands::{SendRequest, SendResponse};
use ogive_core::wire::{Decoder, Encoding, Fields, Frame, Head, ResponseCode, ShortKeys, WriteFields};

use crate::{BODY, request_head, send_request, send_response};

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Binary];
const OPAQUE: i32 = 123_456;

#[divan::bench(args = ENCODINGS)]
fn decode_request(bencher: Bencher<'_, '_>, encoding: Encoding) {
    decode(bencher, crate::encode_request(request_head(encoding, OPAQUE), send_request()), |fields| {
        black_box(fields.parse::<SendRequest<'_>>().expect("a send"));
    });
}

#[divan::bench(args = ENCODINGS)]
fn decode_response(bencher: Bencher<'_, '_>, encoding: Encoding) {
    decode(bencher, Frame::new(response_head(encoding), &send_response()).encode(), |fields| {
        black_box(fields.parse::<SendResponse<'_>>().expect("a response"));
    });
}

#[divan::bench(args = ENCODINGS)]
fn encode_request(bencher: Bencher<'_, '_>, encoding: Encoding) {
    encode(bencher, request_head(encoding, OPAQUE), &ShortKeys(send_request()), BODY);
}

#[divan::bench(args = ENCODINGS)]
fn encode_response(bencher: Bencher<'_, '_>, encoding: Encoding) {
    encode(bencher, response_head(encoding), &send_response(), &[]);
}

fn response_head(encoding: Encoding) -> Head {
    request_head(encoding, OPAQUE).response(ResponseCode::SUCCESS)
}

fn decode(bencher: Bencher<'_, '_>, bytes: Bytes, read: impl Fn(&Fields)) {
    let mut decoder = Decoder::default();
    bencher.with_inputs(|| bytes.clone()).bench_local_refs(|input| {
        read(&decoder.decode(input).expect("a valid frame").expect("a whole frame").fields);
    });
}

fn encode(bencher: Bencher<'_, '_>, head: Head, fields: &dyn WriteFields, body: &[u8]) {
    let mut out = BytesMut::new();
    bencher.bench_local(|| {
        out.clear();
        black_box(head).encode("", black_box(fields), body.len(), &mut out).unwrap();
        out.extend_from_slice(body);
        black_box(&out);
    });
}
