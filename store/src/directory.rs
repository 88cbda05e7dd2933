//! The data directory: where each thing lies, and file operations whose errors name their path.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{File, Usage, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;

#[derive(Clone, Debug)]
pub(crate) struct Directory(Arc<Options>);

#[derive(Debug)]
pub(crate) struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
}

/// Files and folders that were changed and are still to be synced. Kept as strings, which compare far faster than
/// paths do.
#[derive(Debug, Default)]
pub(crate) struct Unsynced(BTreeSet<OsString>);

impl Directory {
    pub(crate) fn new(options: Options) -> Result<Self> {
        options.check()?;
        Ok(Self(Arc::new(options)))
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0
    }

    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.root.join(relative)
    }

    /// A file of Ogive's own, in a folder that Apache's broker ignores.
    pub(crate) fn ogive_file(&self, name: &str) -> PathBuf {
        self.path("ogive").join(name)
    }

    /// The folder that has one for each topic's queues.
    pub(crate) fn topics(&self) -> PathBuf {
        self.path("consumequeue")
    }

    /// The folders that the store writes, besides the data directory itself.
    pub(crate) fn folders(&self) -> [PathBuf; 5] {
        [self.0.log_directory.clone(), self.path("config"), self.topics(), self.path("index"), self.path("ogive")]
    }

    pub(crate) fn lock_file(&self, path: PathBuf) -> Result<OpenFile> {
        let file = self.0.disk.lock_file(&path).map_err(|cause| lock_error(&folder_of(&path), &cause))?;
        Ok(OpenFile { file, path })
    }

    pub(crate) fn lock_folder(&self, path: PathBuf) -> Result<OpenFile> {
        let file = self.0.disk.lock_folder(&path).map_err(|cause| lock_error(&path, &cause))?;
        Ok(OpenFile { file, path })
    }

    pub(crate) fn open(&self, path: PathBuf) -> Result<OpenFile> {
        let file = self.0.disk.open(&path).map_err(|cause| Error::io("open", &path, &cause))?;
        Ok(OpenFile { file, path })
    }

    /// Opens a file for writing, making it if it is missing, and gives it this size.
    pub(crate) fn create(&self, path: PathBuf, size: u64) -> Result<OpenFile> {
        let file = self.0.disk.create(&path).map_err(|cause| Error::io("create", &path, &cause))?;
        let file = OpenFile { file, path };
        if file.size()? != size {
            file.set_size(size)?;
        }
        Ok(file)
    }

    /// Makes a folder and any missing parents.
    pub(crate) fn create_folder(&self, path: &Path, unsynced: &mut Unsynced) -> Result<()> {
        let mut created = self.0.disk.create_folder(path);
        if let (Err(cause), Some(parent)) = (&created, path.parent())
            && cause.kind() == io::ErrorKind::NotFound
        {
            self.create_folder(parent, unsynced)?;
            created = self.0.disk.create_folder(path);
        }
        match created {
            Ok(()) => unsynced.add_parent_of(path),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            Err(cause) => return Err(Error::io("create", path, &cause)),
        }
        Ok(())
    }

    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.0.disk.resolve(path).map_err(|cause| Error::io("find", path, &cause))
    }

    /// `None` if the file is missing or cannot be looked at.
    pub(crate) fn version(&self, path: &Path) -> Option<Version> {
        self.0.disk.version(path).ok()
    }

    /// The sorted names in a folder; none if it is missing.
    pub(crate) fn list(&self, path: &Path) -> Result<Vec<String>> {
        let mut names = if_exists(self.0.disk.list(path).map_err(|cause| Error::io("list", path, &cause)))?;
        names.iter_mut().for_each(|names| names.sort_unstable());
        Ok(names.unwrap_or_default())
    }

    /// A small file's whole content, if it exists.
    pub(crate) fn read(&self, path: PathBuf) -> Result<Option<Vec<u8>>> {
        const MAX_SIZE: u64 = 1 << 30;
        let Some(file) = if_exists(self.open(path))? else { return Ok(None) };
        let size = file.size()?;
        if size > MAX_SIZE {
            return Err(Error::new(ErrorKind::Damaged, format!("{:?} is larger than {MAX_SIZE} bytes", file.path)));
        }
        let mut content = vec![0; size as usize];
        file.read(0, &mut content)?;
        Ok(Some(content))
    }

    /// Gives small files of one folder this content. A power loss leaves each with the old content or the new, and
    /// afterwards only the new.
    pub(crate) fn replace(&self, paths: &[&Path], content: &[u8]) -> Result<()> {
        let drafts = Vec::from_iter(paths.iter().map(|path| with_suffix(path, ".tmp")));
        drafts.iter().try_for_each(|draft| self.create(draft.clone(), content.len() as u64)?.write(0, content))?;
        self.sync(&drafts)?;
        for (draft, path) in drafts.iter().zip(paths) {
            self.0.disk.rename(draft, path).map_err(|cause| Error::io("replace", path, &cause))?;
        }
        paths.first().map_or(Ok(()), |path| self.sync_parent_of(path))
    }

    /// Removes a file or a whole folder, if it exists.
    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        if_exists(self.0.disk.remove(path).map_err(|cause| Error::io("remove", path, &cause))).map(drop)
    }

    /// Removes all that a folder holds, and syncs it. The folder stays: it is locked, and may be a link or a mount point.
    pub(crate) fn empty_folder(&self, folder: &Path) -> Result<()> {
        self.list(folder)?.iter().try_for_each(|name| self.remove(&folder.join(name)))?;
        self.sync(&[folder.into()])
    }

    pub(crate) fn sync(&self, paths: &[PathBuf]) -> Result<()> {
        let [first, others @ ..] = paths else { return Ok(()) };
        let action = if others.is_empty() { "sync" } else { "sync several paths, starting with" };
        self.0.disk.sync(paths).map_err(|cause| Error::io(action, first, &cause))
    }

    /// Makes the creation or removal of `path` survive a power loss.
    pub(crate) fn sync_parent_of(&self, path: &Path) -> Result<()> {
        self.sync(&[folder_of(path)])
    }

    /// Makes the folders above the data survive a power loss. Whoever made those folders, be it an operator or a start that
    /// was cut short, may not have synced them.
    pub(crate) fn sync_ancestors(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};

        let paths = self.0.root.ancestors().chain(self.0.log_directory.ancestors());
        let folders: BTreeSet<_> = paths.filter(|path| path.file_name().is_some()).map(folder_of).collect();
        folders.into_iter().try_for_each(|folder| match self.sync(&[folder]).map_err(|error| (error.kind(), error)) {
            // Folders far above the data may be closed to this user, or on a file system that cannot change.
            Ok(()) | Err((ErrorKind::Io(PermissionDenied | ReadOnlyFilesystem | InvalidInput), _)) => Ok(()),
            Err((_, error)) => Err(error),
        })
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        let path = &self.0.log_directory;
        self.0.disk.usage(path).map_err(|cause| Error::io("measure the space in", path, &cause))
    }
}

