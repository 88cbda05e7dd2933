//! As little of the framing as both ends need.

use std::io::{self, Read};

/// A bounded read keeps the work in the cache, and answers flowing.
const READ_BYTES: usize = 256 << 10;
/// As with Apache.
const MAX_FRAME_BYTES: usize = 16 << 20;

/// The bytes read from a connection.
pub(crate) struct Input {
    buffer: Vec<u8>,
    filled: usize,
    handed_out: usize,
}

impl Input {
    pub(crate) fn new() -> Self {
        Self { buffer: vec![0; READ_BYTES], filled: 0, handed_out: 0 }
    }

    /// Reads once, and returns the bytes of the frames that are now complete.
    pub(crate) fn read_frames(&mut self, stream: &mut impl Read) -> io::Result<&[u8]> {
        if self.handed_out > 0 {
            self.buffer.copy_within(self.handed_out..self.filled, 0);
            self.filled -= std::mem::take(&mut self.handed_out);
        }
        let end = MAX_FRAME_BYTES.min(self.filled + READ_BYTES);
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        match stream.read(&mut self.buffer[self.filled..end])? {
            0 => return Err(io::Error::other("the connection closed, or a frame is too long")),
            count => self.filled += count,
        }
        self.handed_out = frames(&self.buffer[..self.filled]).map(<[u8]>::len).sum();
        Ok(&self.buffer[..self.handed_out])
    }
}

/// The complete frames at the start of `bytes`.
pub(crate) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..4 + word(bytes, 0)? as usize))
}

/// Appends all of a frame but its body.
pub(crate) fn put_head(output: &mut Vec<u8>, header: &[u8], body_bytes: usize) {
    output.extend(((4 + header.len() + body_bytes) as u32).to_be_bytes());
    output.extend((header.len() as u32).to_be_bytes());
    output.extend(header);
}

/// What matters here of a header in either encoding.
pub(crate) struct Head {
    pub(crate) code: u32,
    pub(crate) opaque: u32,
    pub(crate) flag: u32,
}

impl Head {
    pub(crate) fn parse(frame: &[u8]) -> io::Result<Self> {
        Self::find(frame).ok_or_else(|| io::Error::other("a frame has a malformed header"))
    }

    fn find(frame: &[u8]) -> Option<Self> {
        let header = frame.get(8..8 + (word(frame, 4)? & 0xff_ffff) as usize)?;
        if frame[4] == 1 {
            return Some(Self { code: word(header, 0)? >> 16, opaque: word(header, 5)?, flag: word(header, 9)? });
        }
        // Clients put the code first and the others near the end, so neither search crosses the long middle.
        let code = header.strip_prefix(br#"{"code":"#).or_else(|| after_last(header, br#""code":"#))?;
        let (opaque, flag) = (after_last(header, br#""opaque":"#)?, after_last(header, br#""flag":"#)?);
        Some(Self { code: number(code), opaque: number(opaque), flag: number(flag) })
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

fn after_last<'a>(text: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    text.windows(key.len()).rposition(|window| window == key).map(|at| &text[at + key.len()..])
}

/// The 32 bits of the decimal number at the start of `text`.
fn number(text: &[u8]) -> u32 {
    if let Some(magnitude) = text.strip_prefix(b"-") {
        return digits(magnitude).wrapping_neg();
    }
    digits(text)
}

fn digits(text: &[u8]) -> u32 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}
