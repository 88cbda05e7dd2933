//! The compression of headers, RFC 7541. Responses have few headers, so those are sent as they are.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::{Error, huffman};

/// The protocol's default, which the server does not change.
const MAX_TABLE_BYTES: usize = 4096;
/// What a header counts as beside its name and its value, in the table and in a request.
pub(super) const HEADER_BYTES: usize = 32;
/// Tells the client's decoder that it needs no table.
pub(super) const NO_TABLE: u8 = 0x20;

/// Reads the headers of one connection.
pub(super) struct Decoder {
    /// Names and values, with the newest first.
    table: VecDeque<(Vec<u8>, Vec<u8>)>,
    table_bytes: usize,
    max_table_bytes: usize,
}

type Text<'a> = Cow<'a, [u8]>;

impl Decoder {
    pub(super) fn new() -> Self {
        Self { table: VecDeque::new(), table_bytes: 0, max_table_bytes: MAX_TABLE_BYTES }
    }

    /// Gives `found` each name and value in `block`. None has a control character but the tab.
    pub(super) fn decode(
        &mut self,
        mut block: &[u8],
        mut found: impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(&first) = block.first() {
            match first {
                // A header from the table.
                0x80.. => {
                    let (name, value) = self.get(read_integer(&mut block, 7)?)?;
                    found(name, value)?;
                }
                // A header that is added to the table.
                0x40.. => {
                    let (name, value) = self.read_literal(&mut block, 6)?;
                    found(&name, &value)?;
                    let (name, value) = (name.into_owned(), value.into_owned());
                    self.table_bytes += HEADER_BYTES + name.len() + value.len();
                    self.table.push_front((name, value));
                    self.evict();
                }
                // A new size for the table.
                0x20.. => {
                    self.max_table_bytes = read_integer(&mut block, 5)?;
                    if self.max_table_bytes > MAX_TABLE_BYTES {
                        return Err(Error::compression("the table of headers is larger than agreed"));
                    }
                    self.evict();
                }
                // A header that stays out of the table.
                _ => {
                    let (name, value) = self.read_literal(&mut block, 4)?;
                    found(&name, &value)?;
                }
            }
        }
        Ok(())
    }

    fn read_literal<'a, 'b: 'a>(
        &'a self,
        block: &mut &'b [u8],
        index_bits: u32,
    ) -> Result<(Text<'a>, Text<'a>), Error> {
        let name = match read_integer(block, index_bits)? {
            0 => read_text(block)?,
            index => self.get(index)?.0.into(),
        };
        Ok((name, read_text(block)?))
    }

    /// Indexes begin at 1, and the fixed table comes first.
    fn get(&self, index: usize) -> Result<(&[u8], &[u8]), Error> {
        let header = match index.checked_sub(1 + FIXED_TABLE.len()) {
            Some(position) => self.table.get(position).map(|(name, value)| (&name[..], &value[..])),
            None => index.checked_sub(1).map(|at| (FIXED_TABLE[at].0.as_bytes(), FIXED_TABLE[at].1.as_bytes())),
        };
        header.ok_or(Error::compression("a header is not in the table"))
    }

    fn evict(&mut self) {
        while self.table_bytes > self.max_table_bytes
            && let Some((name, value)) = self.table.pop_back()
        {
            self.table_bytes -= HEADER_BYTES + name.len() + value.len();
        }
    }
}

/// Appends a header that stays out of the client's table.
pub(super) fn encode(block: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    block.push(0);
    for text in [name, value] {
        match text.len().checked_sub(0x7f) {
            None => block.push(text.len() as u8),
            Some(mut rest) => {
                block.push(0x7f);
                while rest > 0x7f {
                    block.push(0x80 | rest as u8);
                    rest >>= 7;
                }
                block.push(rest as u8);
            }
        }
        block.extend_from_slice(text);
    }
}

/// An integer begins in the low `bits` of a byte. If those are all ones, each further byte adds seven bits.
fn read_integer(block: &mut &[u8], bits: u32) -> Result<usize, Error> {
    let mut next_byte = || block.split_off_first().map(|&byte| usize::from(byte)).ok_or(CUT_SHORT);
    let all_ones = (1 << bits) - 1;
    let mut integer = next_byte()? & all_ones;
    if integer < all_ones {
        return Ok(integer);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next_byte()?;
        integer += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(integer);
        }
    }
    Err(Error::compression("an integer in the headers is too large"))
}

fn read_text<'a>(block: &mut &'a [u8]) -> Result<Text<'a>, Error> {
    let is_huffman = block.first().is_some_and(|&first| first >= 0x80);
    let length = read_integer(block, 7)?;
    let bytes = block.split_off(..length).ok_or(CUT_SHORT)?;
    let text: Text<'_> = if is_huffman { huffman::decode(bytes)?.into() } else { bytes.into() };
    if text.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
        return Err(Error::protocol("a header has a control character"));
    }
    Ok(text)
}

const CUT_SHORT: Error = Error::compression("the headers are cut short");

const FIXED_TABLE: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];