impl OpenFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        self.file.is_at(path)
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read(offset, buffer).map_err(|cause| Error::io("read", &self.path, &cause))
    }

    pub(crate) fn read_array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write(offset, bytes).map_err(|cause| Error::io("write", &self.path, &cause))
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.file.size().map_err(|cause| Error::io("measure", &self.path, &cause))
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_size(size).map_err(|cause| Error::io("resize", &self.path, &cause))
    }
}

impl Unsynced {
    /// The content of this file or folder has changed.
    pub(crate) fn add(&mut self, path: PathBuf) {
        self.0.insert(path.into());
    }

    /// This path was made or removed, which changes its folder.
    pub(crate) fn add_parent_of(&mut self, path: &Path) {
        self.add(folder_of(path));
    }

    pub(crate) fn sync(self, directory: &Directory) -> Result<()> {
        directory.sync(&Vec::from_iter(self.0.into_iter().map(PathBuf::from)))
    }
}

/// Turns the error for a missing path into `None`.
pub(crate) fn if_exists<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

/// The path with `suffix` added to its last part.
pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = OsString::from(path);
    path.push(suffix);
    path.into()
}

fn lock_error(folder: &Path, cause: &io::Error) -> Error {
    if cause.kind() != io::ErrorKind::WouldBlock {
        return Error::io("lock", folder, cause);
    }
    Error::new(ErrorKind::Locked, format!("another server, Ogive's or Apache's, is using {folder:?}: stop it first"))
}

fn folder_of(path: &Path) -> PathBuf {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")).into()
}
