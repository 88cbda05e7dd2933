//! A message's body, as the commands print it.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::output::Text;

/// It is displayed on one line, and serialized as an object with one key.
pub(crate) enum Body<'a> {
    Text(&'a str),
    Binary(String),
    /// It could not be decompressed.
    Compressed(String),
}

impl<'a> Body<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Binary(BASE64_STANDARD.encode(bytes)), Self::Text)
    }

    pub(crate) fn compressed(bytes: &[u8]) -> Self {
        Self::Compressed(BASE64_STANDARD.encode(bytes))
    }

    /// Its key and value in JSON.
    pub(crate) fn entry(&self) -> (&'static str, &str) {
        match self {
            Self::Text(text) => ("body", text),
            Self::Binary(encoded) => ("body_base64", encoded),
            Self::Compressed(encoded) => ("compressed_body_base64", encoded),
        }
    }
}

impl fmt::Display for Body<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => Text(text).fmt(f),
            Self::Binary(encoded) => write!(f, "base64:{encoded}"),
            Self::Compressed(encoded) => write!(f, "compressed_base64:{encoded}"),
        }
    }
}

impl Serialize for Body<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (key, value) = self.entry();
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry(key, value)?;
        object.end()
    }
}
