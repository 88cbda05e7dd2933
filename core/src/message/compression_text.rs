//! The choice of compression in settings, as text such as `none`, `zlib` or `zstd:3`.

use alloc::format;
use alloc::string::String;

use serde::{Deserialize, Deserializer, Serializer, de};

use super::Compression;

const EXPECTED: &str =
    r#""none", "zlib" or "zlib:LEVEL"; with their Cargo features also "lz4", "zstd" or "zstd:LEVEL""#;

pub(crate) fn serialize<S: Serializer>(compression: &Option<Compression>, serializer: S) -> Result<S::Ok, S::Error> {
    match compression {
        None => serializer.serialize_str("none"),
        Some(Compression::Zlib { level }) => serializer.serialize_str(&format!("zlib:{level}")),
        #[cfg(feature = "lz4")]
        Some(Compression::Lz4) => serializer.serialize_str("lz4"),
        #[cfg(feature = "zstd")]
        Some(Compression::Zstd { level }) => serializer.serialize_str(&format!("zstd:{level}")),
    }
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Compression>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let (name, level) = match text.trim().split_once(':') {
        Some((name, level)) => (name, Some(level.trim().parse())),
        None => (text.trim(), None),
    };
    match (name, level) {
        ("none", None) => Ok(None),
        ("zlib", None) => Ok(Some(Compression::default())),
        ("zlib", Some(Ok(level))) => Ok(Some(Compression::Zlib { level })),
        #[cfg(feature = "lz4")]
        ("lz4", None) => Ok(Some(Compression::Lz4)),
        #[cfg(feature = "zstd")]
        ("zstd", None) => Ok(Some(Compression::Zstd { level: zstd::DEFAULT_COMPRESSION_LEVEL as u8 })),
        #[cfg(feature = "zstd")]
        ("zstd", Some(Ok(level))) => Ok(Some(Compression::Zstd { level })),
        _ => Err(de::Error::invalid_value(de::Unexpected::Str(&text), &EXPECTED)),
    }
}
