//! The pieces of JSON text that the header codec and the fastjson adapter work with.

use bytes::BytesMut;
use nom::bytes::complete::{tag, take};
use nom::combinator::verify;
use nom::sequence::preceded;
use nom::{IResult, Parser};

use crate::wire::search::{BLOCK_BYTES, length_in_block, length_while};

pub(in crate::wire) type Parsed<'a, T> = IResult<&'a [u8], T, ()>;

pub(in crate::wire) const MALFORMED: nom::Err<()> = nom::Err::Error(());

#[inline]
pub(in crate::wire) fn skip_space(input: &[u8]) -> &[u8] {
    input.trim_ascii_start()
}

/// Takes `symbol`, and any space before it.
#[inline(always)]
pub(in crate::wire) fn symbol(symbol: u8, input: &[u8]) -> Parsed<'_, ()> {
    // No program that we know of writes a space in a header, so it is looked for second.
    match input {
        [first, rest @ ..] if *first == symbol => Ok((rest, ())),
        _ => symbol_after_space(symbol, input).map(|rest| (rest, ())).ok_or(MALFORMED),
    }
}

#[cold]
fn symbol_after_space(symbol: u8, input: &[u8]) -> Option<&[u8]> {
    skip_space(input).strip_prefix(&[symbol])
}

/// What stands between a string's quotes, still escaped.
#[inline]
pub(in crate::wire) fn raw_string(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (text, ()) = symbol(b'"', input)?;
    let mut end = 0;
    loop {
        end += length_while(text.get(end..).ok_or(MALFORMED)?, is_plain);
        match text.get(end).ok_or(MALFORMED)? {
            b'"' => return Ok((&text[end + 1..], &text[..end])),
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
}

/// Writes a string's text to the start of `out`, unescaped, and gives its length. `input` starts after the opening
/// quote. `out` must be a block longer than the text.
#[inline(always)]
pub(in crate::wire) fn unescape<'a>(input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    // In a send, all keys and most numbers are one character.
    if let [only, b'"', ref rest @ ..] = *input
        && is_plain(only)
    {
        out[0] = only;
        return Ok((rest, 1));
    }
    if let Some((block, place)) = input.first_chunk().zip(out.first_chunk_mut())
        && let length = copy_block(block, place)
        && block.get(length) == Some(&b'"')
    {
        return Ok((&input[length + 1..], length));
    }
    unescape_long(input, out)
}

/// Copies a block, and counts the plain bytes that it starts with.
///
/// A header's strings are so short that a call to `memcpy` for each would cost more than parsing them. So whole blocks
/// are copied, and what comes next overwrites the surplus.
#[inline(always)]
fn copy_block(block: &[u8; BLOCK_BYTES], place: &mut [u8; BLOCK_BYTES]) -> usize {
    *place = *block;
    length_in_block(block, is_plain)
}

/// Appends `text` to `out` as the inside of a string.
pub(in crate::wire) fn escape(mut text: &[u8], out: &mut BytesMut) {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    loop {
        let (plain, rest) = text.split_at(length_while(text, is_plain));
        out.extend_from_slice(plain);
        let &[special, ref rest @ ..] = rest else { return };
        match special {
            ..0x20 => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(special >> 4), digit(special & 15)]),
            _ => out.extend_from_slice(&[b'\\', special]),
        }
        text = rest;
    }
}

/// Passes over one value without checking it. Nesting is counted, not recursed into, so it costs no stack.
pub(in crate::wire) fn skip_value(mut input: &[u8]) -> Parsed<'_, ()> {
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

/// Whether a byte stands for itself in a string.
#[inline(always)]
fn is_plain(byte: u8) -> bool {
    (byte >= 0x20) & (byte != b'"') & (byte != b'\\')
}

/// [`unescape`] for a string that has escapes or fills a block.
fn unescape_long<'a>(mut input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    let mut length = 0;
    loop {
        if let Some((block, place)) = input.first_chunk().zip(out[length..].first_chunk_mut()) {
            let plain = copy_block(block, place);
            (input, length) = (&input[plain..], length + plain);
            if plain == BLOCK_BYTES {
                continue;
            }
        }
        let byte;
        (byte, input) = match *input {
            [b'"', ref rest @ ..] => return Ok((rest, length)),
            // The separators of properties.
            [b'\\', b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ref rest @ ..] => (digit - b'0', rest),
            [b'\\', ..] => {
                let (rest, character) = escape_sequence(input)?;
                (input, length) = (rest, length + character.encode_utf8(&mut out[length..]).len());
                continue;
            }
            // One of the last bytes, which fill no block, or a control character. That is not JSON, but fastjson takes it.
            [byte, ref rest @ ..] => (byte, rest),
            [] => return Err(MALFORMED),
        };
        out[length] = byte;
        length += 1;
    }
}

#[cold]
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

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn strings_agree_with_serde(text in "[\0-#\\\\a-c城😀]{0,40}", after in "[\",a]{0,9}") {
            let mut escaped = BytesMut::from("\"");
            escape(text.as_bytes(), &mut escaped);
            escaped.extend_from_slice(b"\"");
            prop_assert_eq!(&serde_json::from_slice::<String>(&escaped).unwrap(), &text);

            let json = serde_json::to_string(&text).unwrap() + &after;
            let mut read = [0; 256];
            prop_assert_eq!(unescape(&json.as_bytes()[1..], &mut read), Ok((after.as_bytes(), text.len())));
            prop_assert_eq!(&read[..text.len()], text.as_bytes());
            prop_assert_eq!(raw_string(json.as_bytes()).unwrap().0, after.as_bytes());
        }
    }
}
