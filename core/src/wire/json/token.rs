//! The pieces of JSON text that both the header parser and the fastjson adapter must find.

use bytes::BytesMut;
use nom::bytes::complete::{tag, take};
use nom::combinator::verify;
use nom::sequence::preceded;
use nom::{IResult, Parser};

pub(super) type Parsed<'a, T> = IResult<&'a [u8], T, ()>;

const MALFORMED: nom::Err<()> = nom::Err::Error(());

#[inline]
pub(super) fn skip_space(input: &[u8]) -> &[u8] {
    input.trim_ascii_start()
}

#[inline]
pub(super) fn symbol(symbol: u8, input: &[u8]) -> Parsed<'_, ()> {
    skip_space(input).strip_prefix(&[symbol]).map(|rest| (rest, ())).ok_or(MALFORMED)
}

/// What stands between a string's quotes, still escaped.
#[inline]
pub(super) fn raw_string(input: &[u8]) -> Parsed<'_, &[u8]> {
    let text = input.strip_prefix(b"\"").ok_or(MALFORMED)?;
    let mut end = 0;
    loop {
        match text.get(end).ok_or(MALFORMED)? {
            b'"' => return Ok((&text[end + 1..], &text[..end])),
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
}

/// Passes over one value without checking it. Nesting is counted, not recursed into, so it costs no stack.
pub(super) fn skip_value(mut input: &[u8]) -> Parsed<'_, ()> {
    let mut depth = 0_usize;
    loop {
        match input.first().ok_or(MALFORMED)? {
            b'"' => {
                input = raw_string(input)?.0;
                continue;
            }
            b',' | b':' | b'}' | b']' if depth == 0 => return Ok((input, ())),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        input = &input[1..];
    }
}

#[inline]
pub(super) fn unescape(mut raw: &[u8], out: &mut BytesMut) -> Result<(), nom::Err<()>> {
    while let Some(index) = raw.iter().position(|&byte| byte == b'\\') {
        out.extend_from_slice(&raw[..index]);
        let character;
        (raw, character) = escape_sequence(&raw[index..])?;
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(raw);
    Ok(())
}

fn escape_sequence(input: &[u8]) -> Parsed<'_, char> {
    let character = match input.get(1).ok_or(MALFORMED)? {
        b'u' => return utf16_character(input),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        &quoted @ (b'"' | b'\\' | b'/') => quoted.into(),
        _ => return Err(MALFORMED),
    };
    Ok((&input[2..], character))
}

/// A Java string may hold half of a surrogate pair, which UTF-8 cannot.
fn utf16_character(input: &[u8]) -> Parsed<'_, char> {
    let (rest, first) = utf16_unit(input)?;
    if let Some(character) = char::from_u32(first) {
        return Ok((rest, character));
    }
    let second = verify(utf16_unit, |unit| first < 0xDC00 && (0xDC00..0xE000).contains(unit));
    let pair =
        second.map_opt(|second| char::from_u32(0x10000 + ((first & 0x3FF) << 10) + (second & 0x3FF))).parse(rest);
    pair.or(Ok((rest, char::REPLACEMENT_CHARACTER)))
}

fn utf16_unit(input: &[u8]) -> Parsed<'_, u32> {
    let hex =
        |digits: &[u8]| digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?));
    preceded(tag("\\u"), take(4_usize)).map_opt(hex).parse_complete(input)
}
