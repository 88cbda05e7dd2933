//! Apache's codec for frames, on its own.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

use super::Java;
use super::message::Body;

/// What Java has read from a frame, and the frame that it writes for that.
#[derive(Debug, Deserialize)]
pub struct Recoded {
    /// The code, the version, the opaque and the flag.
    pub numbers: [i32; 4],
    /// The name of the language.
    pub language: String,
    /// Empty if there is none.
    pub remark: String,
    /// The `extFields`.
    pub fields: BTreeMap<String, String>,
    encoded: Body,
}

impl Recoded {
    /// The frame as Java writes it.
    pub fn encoded(&self) -> Bytes {
        self.encoded.0.clone().into()
    }
}

impl Java {
    /// Has `RemotingCommand` decode each frame and encode it again. It makes no connection.
    pub fn recode(&self, frames: &[Bytes]) -> Vec<Recoded> {
        let frames: Vec<_> = frames.iter().map(|frame| BASE64_STANDARD.encode(frame)).collect();
        self.call(json!({ "tool": "recode", "frames": frames }))
    }
}
