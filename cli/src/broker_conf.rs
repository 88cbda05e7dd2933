//! Apache's `broker.conf`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use java_properties::{Line, LineContent, PropertiesIter};
use ogive_tokio::server::{BrokerConfig, ConfigWarning};

use crate::sources::{Origin, Setting};

/// The settings in a `broker.conf`.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) broker: BrokerConfig,
    /// The `tls.*` keys, which Apache takes as JVM properties.
    pub(crate) tls: Vec<(String, String)>,
}

/// The data directory that Apache's broker would use with these settings.
pub(crate) fn data_directory(broker: &BrokerConfig) -> Option<PathBuf> {
    broker.store().root_dir.as_ref().map(PathBuf::from).or_else(|| Some(env::home_dir()?.join("store")))
}

/// Fails if one of the keys that `is_checked` picks moves a part of another data directory. A server locks only its own
/// directory, so two servers could otherwise write to one file.
pub(crate) fn check_owns_paths(
    directory: &Path,
    broker: &BrokerConfig,
    is_checked: impl Fn(&str) -> bool,
) -> Result<()> {
    let canonical = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let is_own = data_directory(broker).is_some_and(|own| canonical(&own) == canonical(directory));
    for (key, path) in moved_paths(broker).filter(|(key, _)| is_checked(key)) {
        ensure!(
            is_own
                || Path::new(path).starts_with(directory)
                || canonical(path.as_ref()).starts_with(canonical(directory)),
            "{key} = {path:?} belongs to another data directory than {directory:?}; change or remove the key"
        );
    }
    Ok(())
}

/// The keys that are set to move a part of the data directory, with their paths.
fn moved_paths(broker: &BrokerConfig) -> impl Iterator<Item = (&'static str, &str)> {
    let store = broker.store();
    let paths = [
        ("storePathCommitLog", &store.log_dir),
        ("storePathEpochFile", &store.epoch_file),
        ("storePathBrokerIdentity", &store.identity_file),
    ];
    paths.into_iter().filter_map(|(key, path)| Some((key, path.as_deref()?)))
}

/// Reads the settings in one file, and warns about each key that has no effect.
pub(crate) fn read(path: &Path) -> Result<Settings> {
    let setting = |(key, value)| Setting { key, value, origin: Origin::File(path.into()) };
    parse_settings(&Vec::from_iter(read_pairs(path)?.into_iter().map(setting)))
}

/// Parses the settings, and warns about each key that has no effect.
pub(crate) fn parse_settings(given: &[Setting]) -> Result<Settings> {
    let find = |key: &str| given.iter().rfind(|setting| setting.is(key));
    let pairs = given.iter().map(|setting| (setting.key.clone(), setting.value.clone()));
    let (tls, others): (Vec<_>, _) = pairs.partition(|(key, _)| is_tls(key));
    let (broker, warnings) =
        BrokerConfig::from_pairs_with_warnings(others).map_err(|error| match find(error.key()) {
            Some(setting) => anyhow!(error).context(setting.origin.to_string()),
            None => anyhow!(error),
        })?;
    let path_keys = ["storePathRootDir"].into_iter().chain(moved_paths(&broker).map(|(key, _)| key));
    for Setting { key, value, origin } in path_keys.filter_map(find) {
        parse_path(value).with_context(|| format!("{origin}: {key}"))?;
    }
    for warning in warnings {
        match warning {
            ConfigWarning::IgnoredKey(key) => find(&key).into_iter().for_each(Setting::warn_that_ignored),
            ConfigWarning::DroppedComment(key) => warn_of_comment(&key),
            other => tracing::warn!(warning = ?other, "passing over a part of the settings"),
        }
    }
    Ok(Settings { broker, tls })
}

pub(crate) fn is_tls(key: &str) -> bool {
    key.to_ascii_lowercase().starts_with("tls.")
}

/// The value of a number or a boolean. A comment after it is dropped, with a warning.
pub(crate) fn without_comment<'v>(key: &str, value: &'v str) -> &'v str {
    let Some((before, _)) = value.split_once('#') else { return value };
    warn_of_comment(key);
    before.trim_end()
}

