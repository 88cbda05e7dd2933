//! The decoder gives the same frames however its input is split, and each frame survives re-encoding.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use ogive_core::wire::{DecodeError, Decoder, Frame};

fuzz_target!(|input: &[u8]| {
    let whole = decode(input, usize::MAX);
    for piece_bytes in [1, 7, input.len() / 2 + 1] {
        assert_eq!(decode(input, piece_bytes), whole);
    }
    whole.0.iter().for_each(ogive_fuzz::assert_survives_encoding);
});

fn decode(input: &[u8], piece_bytes: usize) -> (Vec<Frame>, Option<DecodeError>) {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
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
