//! Apache's `broker.conf`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use java_properties::PropertiesIter;
use ogive_tokio::server::BrokerConfig;

/// Reads the settings, and warns about each key that has no effect.
pub(crate) fn read(path: &Path) -> Result<BrokerConfig> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (config, ignored) = parse(&bytes).with_context(|| path.display().to_string())?;
    for key in ignored {
        tracing::warn!(?key, "ignoring a setting in {}", path.display());
    }
    Ok(config)
}

/// The decoder honours a byte order mark, so UTF-16 from Notepad reads as well.
fn parse(bytes: &[u8]) -> Result<(BrokerConfig, Vec<String>)> {
    let mut pairs = Vec::new();
    PropertiesIter::new_with_encoding(bytes, encoding_rs::UTF_8).read_into(|key, value| pairs.push((key, value)))?;
    Ok(BrokerConfig::from_pairs(pairs)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "# 配置\nbrokerName=broker-b\nstorePathRootDir=/数据/store\nflushDiskType=SYNC_FLUSH\nnoSuchKey=1";
        let expected = parse(clean.as_bytes()).unwrap();
        assert_eq!((expected.0.name(), expected.0.store().root_dir.as_deref()), ("broker-b", Some("/数据/store")));
        assert_eq!(expected.1, ["noSuchKey"]);

        let marked = format!("\u{feff}{clean}");
        let variants = [
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('=', " = ").replace('\n', " \t\n\n  ").into_bytes(),
            clean.replace("SYNC_FLUSH", "sync_flush").replace('=', ": ").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.into_bytes(),
            // The comment, in GBK.
            [b"# \xC5\xE4\xD6\xC3\n", clean.split_once('\n').unwrap().1.as_bytes()].concat(),
        ];
        for variant in variants {
            assert_eq!(parse(&variant).unwrap(), expected, "{}", String::from_utf8_lossy(&variant));
        }
    }
}
