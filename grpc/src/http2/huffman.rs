//! The Huffman code of HPACK, from appendix B of RFC 7541.

use super::Error;

const SHORTEST_BITS: u32 = 5;
/// The bytes whose codes have 5 bits, then those with 6, and so on. The codes count upwards in this order, and get a
/// zero appended from one length to the next. The one after the last is EOS, which no text may have.
const BY_LENGTH: [&[u8]; 26] = [
    b"012aceiost",
    b" %-./3456789=A_bdfghlmnpru",
    b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    b"&*,;XZ",
    b"",
    b"!\"()?",
    b"'+|",
    b"#>",
    &[0, 36, 64, 91, 93, 126],
    b"^}",
    b"<`{",
    b"",
    b"",
    b"",
    &[92, 195, 208],
    &[128, 130, 131, 162, 184, 194, 224, 226],
    &[153, 161, 167, 172, 176, 177, 179, 209, 216, 217, 227, 229, 230],
    &[
        129, 132, 133, 134, 136, 146, 154, 156, 160, 163, 164, 169, 170, 173, 178, 181, 185, 186, 187, 189, 190, 196,
        198, 228, 232, 233,
    ],
    &[
        1, 135, 137, 138, 139, 140, 141, 143, 147, 149, 150, 151, 152, 155, 157, 158, 165, 166, 168, 174, 175, 180,
        182, 183, 188, 191, 197, 231, 239,
    ],
    &[9, 142, 144, 145, 148, 159, 171, 206, 215, 225, 236, 237],
    &[199, 207, 234, 235],
    &[192, 193, 200, 201, 202, 205, 210, 213, 218, 219, 238, 240, 242, 243, 255],
    &[203, 204, 211, 212, 214, 221, 222, 223, 241, 244, 245, 246, 247, 248, 250, 251, 252, 253, 254],
    &[2, 3, 4, 5, 6, 7, 8, 11, 12, 14, 15, 16, 17, 18, 19, 20, 21, 23, 24, 25, 26, 27, 28, 29, 30, 31, 127, 220, 249],
    b"",
    &[10, 13, 22],
];

pub(super) fn decode(encoded: &[u8]) -> Result<Vec<u8>, Error> {
    let mut text = Vec::with_capacity(encoded.len() * 8 / SHORTEST_BITS as usize);
    let mut encoded = encoded.iter();
    // The next `bit_count` bits, at the top.
    let (mut bits, mut bit_count) = (0_u64, 0);
    loop {
        while bit_count <= 56
            && let Some(&byte) = encoded.next()
        {
            bits |= u64::from(byte) << (56 - bit_count);
            bit_count += 8;
        }
        // The last byte is filled up with ones.
        if bit_count < 8 && bits.leading_ones() == bit_count {
            return Ok(text);
        }
        let (byte, length) = first_byte(bits)
            .filter(|&(_, length)| length <= bit_count)
            .ok_or(Error::compression("a text is not in Huffman's code"))?;
        text.push(byte);
        bits <<= length;
        bit_count -= length;
    }
}

/// The byte whose code `bits` start with, and the length of that code.
fn first_byte(bits: u64) -> Option<(u8, u32)> {
    let mut first_code = 0;
    for (bytes, length) in BY_LENGTH.iter().zip(SHORTEST_BITS..) {
        let code = (bits >> (64 - length)) as usize;
        if let Some(&byte) = bytes.get(code - first_code) {
            return Some((byte, length));
        }
        first_code = (first_code + bytes.len()) << 1;
    }
    None
}
