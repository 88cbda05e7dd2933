//! The pieces of JSON text that the header codec and the fastjson adapter work with.

use bytes::BytesMut;
use nom::bytes::complete::{tag, take};
use nom::combinator::verify;
use nom::sequence::preceded;
use nom::{IResult, Parser};

pub(in crate::wire) type Parsed<'a, T> = IResult<&'a [u8], T, ()>;

pub(in crate::wire) const MALFORMED: nom::Err<()> = nom::Err::Error(());
pub(in crate::wire) const WORD_BYTES: usize = 8;

#[inline]
pub(in crate::wire) fn skip_space(input: &[u8]) -> &[u8] {
    input.trim_ascii_start()
}

/// Takes `symbol`, and any space before it.
#[inline(always)]
pub(in crate::wire) fn symbol(symbol: u8, input: &[u8]) -> Parsed<'_, ()> {
    // No program that we know of writes a space in a header, so it is looked for second.
    let rest = input.strip_prefix(&[symbol]).or_else(|| skip_space(input).strip_prefix(&[symbol]));
    rest.map(|rest| (rest, ())).ok_or(MALFORMED)
}

/// What stands between a string's quotes, still escaped.
#[inline]
pub(in crate::wire) fn raw_string(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (text, ()) = symbol(b'"', input)?;
    let mut end = 0;
    loop {
        end += plain_length(text.get(end..).ok_or(MALFORMED)?);
        match text.get(end).ok_or(MALFORMED)? {
            b'"' => return Ok((&text[end + 1..], &text[..end])),
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
}

/// Writes a string's text to the start of `out`, unescaped, and gives its length. `input` starts after the opening
/// quote. `out` must be a word longer than the text.
#[inline(always)]
pub(in crate::wire) fn unescape<'a>(input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    let length = copy_plain(input, out);
    match &input[length..] {
        [b'"', rest @ ..] => Ok((rest, length)),
        special => unescape_from(special, out, length),
    }
}

/// Appends `text` to `out` as the inside of a string.
#[inline]
pub(in crate::wire) fn escape(mut text: &[u8], out: &mut BytesMut) {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    loop {
        let (plain, rest) = text.split_at(plain_length(text));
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

/// Copies the plain bytes at the start of `text` to `out`, and counts them.
///
/// A header's strings are so short that a call to `memcpy` for each would cost more than parsing them. So whole words
/// are copied, and the next string overwrites the surplus.
#[inline(always)]
fn copy_plain(text: &[u8], out: &mut [u8]) -> usize {
    let mut length = 0;
    for (word, place) in text.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        *place = *word;
        match plain_length_of_word(*word) {
            WORD_BYTES => length += WORD_BYTES,
            plain => return length + plain,
        }
    }
    let rest = &text[length..][..plain_length(&text[length..])];
    out[length..][..rest.len()].copy_from_slice(rest);
    length + rest.len()
}

/// How many bytes at the start of `text` are plain.
#[inline]
fn plain_length(text: &[u8]) -> usize {
    let (words, tail) = text.as_chunks();
    let mut length = 0;
    for plain in words.iter().copied().map(plain_length_of_word) {
        length += plain;
        if plain < WORD_BYTES {
            return length;
        }
    }
    length + tail.iter().take_while(|&&byte| is_plain(byte)).count()
}

/// Whether a byte stands for itself in a string.
#[inline]
fn is_plain(byte: u8) -> bool {
    !matches!(byte, ..0x20 | b'"' | b'\\')
}

/// Applies [`is_plain`] to eight bytes at once, and counts up to the first that is not.
#[inline]
fn plain_length_of_word(word: [u8; WORD_BYTES]) -> usize {
    let each = |byte| u64::from_le_bytes([byte; WORD_BYTES]);
    // Sets the top bit of the first byte below `limit`. A borrow may set those of later bytes, but of no earlier one.
    let below = |word: u64, limit| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let word = u64::from_le_bytes(word);
    let special = below(word, 0x20) | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1);
    special.trailing_zeros() as usize / 8
}

/// Goes on with a string from a byte that is not plain.
fn unescape_from<'a>(mut input: &'a [u8], out: &mut [u8], mut length: usize) -> Parsed<'a, usize> {
    loop {
        let (rest, character) = match *input {
            [b'"', ref rest @ ..] => return Ok((rest, length)),
            // The separators of properties.
            [b'\\', b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ref rest @ ..] => (rest, char::from(digit - b'0')),
            [b'\\', ..] => escape_sequence(input)?,
            // Not JSON, but fastjson takes it.
            [control, ref rest @ ..] => (rest, char::from(control)),
            [] => return Err(MALFORMED),
        };
        length += character.encode_utf8(&mut out[length..]).len();
        let plain = copy_plain(rest, &mut out[length..]);
        input = &rest[plain..];
        length += plain;
    }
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

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_word_is_cut_at_its_first_special_byte() {
        for (position, byte, filler) in (0..WORD_BYTES).flat_map(|position| {
            (0..=u8::MAX).flat_map(move |byte| [b' ', b'#', b']', 0x80, 0xFF].map(|filler| (position, byte, filler)))
        }) {
            let mut word = [filler; WORD_BYTES];
            word[position] = byte;
            assert_eq!(plain_length_of_word(word), if is_plain(byte) { WORD_BYTES } else { position }, "{word:?}");
        }
    }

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
