//! The files that hold the rules of access control, and the task that watches them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, mem};

use blocking::unblock;
use ogive_core::acl::{Document, Rules};

use super::broker::HostedBroker;
use super::{ServerConfig, ServerError};
use crate::Runtime;
use crate::engine::Engine;

/// How often the files are read. A change is applied once two reads in a row agree, because a file that is half written
/// may lack its denials.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct RuleFiles {
    /// Files, and directories of them.
    paths: Vec<PathBuf>,
    /// What was last parsed, in success or not.
    applied: Contents,
    /// Set to have them parsed again although they have not changed.
    pub(super) must_reload: Arc<AtomicBool>,
}

/// Each file with its bytes, or why one cannot be read.
type Contents = Result<Vec<(PathBuf, Vec<u8>)>, String>;

impl RuleFiles {
    /// Reads the files that `config` names, if any, and has its broker start with their rules.
    pub(super) async fn load(config: &mut ServerConfig) -> Result<Option<Self>, ServerError> {
        let paths = mem::take(&mut config.rule_files);
        if paths.is_empty() {
            return Ok(None);
        }
        let files = unblock(|| Self { applied: read(&paths), paths, must_reload: Arc::default() }).await;
        let rules =
            parse(&files.applied).map_err(|reason| ServerError::config(format_args!("access rules: {reason}")))?;
        config.additions.setups.push(Box::new(|broker| broker.set_access_rules(rules)));
        Ok(Some(files))
    }

    /// Hands the broker the new rules after each change that leaves the files valid. This never returns.
    pub(super) async fn watch<R: Runtime>(mut self, engine: Engine<HostedBroker>) {
        let mut latest = self.applied.clone();
        loop {
            R::sleep(POLL_INTERVAL).await;
            let paths = self.paths.clone();
            let previous = mem::replace(&mut latest, unblock(move || read(&paths)).await);
            if latest != previous || !self.must_reload.swap(false, Ordering::Relaxed) && latest == self.applied {
                continue;
            }
            self.applied = latest.clone();
            match unblock(move || parse(&previous)).await {
                Ok(rules) => {
                    let accounts = rules.account_count();
                    engine.input(|broker, _| broker.set_access_rules(rules));
                    tracing::info!(accounts, "reloaded the access rules");
                }
                Err(reason) => tracing::error!(%reason, "keeping the old access rules"),
            }
        }
    }
}

fn read(paths: &[PathBuf]) -> Contents {
    let mut contents = Vec::new();
    for path in paths {
        let unreadable = |path: &Path, error: io::Error| format!("cannot read {path:?}: {error}");
        for file in files_at(path).map_err(|error| unreadable(path, error))? {
            let bytes = fs::read(&file).map_err(|error| unreadable(&file, error))?;
            contents.push((file, bytes));
        }
    }
    Ok(contents)
}

/// `path` itself, or the YAML files directly in it, by name.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|it| ["yml", "yaml"].iter().any(|yaml| it.eq_ignore_ascii_case(yaml)))
    });
    files.sort();
    Ok(files)
}

fn parse(contents: &Contents) -> Result<Rules, String> {
    let mut rules = Rules::default();
    for (path, bytes) in contents.as_ref()? {
        let document = serde_saphyr::from_reader::<_, Option<Document>>(&bytes[..]).map_err(|error| {
            // The parser's own message quotes the file, secrets and all.
            let place = error.location().map(|at| format!(", line {}, column {}", at.line(), at.column()));
            format!(
                "{path:?}{}: not YAML, or a key or a kind of value that plain_acl.yml does not have",
                place.unwrap_or_default()
            )
        })?;
        let document =
            document.ok_or_else(|| format!("{path:?} is empty; to have no accounts, write `accounts: []`"))?;
        rules.add(document).map_err(|error| format!("{path:?}, {error}"))?;
    }
    Ok(rules)
}
