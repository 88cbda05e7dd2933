//! The files in which the tables are saved.

use alloc::collections::BTreeMap;
use alloc::string::String;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::broker::common::StartError;
use crate::wire::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Document {
    Topics,
    Groups,
    Offsets,
    LevelOffsets,
    RequestModes,
}

impl Document {
    pub(crate) const ALL: [Self; 5] =
        [Self::Topics, Self::Groups, Self::Offsets, Self::LevelOffsets, Self::RequestModes];

    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Topics => "topics.json",
            Self::Groups => "subscriptionGroup.json",
            Self::Offsets => "consumerOffset.json",
            Self::LevelOffsets => "delayOffset.json",
            Self::RequestModes => "messageRequestMode.json",
        }
    }
}

/// Reads the file `name`. One that is missing reads as an empty table.
pub(super) fn load<T: DeserializeOwned + Default>(
    name: &'static str,
    files: &BTreeMap<String, Bytes>,
) -> Result<T, StartError> {
    let Some(content) = files.get(name) else { return Ok(T::default()) };
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    json::from_slice(content).map_err(|error| StartError::Document { name, error })
}
