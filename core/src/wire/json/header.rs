//! The JSON header. It is on every frame's path, so it is parsed in one pass and without serde, which would build a
//! string for each field that has an escape. Every send has one: properties are joined by control characters.

use core::str;

use bytes::{BufMut, Bytes, BytesMut};
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_while1};
use nom::combinator::value;

use super::token::{Parsed, raw_string, skip_space, skip_value, symbol, unescape};
use crate::wire::{Encoding, FieldValue, FieldWriter, Fields, Frame, Head, Language, WriteFields};

/// The least that the arena grows by, so that small headers share an allocation.
const ARENA_BYTES: usize = 4096;

/// Reads a header into a frame that has no body yet. Absent numbers are 0, as in Java.
pub(in crate::wire) fn read(header: &[u8], arena: &mut BytesMut) -> Option<Frame> {
    arena.clear();
    if arena.capacity() < header.len() {
        arena.reserve(header.len().max(ARENA_BYTES));
    }
    let mut head = Head { encoding: Encoding::Json, code: 0, language: Language::JAVA, version: 0, opaque: 0, flag: 0 };
    let (mut remark, mut fields) = (Bytes::new(), Bytes::new());
    let (rest, ()) = object(header, |key, input| {
        let mut rest = input;
        match key {
            b"code" => (rest, head.code) = integer(rest)?,
            b"version" => (rest, head.version) = integer(rest)?,
            b"opaque" => (rest, head.opaque) = integer(rest)?,
            b"flag" => (rest, head.flag) = integer(rest)?,
            b"language" => (rest, head.language) = scalar.map(language).parse_complete(rest)?,
            b"remark" => (rest, remark) = (text(rest, arena)?.0, take(arena)),
            b"extFields" => (rest, fields) = (entries(rest, arena)?.0, take(arena)),
            _ => (rest, ()) = skip_value(rest)?,
        }
        Ok((rest, ()))
    })
    .ok()?;
    skip_space(rest).is_empty().then(|| Frame { head, remark, fields: Fields(fields), body: Bytes::new() })
}

fn take(arena: &mut BytesMut) -> Bytes {
    if arena.is_empty() { Bytes::new() } else { arena.split().freeze() }
}

/// Hands each member's key, and the input from its value on, to `member`.
fn object<'a>(input: &'a [u8], mut member: impl FnMut(&'a [u8], &'a [u8]) -> Parsed<'a, ()>) -> Parsed<'a, ()> {
    let (mut input, ()) = symbol(b'{', input)?;
    if let Ok(end) = symbol(b'}', input) {
        return Ok(end);
    }
    loop {
        let (rest, key) = raw_string(skip_space(input))?;
        let (rest, ()) = symbol(b':', rest)?;
        let (rest, ()) = member(key, skip_space(rest))?;
        match symbol(b',', rest) {
            Ok((rest, ())) => input = rest,
            Err(_) => return symbol(b'}', rest),
        }
    }
}

/// Rewrites `extFields` as the entries of a binary header.
fn entries<'a>(input: &'a [u8], out: &mut BytesMut) -> Parsed<'a, ()> {
    if let Some(rest) = input.strip_prefix(b"null") {
        return Ok((rest, ()));
    }
    object(input, |key, input| {
        let start = out.len();
        out.put_u16(0);
        unescape(key, out)?;
        let length = u16::try_from(out.len() - start - 2).map_err(|_| nom::Err::Error(()))?;
        (&mut out[start..]).put_u16(length);

        let start = out.len();
        out.put_u32(0);
        let parsed = text(input, out)?;
        let length = out.len() - start - 4;
        (&mut out[start..]).put_u32(length as u32);
        Ok(parsed)
    })
}

fn text<'a>(input: &'a [u8], out: &mut BytesMut) -> Parsed<'a, ()> {
    let (rest, raw) = scalar(input)?;
    unescape(raw, out)?;
    Ok((rest, ()))
}

/// A string, or a bare value as the C++ client writes its numbers. `null` is empty.
#[inline]
fn scalar(input: &[u8]) -> Parsed<'_, &[u8]> {
    let bare = take_while1(|byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    alt((raw_string, value(&[][..], tag("null")), bare)).parse_complete(input)
}

fn integer(input: &[u8]) -> Parsed<'_, i32> {
    scalar.map_opt(i32::parse).parse_complete(input)
}

fn language(name: &[u8]) -> Language {
    let by_number = || u8::try_from(i32::parse(name)?).ok().map(Language);
    str::from_utf8(name).ok().and_then(Language::from_name).or_else(by_number).unwrap_or(Language::OTHER)
}

pub(in crate::wire) fn write(head: Head, remark: &str, fields: &dyn WriteFields, out: &mut BytesMut) {
    let mut digits = itoa::Buffer::new();
    let numbers = [("{\"code\":", head.code), (",\"flag\":", head.flag), (",\"opaque\":", head.opaque)];
    for (key, number) in numbers.into_iter().chain([(",\"version\":", head.version)]) {
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(digits.format(number).as_bytes());
    }
    out.extend_from_slice(b",\"language\":\"");
    out.extend_from_slice(head.language.name().unwrap_or("OTHER").as_bytes());
    if !remark.is_empty() {
        out.extend_from_slice(b"\",\"remark\":\"");
        escape(remark.as_bytes(), out);
    }
    out.extend_from_slice(b"\",\"extFields\":{");
    fields.write_fields(&mut FieldWriter::new(Encoding::Json, out));
    if out.ends_with(b",") {
        out.truncate(out.len() - 1);
    }
    out.extend_from_slice(b"}}");
}

/// Writes one member of `extFields`, with a comma after it.
pub(in crate::wire) fn write_field(key: &[u8], value: &[u8], out: &mut BytesMut) {
    out.extend_from_slice(b"\"");
    escape(key, out);
    out.extend_from_slice(b"\":\"");
    escape(value, out);
    out.extend_from_slice(b"\",");
}

#[inline]
fn escape(mut text: &[u8], out: &mut BytesMut) {
    while let Some(index) = text.iter().position(|&byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.extend_from_slice(&text[..index]);
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        match text[index] {
            control @ ..0x20 => {
                out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(control >> 4), digit(control & 15)]);
            }
            quoted => out.extend_from_slice(&[b'\\', quoted]),
        }
        text = &text[index + 1..];
    }
    out.extend_from_slice(text);
}
