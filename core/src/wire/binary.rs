//! The binary header, which Apache calls `ROCKETMQ`.

use alloc::string::String;

use bytes::{BufMut, Bytes, BytesMut};
use nom::combinator::{all_consuming, verify};
use nom::multi::{length_data, many0_count};
use nom::number::complete::{be_i16, be_i32, be_u8, be_u32};
use nom::{IResult, Parser};

use super::{Encoding, FieldWriter, Fields, Frame, Head, Language, WriteFields};

/// Reads a header into a frame that has no body yet. Java ignores bytes after the fields, and so do we.
pub(super) fn read(header: &[u8], frame: &Bytes) -> Option<Frame> {
    let entries =
        verify(length_data(be_u32), |entries: &[u8]| all_consuming(many0_count(entry)).parse(entries).is_ok());
    let parsed: IResult<_, _, ()> =
        (be_i16, be_u8, be_i16, be_i32, be_i32, length_data(be_u32), entries).parse_complete(header);
    let (_, (code, language, version, opaque, flag, remark, entries)) = parsed.ok()?;
    let (code, language, version) = (code.into(), Language(language), version.into());
    Some(Frame {
        head: Head { encoding: Encoding::Binary, code, language, version, opaque, flag },
        remark: frame.slice_ref(remark),
        fields: as_text(Fields(frame.slice_ref(entries)))?,
        body: Bytes::new(),
    })
}

/// The fields with U+FFFD for whatever is not UTF-8. `None` if that makes a key too long for its length field.
fn as_text(fields: Fields) -> Option<Fields> {
    let is_text = |bytes: &[u8]| bytes.is_ascii() || str::from_utf8(bytes).is_ok();
    if fields.0.is_ascii() || fields.entries().all(|(key, value)| is_text(key) && is_text(value)) {
        return Some(fields);
    }
    let mut entries = BytesMut::new();
    let mut writer = FieldWriter::new(Encoding::Binary, &mut entries);
    for (key, value) in fields.entries() {
        let (key, value) = (String::from_utf8_lossy(key), String::from_utf8_lossy(value));
        u16::try_from(key.len()).ok()?;
        writer.entry(key.as_bytes(), value.as_bytes());
    }
    Some(Fields(entries.freeze()))
}

/// One key with its value. This runs for every field of every frame, so it does without combinators.
#[inline(always)]
pub(super) fn entry(input: &[u8]) -> IResult<&[u8], (&[u8], &[u8]), ()> {
    let split = || {
        let (length, rest) = input.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let (length, rest) = rest.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some((rest, (key, value)))
    };
    split().ok_or(nom::Err::Error(()))
}

pub(super) fn write(head: Head, remark: &str, fields: &dyn WriteFields, out: &mut BytesMut) {
    out.put_i16(head.code as i16);
    out.put_u8(head.language.0);
    out.put_i16(head.version as i16);
    out.put_i32(head.opaque);
    out.put_i32(head.flag);
    out.put_u32(remark.len() as u32);
    out.extend_from_slice(remark.as_bytes());
    let start = out.len();
    out.put_u32(0);
    fields.write_fields(&mut FieldWriter::new(Encoding::Binary, out));
    let length = out.len() - start - 4;
    (&mut out[start..]).put_u32(length as u32);
}
