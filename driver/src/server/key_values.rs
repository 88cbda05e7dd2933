//! The file that keeps a name server's key-value store. Everything here blocks.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ogive_core::namesrv::NameServer;

use super::ServerError;

pub(super) struct KeyValueFile {
    path: PathBuf,
    /// The lock is on a separate file, because each save replaces the one at `path`.
    lock: Option<File>,
}

impl KeyValueFile {
    /// Takes the lock, and loads into `machine` what was saved.
    pub(super) fn open(path: PathBuf, machine: &mut NameServer) -> Result<Self, ServerError> {
        let mut file = Self { path, lock: None };
        match file.lock() {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(file.error("use", error)),
            // On a disk that is full or read-only, routes must still be served. A save tries for the lock again.
            Err(error) => tracing::warn!(path = ?file.path, %error, "cannot lock the keys and values to save them"),
        }
        if let Some(content) = file.load(machine).map_err(|error| file.error("read", error))?
            && let Err(error) = file.repair(&content)
        {
            tracing::warn!(path = ?file.path, %error, "cannot keep two copies of the keys and values");
        }
        Ok(file)
    }

    /// Writes the file and then its copy, so that damage to either loses nothing.
    pub(super) fn save(&mut self, content: &[u8]) -> Result<(), ServerError> {
        self.write_both(content).map_err(|error| self.error("write", error))
    }

    /// Returns what was loaded: the file, or its copy if only that is valid.
    fn load(&self, machine: &mut NameServer) -> io::Result<Option<Vec<u8>>> {
        let mut load = |path: &Path| {
            let content = fs::read(path)?;
            machine.load_key_values(&content).map_err(io::Error::other)?;
            Ok(Some(content))
        };
        let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let error = match load(&self.path) {
            Ok(content) => return Ok(content),
            Err(error) => error,
        };
        let copy = self.sibling("bak");
        match load(&copy) {
            Ok(content) => {
                tracing::warn!(path = ?self.path, %error, ?copy, "cannot read the keys and values; using their copy");
                Ok(content)
            }
            Err(copy_error) if !is_missing(&copy_error) => {
                Err(io::Error::other(format!("{error}; nor its copy {copy:?}: {copy_error}")))
            }
            Err(_) if is_missing(&error) => Ok(None),
            Err(_) => Err(error),
        }
    }

    /// Makes both files hold `content`. One may be damaged, and the copy that Apache leaves is the version before.
    fn repair(&mut self, content: &[u8]) -> io::Result<()> {
        let [original, copy] = [&self.path, &self.sibling("bak")].map(|path| fs::read(path).ok());
        if original.as_deref() == Some(content) && copy == original {
            return Ok(());
        }
        self.lock()?;
        // A damaged file is kept, since it may hold a person's edits with only one mistake among them.
        if let Some(damaged) = original.filter(|original| original != content) {
            self.replace(&self.sibling("damaged"), &damaged)?;
        }
        self.write_both(content)
    }

    fn write_both(&mut self, content: &[u8]) -> io::Result<()> {
        self.lock()?;
        self.replace(&self.path, content)?;
        self.replace(&self.sibling("bak"), content)?;
        sync_folder(folder_of(&self.path))
    }

    fn lock(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            create_folder(folder_of(&self.path))?;
            let lock = File::options().create(true).append(true).open(self.sibling("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => {
                    io::Error::new(io::ErrorKind::WouldBlock, "another name server is using it; stop that first")
                }
                TryLockError::Error(error) => error,
            })?;
            self.lock = Some(lock);
        }
        Ok(())
    }

    /// Replaces a file so that a power loss leaves either the old content or the new.
    fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = self.sibling("tmp");
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, path)
    }

    /// The file's path, with one more extension.
    fn sibling(&self, extension: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(format!(".{extension}"));
        path.into()
    }

    fn error(&self, action: &str, cause: io::Error) -> ServerError {
        ServerError::storage(format_args!("cannot {action} {:?}: {cause}", self.path))
    }
}

/// Makes a folder and its missing parents, so that they survive a power loss.
fn create_folder(folder: &Path) -> io::Result<()> {
    let is_missing = |path: &&Path| path.file_name().is_some() && !path.exists();
    let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().map(folder_of).try_for_each(sync_folder)
}

/// Only on Unix can a folder be opened like a file.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
