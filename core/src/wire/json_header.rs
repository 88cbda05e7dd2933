//! The JSON header. It is on every frame's path, so it is parsed in one pass and without serde, which would build a
//! string for each field that has an escape. Every send has one: properties are joined by control characters.

use core::str;

use bytes::{Bytes, BytesMut};
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_while1};
use nom::combinator::value;

use super::json::token::{MALFORMED, Parsed, escape, raw_string, skip_space, skip_value, symbol, unescape};
use super::search::BLOCK_BYTES;
use super::value::{FieldValue, leading_integer};
use super::{EncodeError, Encoding, FieldWriter, Fields, Frame, Head, Language, WriteFields};

/// The arena is the buffer that unescaped fields are written to. It grows by at least this much, so that small headers
/// share an allocation.
const ARENA_BYTES: usize = 4096;

/// Reads a header into a frame that has no body yet. Absent numbers are 0, as in Java.
pub(super) fn read(header: &[u8], arena: &mut BytesMut) -> Option<Frame> {
    // The member that grows most is `"":0,`, from five bytes to seven.
    let room = header.len() + header.len() / 2 + BLOCK_BYTES;
    if arena.len() < room {
        arena.clear();
        arena.resize(room.max(ARENA_BYTES), 0);
    }
    let frame = read_usual(header, arena).or_else(|| read_any(header, arena));
    // Otherwise a connection would keep the room for its largest header for as long as it is open.
    if room > ARENA_BYTES {
        *arena = BytesMut::new();
    }
    frame
}

