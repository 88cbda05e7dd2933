//! The locks by which a data directory has one writer.

use std::path::{Path, PathBuf};

use crate::directory::{Directory, OpenFile, if_exists};
use crate::error::Result;

/// What Ogive writes into the lock file. Apache's broker overwrites it as it starts, which voids our checkpoint.
const OWNER_MARK: &[u8; 5] = b"ogive";
const FILE: &str = "lock";

/// Keeps other servers out until it is dropped.
///
/// Apache's broker heeds only the file `lock`. Settings and links can put a folder into two data directories, so each
/// folder that the store writes is locked as well.
#[derive(Debug)]
pub(crate) struct Lock {
    directory: Directory,
    file: OpenFile,
    others: Vec<OpenFile>,
}

impl Lock {
    /// Locks the data directory, which must exist, and those of its folders that do.
    pub(crate) fn take(directory: &Directory) -> Result<Self> {
        // The folder comes first, so that a server which is refused makes no file.
        let root = directory.lock_folder(directory.options().root.clone())?;
        let file = directory.lock_file(directory.path(FILE))?;
        let mut lock = Self { directory: directory.clone(), file, others: vec![root] };
        lock.cover_folders()?;
        if let Some(path) = lock.file_beside_log()? {
            lock.others.push(directory.lock_file(path)?);
        }
        Ok(lock)
    }

    /// Locks the folders that have been made since.
    pub(crate) fn cover_folders(&mut self) -> Result<()> {
        for folder in self.directory.folders() {
            if !self.holds(&folder) {
                self.others.extend(if_exists(self.directory.lock_folder(folder))?);
            }
        }
        Ok(())
    }

    /// Locks `lock` anew if it was removed or replaced, which is what people do when Apache's broker will not start.
    pub(crate) fn renew(&mut self) -> Result<()> {
        let path = self.directory.path(FILE);
        if self.file.is_at(&path) {
            return Ok(());
        }
        self.file = self.directory.lock_file(path)?;
        tracing::warn!(path = ?self.file.path(), "the lock file was removed while in use, and is made again");
        self.mark()
    }

    /// Notes that Ogive was the last to run here.
    pub(crate) fn mark(&self) -> Result<()> {
        self.file.write(0, OWNER_MARK)?;
        self.directory.sync(&[self.file.path().into()])
    }

    fn holds(&self, path: &Path) -> bool {
        self.others.iter().any(|held| held.is_at(path))
    }

    /// The lock of another data directory, if the log is that one's. Apache's broker may be running there.
    fn file_beside_log(&self) -> Result<Option<PathBuf>> {
        let log = &self.directory.options().log_directory;
        let path = log.with_file_name(FILE);
        let is_foreign = log.ends_with("commitlog") && !self.file.is_at(&path);
        Ok((is_foreign && if_exists(self.directory.open(path.clone()))?.is_some()).then_some(path))
    }
}

/// Whether Ogive was the last to run in the directory. It needs no lock.
pub(crate) fn is_marked(directory: &Directory) -> Result<bool> {
    starts_with(directory, OWNER_MARK)
}

/// Whether Apache's broker was. Neither holds if the file was removed.
pub(crate) fn has_apaches_mark(directory: &Directory) -> Result<bool> {
    starts_with(directory, b"lock")
}

fn starts_with<const N: usize>(directory: &Directory, mark: &[u8; N]) -> Result<bool> {
    let Some(file) = if_exists(directory.open(directory.path(FILE)))? else { return Ok(false) };
    Ok(file.read_array(0)? == *mark)
}
