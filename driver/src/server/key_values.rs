//! The file that keeps a name server's key-value store.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::ServerError;

/// Saves are rare, small and made by whichever thread saw the change, so a later one can overtake an earlier one.
#[derive(Clone)]
pub(super) struct KeyValueFile {
    pub(super) path: PathBuf,
    saved_version: Arc<Mutex<u64>>,
}

impl KeyValueFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, saved_version: Arc::default() }
    }

    pub(super) fn read(&self) -> Result<Option<Vec<u8>>, ServerError> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.unreadable(error)),
        }
    }

    pub(super) fn unreadable(&self, cause: impl std::fmt::Display) -> ServerError {
        ServerError::storage(format_args!("cannot read {}: {cause}", self.path.display()))
    }

    pub(super) fn save(&self, version: u64, content: &Bytes) {
        let mut saved_version = self.saved_version.lock().unwrap_or_else(PoisonError::into_inner);
        if version > *saved_version {
            *saved_version = version;
            if let Err(error) = replace(&self.path, content) {
                tracing::error!(path = ?self.path, %error, "cannot save the name server's keys and values");
            }
        }
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
