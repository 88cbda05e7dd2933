//! The file system, as far as a store needs one.

#[cfg(feature = "fake-disk")]
mod fake;
mod os;

use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};

#[cfg(feature = "fake-disk")]
pub use fake::FakeDisk;
pub(crate) use os::OsDisk;

/// Files and folders. Nothing survives a power loss until it is synced: a file's content by syncing the file, and
/// the making, renaming or removal of a name by syncing its folder.
///
/// Methods that are added later, here or to [`File`], will have defaults.
pub trait Disk: Debug + Send + Sync {
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Opens a file for reading and writing, making it if it is missing.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Like `create`, but holds a lock that Apache's broker heeds, until the file is dropped. Gives
    /// [`io::ErrorKind::WouldBlock`] if it is taken, also by this process.
    fn lock_file(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Like `lock_file`, for a folder that exists. Apache's broker does not heed it.
    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn File>>;

    /// Makes one folder, whose parent must exist and which itself must not.
    fn create_folder(&self, path: &Path) -> io::Result<()>;

    /// The absolute path of something that exists, with no link in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Numbers that change when the file at `path` is written or replaced.
    fn version(&self, path: &Path) -> io::Result<Version>;

    /// The names in a folder, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Gives a file a new name in one step, replacing any file of that name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, or a folder with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes these files and folders survive a power loss.
    fn sync(&self, paths: &[PathBuf]) -> io::Result<()>;

    /// How full the partition that holds `path` is.
    fn usage(&self, path: &Path) -> io::Result<Usage>;
}

/// An open file.
pub trait File: Debug + Send {
    /// Fills `buffer` from `offset`, with zeros beyond the file's end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`. After an error, any part of them may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// The file's length.
    fn size(&self) -> io::Result<u64>;

    /// Cuts the file, or extends it with zeros that take no space.
    fn set_size(&self, size: u64) -> io::Result<()>;

    /// Whether `path` leads to this very file.
    fn is_at(&self, path: &Path) -> bool;
}

/// What [`Disk::version`] gives. It can only be compared.
pub type Version = [u64; 4];

/// How full a partition is. To make one, start from `Usage::default()`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes in use.
    pub used_bytes: u64,
    /// Bytes in use, plus those still free for this user.
    pub capacity_bytes: u64,
}

impl Usage {
    pub(crate) fn is_above(self, percent: u8) -> bool {
        u128::from(self.used_bytes) * 100 > u128::from(self.capacity_bytes) * u128::from(percent)
    }
}