/// Reads the layout that Java's programs and ours write, without a remark. Knowing what comes next saves a third of
/// the work.
fn read_usual(header: &[u8], arena: &mut BytesMut) -> Option<Frame> {
    let (rest, code) = usual_integer(header.strip_prefix(br#"{"code":"#)?)?;
    let (rest, fields_length) = entries(rest.strip_prefix(br#","extFields":"#)?, arena).ok()?;
    let (rest, flag) = usual_integer(rest.strip_prefix(br#","flag":"#)?)?;
    let (language, rest) = match rest.strip_prefix(br#","language":""#)?.split_first_chunk()? {
        (b"JAVA", rest) => (Language::JAVA, rest),
        (b"RUST", rest) => (Language::RUST, rest),
        _ => return None,
    };
    let (rest, opaque) = usual_integer(rest.strip_prefix(br#"","opaque":"#)?)?;
    let rest = rest.strip_prefix(br#","serializeTypeCurrentRPC":"JSON""#).unwrap_or(rest);
    let (b"}", version) = usual_integer(rest.strip_prefix(br#","version":"#)?)? else { return None };
    let head = Head { encoding: Encoding::Json, code, language, version, opaque, flag };
    Some(Frame { head, remark: Bytes::new(), fields: Fields(take(arena, fields_length)), body: Bytes::new() })
}

#[inline(always)]
fn usual_integer(input: &[u8]) -> Option<(&[u8], i32)> {
    let (number, rest) = leading_integer(input)?;
    Some((rest, number.try_into().ok()?))
}

/// Reads a header whose members come in any order and any form.
fn read_any(header: &[u8], arena: &mut BytesMut) -> Option<Frame> {
    let mut head = Head { encoding: Encoding::Json, code: 0, language: Language::JAVA, version: 0, opaque: 0, flag: 0 };
    let mut remark = Bytes::new();
    let mut fields = Bytes::new();
    let (rest, ()) = object(header, |member| {
        let (rest, key) = raw_string(member)?;
        let mut rest = skip_space(symbol(b':', rest)?.0);
        let keep = |(rest, length), arena: &mut BytesMut| (rest, take(arena, length));
        match key {
            b"code" => (rest, head.code) = integer(rest)?,
            b"version" => (rest, head.version) = integer(rest)?,
            b"opaque" => (rest, head.opaque) = integer(rest)?,
            b"flag" => (rest, head.flag) = integer(rest)?,
            b"language" => (rest, head.language) = scalar.map(language).parse_complete(rest)?,
            b"remark" => (rest, remark) = keep(text(rest, arena)?, arena),
            b"extFields" => (rest, fields) = keep(entries(rest, arena)?, arena),
            _ => (rest, ()) = skip_value(rest)?,
        }
        Ok((rest, ()))
    })
    .ok()?;
    skip_space(rest).is_empty().then(|| Frame { head, remark, fields: Fields(fields), body: Bytes::new() })
}

/// Takes what a parser has written to the start of the arena.
fn take(arena: &mut BytesMut, length: usize) -> Bytes {
    if length == 0 { Bytes::new() } else { arena.split_to(length).freeze() }
}

/// Reads an object. `member` is called for each member, and reads from its key to the end of its value.
fn object<'a>(input: &'a [u8], mut member: impl FnMut(&'a [u8]) -> Parsed<'a, ()>) -> Parsed<'a, ()> {
    let (mut input, ()) = symbol(b'{', input)?;
    if let Ok(end) = symbol(b'}', input) {
        return Ok(end);
    }
    loop {
        let (rest, ()) = member(input)?;
        match symbol(b',', rest) {
            Ok((rest, ())) => input = rest,
            Err(_) => return symbol(b'}', rest),
        }
    }
}

/// Writes `extFields` to the start of `out` as the entries of a binary header, and gives their length.
fn entries<'a>(input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    if let Some(rest) = input.strip_prefix(b"null") {
        return Ok((rest, 0));
    }
    let (mut input, ()) = symbol(b'{', input)?;
    let mut end = 0;
    if let Some(rest) = skip_space(input).strip_prefix(b"}") {
        return Ok((rest, end));
    }
    // With `object` and a closure, each member would cost a call.
    loop {
        let (prefix, entry) = out[end..].split_first_chunk_mut().ok_or(MALFORMED)?;
        let (rest, key_length) = unescape(symbol(b'"', input)?.0, entry)?;
        *prefix = i16::try_from(key_length).map_err(|_| MALFORMED)?.to_be_bytes();

        let (prefix, value) = entry[key_length..].split_first_chunk_mut().ok_or(MALFORMED)?;
        let (rest, value_length) = text(symbol(b':', rest)?.0, value)?;
        *prefix = (value_length as u32).to_be_bytes();
        end += 2 + key_length + 4 + value_length;
        match symbol(b',', rest) {
            Ok((rest, ())) => input = rest,
            Err(_) => return Ok((symbol(b'}', rest)?.0, end)),
        }
    }
}

/// Writes a scalar to the start of `out`, and gives its length.
#[inline(always)]
fn text<'a>(input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    if let Ok((inside, ())) = symbol(b'"', input) {
        return unescape(inside, out);
    }
    bare_text(input, out)
}

fn bare_text<'a>(input: &'a [u8], out: &mut [u8]) -> Parsed<'a, usize> {
    let (rest, bare) = scalar(skip_space(input))?;
    out[..bare.len()].copy_from_slice(bare);
    Ok((rest, bare.len()))
}

/// A string, or a bare value as the C++ client writes its numbers. `null` is empty.
fn scalar(input: &[u8]) -> Parsed<'_, &[u8]> {
    let bare = take_while1(|byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    alt((raw_string, value(&[][..], tag("null")), bare)).parse_complete(input)
}

fn integer(input: &[u8]) -> Parsed<'_, i32> {
    scalar.map_opt(i32::parse).parse_complete(input)
}

/// Java sends a language's name, and other clients its number.
fn language(name: &[u8]) -> Language {
    let by_number = || u8::try_from(i32::parse(name)?).ok().map(Language);
    str::from_utf8(name).ok().and_then(Language::from_name).or_else(by_number).unwrap_or(Language::OTHER)
}

/// Writes the members in alphabetical order, as Java does.
pub(super) fn write(head: Head, remark: &str, fields: &dyn WriteFields, out: &mut BytesMut) -> Result<(), EncodeError> {
    write_number("{\"code\":", head.code, out);
    out.extend_from_slice(b",\"extFields\":{");
    FieldWriter::write_all(Encoding::Json, fields, out)?;
    if out.ends_with(b",") {
        out.truncate(out.len() - 1);
    }
    write_number("},\"flag\":", head.flag, out);
    out.extend_from_slice(b",\"language\":\"");
    out.extend_from_slice(head.language.name().unwrap_or("OTHER").as_bytes());
    write_number("\",\"opaque\":", head.opaque, out);
    if !remark.is_empty() {
        out.extend_from_slice(b",\"remark\":\"");
        escape(remark.as_bytes(), out);
        out.extend_from_slice(b"\"");
    }
    write_number(",\"version\":", head.version, out);
    out.extend_from_slice(b"}");
    Ok(())
}

#[inline(always)]
fn write_number(prefix: &str, number: i32, out: &mut BytesMut) {
    out.extend_from_slice(prefix.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_arena_has_room_for_the_members_that_grow_most() {
        for member in [r#""":0"#, r#""":"""#, r#""k":"\u0001""#] {
            let header = format!(r#"{{"extFields":{{{}}}}}"#, [member; 3_000].join(","));
            assert_eq!(read(header.as_bytes(), &mut BytesMut::new()).unwrap().fields.entries().count(), 3_000);
        }
    }

    proptest! {
        #[test]
        fn the_usual_layout_reads_the_same_both_ways(
            [code, flag, opaque, version]: [i32; 4],
            language in "JAVA|RUST",
            encoding in r#"(,"serializeTypeCurrentRPC":"JSON")?"#,
            damage in prop::option::of((any::<prop::sample::Index>(), prop::sample::select(&b" \",:{}+-.0e\\"[..]))),
        ) {
            let mut header = format!(
                r#"{{"code":{code},"extFields":{{"a":"b"}},"flag":{flag},"language":"{language}","opaque":{opaque}{encoding},"version":{version}}}"#
            ).into_bytes();
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut header) = *byte);
            let usual = read_usual(&header, &mut BytesMut::zeroed(ARENA_BYTES));
            if damage.is_none() || usual.is_some() {
                prop_assert_eq!(usual, Some(read_any(&header, &mut BytesMut::zeroed(ARENA_BYTES)).unwrap()));
            }
        }
    }
}
