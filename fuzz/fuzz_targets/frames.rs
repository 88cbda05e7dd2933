//! The decoder gives the same frames however its input is split, and each frame survives re-encoding.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ogive_fuzz::decode_in_pieces;

fuzz_target!(|input: &[u8]| {
    let whole = decode_in_pieces(input, usize::MAX);
    for piece_bytes in [1, 7, input.len() / 2 + 1] {
        assert_eq!(decode_in_pieces(input, piece_bytes), whole);
    }
    whole.0.iter().for_each(ogive_fuzz::assert_survives_encoding);
});
