//! The binary header, which Apache calls `ROCKETMQ`.

use alloc::string::String;

use bytes::{BufMut, Bytes, BytesMut};
use nom::combinator::{all_consuming, verify};
use nom::multi::{length_data, many0_count};
use nom::number::complete::{be_i16, be_i32, be_u8, be_u32};
use nom::{IResult, Parser};

use super::fields::entry;
use super::{EncodeError, Encoding, FieldWriter, Fields, Frame, Head, Language, MAX_KEY_BYTES, WriteFields};

/// Reads a header into a frame that has no body yet. Java ignores bytes after the fields, and so do we.
pub(super) fn read(header: &[u8], frame: &Bytes) -> Option<Frame> {
    let entries =
        verify(length_data(be_u32), |entries: &[u8]| all_consuming(many0_count(entry)).parse(entries).is_ok());
    let parsed: IResult<_, _, ()> =
        (be_i16, be_u8, be_i16, be_i32, be_i32, length_data(be_u32), entries).parse_complete(header);
    let (_, (code, language, version, opaque, flag, remark, entries)) = parsed.ok()?;
    let fields = Fields(frame.slice_ref(entries));
    if entries.len() > MAX_KEY_BYTES && fields.entries().any(|(key, _)| key.len() > MAX_KEY_BYTES) {
        return None;
    }
    Some(Frame {
        head: Head {
            encoding: Encoding::Binary,
            code: code.into(),
            language: Language(language),
            version: version.into(),
            opaque,
            flag,
        },
        remark: frame.slice_ref(remark),
        fields: as_text(fields)?,
        body: Bytes::new(),
    })
}

/// The fields with U+FFFD for whatever is not UTF-8. `None` if that makes a key too long.
fn as_text(fields: Fields) -> Option<Fields> {
    let is_text = |bytes: &[u8]| bytes.is_ascii() || str::from_utf8(bytes).is_ok();
    if fields.0.is_ascii() || fields.entries().all(|(key, value)| is_text(key) && is_text(value)) {
        return Some(fields);
    }
    let mut entries = BytesMut::new();
    let mut writer = FieldWriter::new(Encoding::Binary, &mut entries);
    for (key, value) in fields.entries() {
        writer.entry(String::from_utf8_lossy(key).as_bytes(), String::from_utf8_lossy(value).as_bytes());
    }
    writer.finish().ok()?;
    Some(Fields(entries.freeze()))
}

pub(super) fn write(head: Head, remark: &str, fields: &dyn WriteFields, out: &mut BytesMut) -> Result<(), EncodeError> {
    out.put_i16(head.code as i16);
    out.put_u8(head.language.0);
    out.put_i16(head.version as i16);
    out.put_i32(head.opaque);
    out.put_i32(head.flag);
    out.put_u32(remark.len() as u32);
    out.extend_from_slice(remark.as_bytes());
    let start = out.len();
    out.put_u32(0);
    FieldWriter::write_all(Encoding::Binary, fields, out)?;
    let length = out.len() - start - 4;
    (&mut out[start..]).put_u32(length as u32);
    Ok(())
}
