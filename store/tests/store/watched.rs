//! A disk on which a test can act between a store's steps.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use ogive_store::disk::{Disk, FakeDisk, File, Usage, Version};

/// Shows a function the path of each operation, before the operation runs.
pub(crate) struct Watched<F>(pub(crate) FakeDisk, pub(crate) F);

impl<F: Fn(&Path)> Watched<F> {
    fn at(&self, path: &Path) -> &FakeDisk {
        (self.1)(path);
        &self.0
    }
}

impl<F> fmt::Debug for Watched<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<F: Fn(&Path) + Send + Sync> Disk for Watched<F> {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.at(path).open(path)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.at(path).create(path)
    }

    fn lock_file(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.at(path).lock_file(path)
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.at(path).lock_folder(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.at(path).create_folder(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.at(path).resolve(path)
    }

    fn version(&self, path: &Path) -> io::Result<Version> {
        self.at(path).version(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.at(path).list(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.at(path).remove(path)
    }

    fn usage(&self, path: &Path) -> io::Result<Usage> {
        self.at(path).usage(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(to).rename(from, to)
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().for_each(|path| (self.1)(path));
        self.0.sync(paths)
    }
}
