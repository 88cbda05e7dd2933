//! Checks of frames that were decoded from raw bytes.

use bytes::{BufMut, Bytes, BytesMut};
use ogive_core::wire::commands::SendRequest;
use ogive_core::wire::{DecodeError, Decoder, Encoding, Fields, Frame, ShortKeys};

/// Decodes a frame that has `header`, and checks it if it is accepted.
pub fn check_header(encoding: Encoding, header: &[u8]) -> Option<Frame> {
    let mut bytes = BytesMut::new();
    bytes.put_u32(header.len() as u32 + 4);
    bytes.put_u8(encoding as u8);
    bytes.put_uint(header.len() as u64, 3);
    bytes.put_slice(header);
    let frame = Decoder::default().decode(&mut bytes.freeze()).ok()?.expect("the frame is whole");
    assert_survives_encoding(&frame);
    if let Ok(send) = frame.fields.parse::<SendRequest<'_>>() {
        assert_eq!(Fields::new(&ShortKeys(send)).parse(), Ok(send));
    }
    Some(frame)
}

/// Checks that a frame is the same after a trip through either encoding.
pub fn assert_survives_encoding(frame: &Frame) {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let mut sent = frame.clone().with_remark(frame.remark());
        sent.head.encoding = encoding;
        let mut received = Decoder::default().decode(&mut sent.encode()).unwrap().unwrap();
        // A wide code needs JSON, and JSON has no name for an unknown language.
        received.head.encoding = encoding;
        if sent.head.language.name().is_none() {
            received.head.language = sent.head.language;
        }
        assert_eq!(received, sent);
    }
}

/// The frames in `input`, and the error that ends them, when it arrives in pieces of `piece_bytes`.
pub fn decode_in_pieces(input: &[u8], piece_bytes: usize) -> (Vec<Frame>, Option<DecodeError>) {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for mut piece in input.chunks(piece_bytes).map(Bytes::copy_from_slice) {
        while !piece.is_empty() {
            match decoder.decode(&mut piece) {
                Ok(frame) => frames.extend(frame),
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}