/// Reads `true` or `false`.
pub(crate) fn parse_bool(key: &str, value: &str) -> Result<bool> {
    without_comment(key, value).to_ascii_lowercase().parse().ok().context("expected true or false")
}

/// Reads a path, which may be empty. Bytes that were not UTF-8 have become U+FFFD, and would name another file.
pub(crate) fn parse_path(value: &str) -> Result<Option<PathBuf>> {
    ensure!(!value.contains(char::REPLACEMENT_CHARACTER), "the path {value:?} is garbled; save the file as UTF-8");
    Ok((!value.is_empty()).then(|| value.into()))
}

fn warn_of_comment(key: &str) {
    tracing::warn!(?key, "dropping the comment after a value; Apache would not, so put it on a line of its own");
}

/// Reads a file of Java properties.
pub(crate) fn read_pairs(path: &Path) -> Result<Vec<(String, String)>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| path.display().to_string())
}

/// Fails for a file from which a running server would take the default of every setting: a pipe, which it has emptied
/// at the start, or what a full disk or a crash has left of an edit.
pub(crate) fn check_can_reload(path: &Path) -> Result<()> {
    ensure!(path.is_file(), "{} is missing, or is not a plain file", path.display());
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(!text.trim().is_empty(), "{} is empty; if that is meant, write a comment in it", path.display());
    ensure!(!text.contains('\0'), "{} has zero bytes in it; save it as UTF-8", path.display());
    Ok(())
}

/// Where Apache looks for the rules of access control: in `$ROCKETMQ_HOME/conf`. Without that, beside the settings.
pub(crate) fn access_rules(file: Option<&Path>) -> Result<Vec<PathBuf>> {
    let home = env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty());
    let directory = home.map(|home| Path::new(&home).join("conf")).or(file.map(|file| file.with_file_name("")));
    let directory = directory.context("aclEnable is true, but there are no accounts; give --acl")?;
    let places = ["acl", "plain_acl.yml"].map(|name| directory.join(name));
    let found: Vec<_> = places.iter().filter(|place| place.exists()).cloned().collect();
    ensure!(!found.is_empty(), "aclEnable is true, but there is no {}; write it, or give --acl", places[1].display());
    Ok(found)
}

/// The decoder honours a byte order mark, so UTF-16 from Notepad reads as well.
fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let is_comment = |line_number: usize| {
        text.split(['\r', '\n']).nth(line_number - 1).is_some_and(|line| line.trim_start().starts_with(['#', '!']))
    };
    let mut pairs = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(Line::consume_content) {
            Ok(LineContent::KVPair(key, value)) => {
                pairs.push((key.trim_start_matches('\u{feff}').into(), value.trim().into()));
            }
            Ok(LineContent::Comment(_)) => {}
            // The library reads escapes in comments, which Java does not.
            Err(error) if error.line_number().is_some_and(is_comment) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let parse = |bytes: &[u8]| BrokerConfig::from_pairs(parse(bytes).unwrap());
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
            format!("{clean}\r\n# c:\\users\\x\r  ! \\u").into_bytes(),
            // The comment, in GBK.
            [b"# \xC5\xE4\xD6\xC3\n", clean.split_once('\n').unwrap().1.as_bytes()].concat(),
        ];
        for variant in variants {
            assert_eq!(parse(&variant).unwrap(), expected, "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn a_bad_escape_outside_a_comment_is_an_error() {
        for text in ["# a\nkey=c:\\users", "key=a\\\n# c:\\users"] {
            assert!(parse(text.as_bytes()).unwrap_err().to_string().contains("Malformed"), "{text}");
        }
    }

    #[test]
    fn a_path_that_was_not_saved_as_utf_8_is_refused() {
        for key in ["storePathRootDir", "storePathCommitLog", "storePathEpochFile", "storePathBrokerIdentity"] {
            let (_, value) = parse(&[key.as_bytes(), b"=/\xCA\xFD\xBE\xDD"].concat()).unwrap().remove(0);
            let setting = Setting { key: key.into(), value, origin: Origin::File("broker.conf".into()) };
            let error = format!("{:#}", parse_settings(&[setting]).unwrap_err());
            assert!(error.contains(key) && error.contains("save the file as UTF-8"), "{error}");
        }
    }
}
