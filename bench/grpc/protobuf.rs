//! As much of Protocol Buffers as the load needs.

use std::iter;

/// A message that is being encoded.
#[derive(Default)]
pub(crate) struct Writer(pub(crate) Vec<u8>);

impl Writer {
    pub(crate) fn number(mut self, field: u64, value: u64) -> Self {
        self.put_varint(field << 3);
        self.put_varint(value);
        self
    }

    /// Adds a string, bytes, or another message.
    pub(crate) fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.put_varint(field << 3 | 2);
        self.put_varint(value.as_ref().len() as u64);
        self.0.extend_from_slice(value.as_ref());
        self
    }

    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

impl AsRef<[u8]> for Writer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The first value of a field: the contents of a string or a message, or the bytes of a number.
pub(crate) fn field(message: &[u8], wanted: u64) -> Option<&[u8]> {
    fields(message).find(|&(field, _)| field == wanted).map(|(_, value)| value)
}

pub(crate) fn number(message: &[u8], wanted: u64) -> Option<u64> {
    take_varint(&mut field(message, wanted)?)
}

/// It ends at the first field that is malformed.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    iter::from_fn(move || {
        let key = take_varint(&mut rest)?;
        let length = match key & 7 {
            0 => rest.iter().position(|&byte| byte < 0x80)? + 1,
            1 => 8,
            2 => take_varint(&mut rest)? as usize,
            5 => 4,
            _ => return None,
        };
        Some((key >> 3, rest.split_off(..length)?))
    })
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let length = rest.iter().position(|&byte| byte < 0x80)? + 1;
    Some(rest.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
