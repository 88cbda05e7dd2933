//! The broker's JSON documents in `config`, the list of deleted topics, and the epochs.
//!
//! The log cannot give these back, so each is saved twice: as `NAME` and as `NAME.bak`. Apache's broker also falls back
//! on that name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ogive_core::broker::check_document;
use ogive_core::storage::Content;
use ogive_core::wire::json;
use serde::de::IgnoredAny;

use crate::directory::{Directory, Unsynced, with_suffix};
use crate::disk::Version;
use crate::error::{Error, ErrorKind, Result};

/// For each deleted topic, where the log ended at the time. Its records stay in the log, and must not come back.
pub(crate) type Deletions = BTreeMap<Arc<str>, u64>;

const DELETIONS: &str = "deleted-topics.json";
const KEY_VALUES: &str = "kvConfig.json";

/// A document and its copy, as they were found.
#[derive(Debug)]
pub(crate) struct Document {
    pub(crate) path: PathBuf,
    /// The file's usual name, which says what it should hold.
    name: String,
    original: Option<Vec<u8>>,
    copy: Option<Vec<u8>>,
    /// What is wrong with the original, if anything is.
    pub(crate) damage: Option<String>,
}

impl Document {
    /// Reads both files, and changes neither.
    pub(crate) fn read(directory: &Directory, path: PathBuf) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self::read_as(directory, path, name)
    }

    /// Like `read`, for a file that a setting may have given another name.
    pub(crate) fn read_as(directory: &Directory, path: PathBuf, name: String) -> Result<Self> {
        let original = directory.read(path.clone())?;
        let copy = directory.read(with_suffix(&path, ".bak"))?;
        let damage = match &original {
            Some(content) => check(&name, content).err(),
            None => copy.is_some().then(|| "it is missing".into()),
        };
        Ok(Self { path, name, original, copy, damage })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// What it holds: the original, or the copy if only that is sound. An empty original counts as none.
    pub(crate) fn content(&self) -> Option<&[u8]> {
        self.fallback().or(self.original.as_deref()).filter(|content| !content.is_empty())
    }

    /// Like `content`, but fails if neither file is sound.
    pub(crate) fn sound_content(&self) -> Result<Option<&[u8]>> {
        if let Some(damage) = self.damage.as_ref().filter(|_| self.fallback().is_none()) {
            let message = format!("{:?} is damaged, and has no sound .bak: {damage}", self.path);
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        Ok(self.content())
    }

    /// The copy, if it is sound and the original is not.
    pub(crate) fn fallback(&self) -> Option<&[u8]> {
        self.damage.as_ref().and(self.copy.as_deref()).filter(|copy| check(&self.name, copy).is_ok())
    }

    /// Makes the two files sound and equal, if one of them is sound. The start goes on if that fails, as it does on a
    /// full disk.
    pub(crate) fn restore(&self, directory: &Directory) {
        let path = &self.path;
        let restored = match (&self.damage, self.fallback(), &self.original) {
            (Some(damage), Some(copy), _) => {
                tracing::warn!(?path, "a document is damaged, so its .bak is used: {damage}");
                self.set_original_aside(directory).and_then(|()| directory.replace(&[path], copy))
            }
            (Some(damage), None, _) => {
                tracing::warn!(?path, "a document is damaged, and has no sound .bak: {damage}");
                Ok(())
            }
            // Apache's copy is the version before, and an earlier release of Ogive kept none.
            (None, _, Some(original)) if self.copy != self.original => {
                directory.replace(&[&with_suffix(path, ".bak")], original)
            }
            (None, ..) => Ok(()),
        };
        if let Err(cause) = restored {
            tracing::warn!(%cause, "cannot keep two copies of a document");
        }
    }

    /// The original may hold a person's edits, with one mistake among them.
    fn set_original_aside(&self, directory: &Directory) -> Result<()> {
        let Some(original) = self.original.as_deref().filter(|content| !content.is_empty()) else { return Ok(()) };
        directory.replace(&[&with_suffix(&self.path, ".damaged")], original)
    }
}

/// Reads the broker's documents, and those of a name server that shares the directory. Changes nothing.
pub(crate) fn read_all(directory: &Directory) -> Result<Vec<Document>> {
    let mut documents = read_folder(directory, "config")?;
    documents.extend(read_folder(directory, "namesrv")?);
    Ok(documents)
}

fn read_folder(directory: &Directory, folder: &str) -> Result<Vec<Document>> {
    let files = directory.list(&directory.path(folder))?;
    let names: BTreeSet<_> = files.iter().map(|file| file.strip_suffix(".bak").unwrap_or(file)).collect();
    let paths = names.into_iter().filter(|name| name.ends_with(".json")).map(|name| directory.path(folder).join(name));
    paths.map(|path| Document::read(directory, path)).collect()
}

/// Gives the broker's documents by name, and restores a damaged file from its copy.
pub(crate) fn load(directory: &Directory) -> Result<BTreeMap<String, Bytes>> {
    let documents = read_folder(directory, "config")?;
    documents.iter().for_each(|document| document.restore(directory));
    let named = |document: &Document| Some((document.name().to_owned(), Bytes::copy_from_slice(document.content()?)));
    Ok(documents.iter().filter_map(named).collect())
}

/// The documents that this run has saved. Apache's broker writes its own stale ones over them when it ends, even after
/// a start that was refused the lock.
#[derive(Debug, Default)]
pub(crate) struct Saved(BTreeMap<&'static str, (Option<Version>, Content)>);

impl Saved {
    /// Notes what the file `name` in `config` holds now.
    pub(crate) fn note(&mut self, directory: &Directory, name: &'static str, content: Content) {
        self.0.insert(name, (directory.version(&directory.path("config").join(name)), content));
    }

    /// Forgets a document that is about to be saved.
    pub(crate) fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Takes out the documents whose files were changed or removed.
    pub(crate) fn take_changed(&mut self, directory: &Directory) -> Vec<(&'static str, Content)> {
        let mut changed = Vec::new();
        self.0.retain(|&name, (version, content)| {
            let path = directory.path("config").join(name);
            let is_unchanged = directory.version(&path) == *version;
            if !is_unchanged {
                tracing::warn!(?path, "another program has changed a document, which is saved again");
                changed.push((name, content.clone()));
            }
            is_unchanged
        });
        changed
    }
}

/// Saves the document `name` in `config`. It leaves `content` rendered, so a snapshot is freed on this thread too.
pub(crate) fn render_and_save(directory: &Directory, name: &str, content: &mut Content) -> Result<()> {
    let bytes = content.to_bytes();
    *content = Content::Rendered(bytes.clone());
    save(directory, &directory.path("config").join(name), &bytes)
}

pub(crate) fn save(directory: &Directory, path: &Path, content: &[u8]) -> Result<()> {
    let mut unsynced = Unsynced::default();
    path.parent().map_or(Ok(()), |folder| directory.create_folder(folder, &mut unsynced))?;
    unsynced.sync(directory)?;
    directory.replace(&[path, &with_suffix(path, ".bak")], content)
}

/// Reads the list of deleted topics, and changes nothing.
pub(crate) fn read_deletions(directory: &Directory) -> Result<(Deletions, Document)> {
    let document = Document::read(directory, directory.ogive_file(DELETIONS))?;
    let deletions = serde_json::from_slice(document.content().unwrap_or(b"{}")).map_err(|cause| {
        let path = &document.path;
        let message = format!("{path:?} is damaged: {cause}; without it, deleted topics may get their messages back");
        Error::new(ErrorKind::Damaged, message)
    })?;
    Ok((deletions, document))
}

/// Gives the list of deleted topics, and restores a damaged file from its copy.
pub(crate) fn load_deletions(directory: &Directory) -> Result<Deletions> {
    let (deletions, document) = read_deletions(directory)?;
    document.restore(directory);
    Ok(deletions)
}

pub(crate) fn save_deletions(directory: &Directory, deletions: &Deletions) -> Result<()> {
    save(directory, &directory.ogive_file(DELETIONS), &serde_json::to_vec(deletions).expect("the keys are strings"))
}

/// Moves the deletions that lie past the log's end to it, and saves them. There they would hide records yet to come.
pub(crate) fn cut_deletions(directory: &Directory, deletions: &mut Deletions, log_end: u64) -> Result<()> {
    if deletions.values().all(|&offset| offset <= log_end) {
        return Ok(());
    }
    deletions.values_mut().for_each(|offset| *offset = log_end.min(*offset));
    save_deletions(directory, deletions)
}

fn check(name: &str, content: &[u8]) -> Result<(), String> {
    match name {
        _ if content.is_empty() => Err("it is empty".into()),
        DELETIONS => serde_json::from_slice::<Deletions>(content).map(drop).map_err(|cause| cause.to_string()),
        KEY_VALUES => json::from_slice::<IgnoredAny>(content).map(drop).map_err(|cause| cause.to_string()),
        name => check_document(name, content).map_err(|cause| cause.to_string()),
    }
}
