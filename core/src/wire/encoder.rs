//! Writes frames.

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    EncodeError, Encoding, Frame, Head, MAX_FRAME_BYTES, MAX_HEADER_BYTES, PREFIX_BYTES, WriteFields, binary_header,
    json_header,
};

/// The most that the three bytes of a header's length can say.
const MAX_HEADER_LENGTH: usize = (1 << 24) - 1;
/// Java reads a frame's length as a signed number.
const MAX_FRAME_LENGTH: usize = i32::MAX as usize;

impl Frame {
    /// The frame as it goes on the wire, if a default [`Decoder`](super::Decoder) reads that back as an equal frame.
    ///
    /// ```
    /// use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
    ///
    /// let head = Head::request(Encoding::Binary, RequestCode::HEART_BEAT, 1);
    /// assert!(Frame::new(head, &[("key", "value")]).try_encode().is_ok());
    ///
    /// let long_key = "k".repeat(65_536);
    /// let error = Frame::new(head, &[(&*long_key, "value")]).try_encode().unwrap_err();
    /// assert_eq!(error.to_string(), "a header key is over the limit of 32767 bytes");
    /// ```
    ///
    /// # Errors
    ///
    /// If the frame is outside the [domain](super#what-survives-encoding).
    pub fn try_encode(&self) -> Result<Bytes, EncodeError> {
        self.head.check_encoding()?;
        let remark = str::from_utf8(&self.remark).map_err(|_| EncodeError::value("remark", "it is not UTF-8"))?;
        let mut out = BytesMut::new();
        self.head.write(remark, &self.fields, self.body.len(), MAX_HEADER_BYTES, &mut out)?;
        EncodeError::check_length("the frame", out.len() + self.body.len(), MAX_FRAME_BYTES)?;
        out.extend_from_slice(&self.body);
        Ok(out.freeze())
    }

    /// The frame as it goes on the wire, adapted as [`Head::encode`] says. It may be longer than a receiver accepts.
    ///
    /// # Panics
    ///
    /// Where [`Head::encode`] gives an error, because no bytes could stand for the frame. That is never so for a frame
    /// from a default [`Decoder`](super::Decoder). [`try_encode`](Self::try_encode) does not panic.
    pub fn encode(&self) -> Bytes {
        let mut out = BytesMut::new();
        if let Err(error) = self.head.encode(&self.remark(), &self.fields, self.body.len(), &mut out) {
            panic!("the frame cannot be encoded: {error}");
        }
        out.extend_from_slice(&self.body);
        out.freeze()
    }
}

impl Head {
    /// Appends all of a frame but its body, which the caller may then copy or send by reference.
    ///
    /// A code or version that needs more than 16 bits makes the header JSON. In JSON, a language without a name is
    /// written as `OTHER`.
    ///
    /// # Errors
    ///
    /// If a length does not fit its field: a key has more than [`MAX_KEY_BYTES`](super::MAX_KEY_BYTES), the header
    /// 16 MiB or more, or the frame 2 GiB or more. `out` is then as it was.
    pub fn encode(
        self,
        remark: &str,
        fields: &dyn WriteFields,
        body_length: usize,
        out: &mut BytesMut,
    ) -> Result<(), EncodeError> {
        let start = out.len();
        self.write(remark, fields, body_length, MAX_HEADER_LENGTH, out).inspect_err(|_| out.truncate(start))
    }

    #[inline(always)]
    fn write(
        self,
        remark: &str,
        fields: &dyn WriteFields,
        body_length: usize,
        max_header_bytes: usize,
        out: &mut BytesMut,
    ) -> Result<(), EncodeError> {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        let encoding = if self.too_wide_for_binary().is_some() { Encoding::Json } else { self.encoding };
        match encoding {
            Encoding::Json => json_header::write(self, remark, fields, out)?,
            Encoding::Binary => binary_header::write(self, remark, fields, out)?,
        }
        let header_length = out.len() - start - PREFIX_BYTES;
        let frame_length = (4 + header_length).saturating_add(body_length);
        EncodeError::check_length("the header", header_length, max_header_bytes)?;
        EncodeError::check_length("the frame", frame_length, MAX_FRAME_LENGTH)?;

        let mut prefix = &mut out[start..];
        prefix.put_u32(frame_length as u32);
        prefix.put_u8(encoding as u8);
        prefix.put_uint(header_length as u64, 3);
        Ok(())
    }

    /// Checks that the head's own encoding can carry it unchanged.
    fn check_encoding(self) -> Result<(), EncodeError> {
        match (self.encoding, self.too_wide_for_binary()) {
            (Encoding::Binary, Some(field)) => Err(EncodeError::value(field, "a binary header has 16 bits for it")),
            (Encoding::Json, _) if self.language.name().is_none() => {
                Err(EncodeError::value("language", "a JSON header carries a language's name, and this one has none"))
            }
            _ => Ok(()),
        }
    }

    /// The field that does not fit the 16 bits that a binary header has for it, if any.
    fn too_wide_for_binary(self) -> Option<&'static str> {
        if i16::try_from(self.code).is_err() {
            return Some("code");
        }
        i16::try_from(self.version).is_err().then_some("version")
    }
}
