//! The text that names a timer message, so that it can be recalled.

use alloc::format;
use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::name;

/// Java writes the padding, and reads text with or without it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// As text, it is the URL-safe Base64 of `v1 <topic> <broker> <due_ms + 1> <unique key>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecallHandle {
    /// With its namespace.
    pub(crate) topic: String,
    pub(crate) broker: String,
    pub(crate) due_ms: i64,
    pub(crate) unique_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the text is not a recall handle; use the one from the timer message's send, unchanged")]
pub(crate) struct InvalidRecallHandle;

impl fmt::Display for RecallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, broker, due_ms, unique_key } = self;
        f.write_str(&BASE64.encode(format!("v1 {topic} {broker} {} {unique_key}", due_ms.saturating_add(1))))
    }
}

impl FromStr for RecallHandle {
    type Err = InvalidRecallHandle;

    fn from_str(text: &str) -> Result<Self, InvalidRecallHandle> {
        let parse = || {
            let decoded = String::from_utf8(BASE64.decode(text.trim()).ok()?).ok()?;
            let mut fields = decoded.strip_prefix("v1 ")?.splitn(4, ' ');
            Some(Self {
                topic: fields.next().filter(|topic| name::check_topic(topic).is_ok())?.into(),
                broker: fields.next()?.into(),
                due_ms: fields.next()?.parse::<i64>().ok()?.checked_sub(1)?,
                unique_key: fields.next().filter(|key| !key.is_empty())?.into(),
            })
        };
        parse().ok_or(InvalidRecallHandle)
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn it_is_read_as_it_is_written_and_also_without_padding_or_with_a_line_end() {
        let handle = RecallHandle { topic: "T".into(), broker: "b".into(), due_ms: 1000, unique_key: "K".into() };
        assert_eq!(handle.to_string(), "djEgVCBiIDEwMDEgSw==");
        for text in ["djEgVCBiIDEwMDEgSw==", "djEgVCBiIDEwMDEgSw", "djEgVCBiIDEwMDEgSw==\r\n"] {
            assert_eq!(text.parse().as_ref(), Ok(&handle));
        }
    }

    #[test]
    fn other_text_is_refused() {
        let encoded =
            ["", "v2 T b 1 K", "v1 T b 1", "v1 T b 1 ", "v1 T b soon K", "v1 T/ b 1 K"].map(|it| BASE64.encode(it));
        for text in encoded.iter().map(String::as_str).chain(["v1 T b 1 K"]) {
            assert_eq!(text.parse::<RecallHandle>(), Err(InvalidRecallHandle), "{text}");
        }
    }
}
