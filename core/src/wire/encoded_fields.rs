//! Fields that many frames repeat.

use alloc::boxed::Box;

use bytes::BytesMut;

use super::{Encoding, FieldWriter, WriteFields};

/// Fields that are encoded once, so that writing them is one copy.
#[derive(Debug)]
pub(crate) struct EncodedFields {
    json: Box<[u8]>,
    binary: Box<[u8]>,
}

impl EncodedFields {
    /// `header` is a typed one, so none of its keys is too long.
    pub(crate) fn new(header: &dyn WriteFields) -> Self {
        let encode = |encoding| {
            let mut out = BytesMut::new();
            header.write_fields(&mut FieldWriter::new(encoding, &mut out));
            out[..].into()
        };
        Self { json: encode(Encoding::Json), binary: encode(Encoding::Binary) }
    }
}

impl WriteFields for EncodedFields {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        writer.copy_encoded(|encoding| match encoding {
            Encoding::Json => &self.json,
            Encoding::Binary => &self.binary,
        });
    }
}
