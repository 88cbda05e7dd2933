//! Frames and their parts.

use alloc::vec::Vec;

use arbitrary::Unstructured;

use super::value::{Generate, any, implement_both, one_of, up_to};
use crate::wire::{Encoding, Fields, Frame, Head, Language, RequestCode, ResponseCode};

implement_both!(Encoding, Fields, Frame, Head, Language, RequestCode, ResponseCode);

/// Any fields and any body, whatever the code calls for.
impl Generate<'_> for Frame {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let frame = Self::new(any(input), &any::<Fields>(input));
        frame.with_remark(any::<Option<&str>>(input).unwrap_or_default()).with_body(any::<&[u8]>(input).to_vec())
    }
}

impl Generate<'_> for Head {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let encoding = any(input);
        let number = |input: &mut Unstructured<'_>| match encoding {
            Encoding::Json => any::<i32>(input),
            Encoding::Binary => any::<i16>(input).into(),
        };
        let code = if any(input) { number(input) } else { any::<RequestCode>(input).0 };
        Self {
            encoding: if i16::try_from(code).is_ok() { encoding } else { Encoding::Json },
            code,
            language: any(input),
            version: number(input),
            opaque: any(input),
            flag: any(input),
        }
    }
}

impl Generate<'_> for Fields {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self::new(&any::<Vec<(&str, &str)>>(input))
    }
}

impl Generate<'_> for Encoding {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        one_of(&[Self::Json, Self::Binary], input)
    }
}

impl Generate<'_> for Language {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        one_of(Self::NAMED, input)
    }
}

impl Generate<'_> for RequestCode {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        one_of(Self::NAMED, input)
    }
}

/// One in eight is any number that a binary header can carry.
impl Generate<'_> for ResponseCode {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        if up_to(7, input) == 7 { Self(any::<i16>(input).into()) } else { one_of(Self::NAMED, input) }
    }
}
