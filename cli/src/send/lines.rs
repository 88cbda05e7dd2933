//! A file as messages, one per line.

use std::io::{self, BufRead, Read};

use bytes::Bytes;

/// One line that is not empty.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Line {
    /// From 1, counting the empty lines too.
    pub(super) number: u64,
    /// Without its line end. `None` if it is over the limit.
    pub(super) body: Option<Bytes>,
}

/// Reads lines that end in LF or CRLF. Their bytes are kept as they are, but for a byte order mark at the start.
pub(super) struct Lines<R> {
    reader: R,
    max_bytes: usize,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(reader: R, max_bytes: usize) -> Self {
        Self { reader, max_bytes, number: 0 }
    }

    pub(super) fn read(&mut self) -> io::Result<Option<Line>> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        loop {
            let mut line = Vec::new();
            let read_limit = self.max_bytes + BYTE_ORDER_MARK.len() + b"\r\n".len();
            if self.reader.by_ref().take(read_limit as u64).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if line.len() == read_limit && !line.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
            }
            if self.number == 1 && matches!(line[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
                return Err(io::Error::other("it is UTF-16, whose lines cannot be cut at a byte; save it as UTF-8"));
            }
            let line = Bytes::from(line);
            let body = line.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.number == 1).unwrap_or(&line);
            let body = body.strip_suffix(b"\n").unwrap_or(body);
            let body = body.strip_suffix(b"\r").unwrap_or(body);
            if !body.is_empty() {
                let body = (body.len() <= self.max_bytes).then(|| line.slice_ref(body));
                return Ok(Some(Line { number: self.number, body }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(u64, Option<Bytes>)> {
        let mut lines = Lines::new(text.as_bytes(), 4);
        std::iter::from_fn(|| lines.read().unwrap()).map(|line| (line.number, line.body)).collect()
    }

    #[test]
    fn line_ends_and_a_byte_order_mark_do_not_change_the_messages() {
        let expected = [(1, Some("1234".into())), (3, Some(" b ".into()))];
        for text in ["1234\n\n b \n", "1234\n\n b ", "\u{feff}1234\r\n\r\n b \r\n\r\n"] {
            assert_eq!(read(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_line_over_the_limit_is_reported_once_and_the_next_is_whole() {
        for length in 5..20 {
            assert_eq!(read(&format!("{}\nb", "a".repeat(length))), [(1, None), (2, Some("b".into()))]);
        }
    }

    #[test]
    fn utf_16_is_refused_instead_of_cut_up() {
        assert!(Lines::new(&b"\xFF\xFEa\0\n\0"[..], 4).read().unwrap_err().to_string().contains("UTF-16"));
    }
}
