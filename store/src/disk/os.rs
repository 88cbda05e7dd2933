//! The operating system's files.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Disk, File, Usage, Version};

#[derive(Debug)]
pub(crate) struct OsDisk;

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    /// A child process shares our descriptors until it has started its program, so closing would not unlock at once.
    unlock: Option<fn(&fs::File) -> io::Result<()>>,
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OsFile { file: fs::File::open(path)?, unlock: None }))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OsFile { file: create(path)?, unlock: None }))
    }

    fn lock_file(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = create(path)?;
        java_lock::lock(&file)?;
        Ok(Box::new(OsFile { file, unlock: Some(java_lock::unlock) }))
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = fs::File::open(path)?;
        file.try_lock()?;
        Ok(Box::new(OsFile { file, unlock: Some(fs::File::unlock) }))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn version(&self, path: &Path) -> io::Result<Version> {
        let file = fs::metadata(path)?;
        Ok([file.ino(), file.size(), file.mtime().cast_unsigned(), file.mtime_nsec().cast_unsigned()])
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        // Each sync waits for the device, so thousands of queue files take seconds one by one.
        #[cfg(target_os = "linux")]
        if paths.len() > 256 {
            let devices = paths.iter().map(|path| Ok((fs::metadata(path)?.dev(), path)));
            let devices = devices.collect::<io::Result<std::collections::BTreeMap<_, _>>>()?;
            return devices.values().try_for_each(|path| Ok(rustix::fs::syncfs(fs::File::open(path)?)?));
        }
        paths.iter().try_for_each(|path| fs::File::open(path)?.sync_data())
    }

    fn usage(&self, path: &Path) -> io::Result<Usage> {
        let stats = rustix::fs::statvfs(path)?;
        let used_bytes = stats.f_blocks.saturating_sub(stats.f_bfree).saturating_mul(stats.f_frsize);
        let capacity_bytes = used_bytes.saturating_add(stats.f_bavail.saturating_mul(stats.f_frsize));
        Ok(Usage { used_bytes, capacity_bytes })
    }
}

impl File for OsFile {
    fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.file.read_at(buffer, offset) {
                Ok(0) => break,
                Ok(count) => {
                    offset += count as u64;
                    buffer = &mut buffer[count..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        matches!((self.file.metadata().map(identity), fs::metadata(path).map(identity)), (Ok(own), Ok(it)) if own == it)
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        drop(self.unlock.map(|unlock| unlock(&self.file)));
    }
}

fn create(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// A lock that conflicts with Java's, which is `fcntl`'s `F_SETLK`. That kind itself will not do: a process loses it
/// when it closes any descriptor of the file, as any code that reads or syncs the file does.
#[cfg(target_os = "linux")]
mod java_lock {
    use std::{fs, io};

    use nix::fcntl::{FcntlArg, fcntl};
    use nix::libc;

    pub(super) fn lock(file: &fs::File) -> io::Result<()> {
        set(file, libc::F_WRLCK)
    }

    pub(super) fn unlock(file: &fs::File) -> io::Result<()> {
        set(file, libc::F_UNLCK)
    }

    fn set(file: &fs::File, kind: libc::c_int) -> io::Result<()> {
        let whole = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&whole)).map(drop)?)
    }
}

/// On macOS and the BSDs, `flock` conflicts with Java's `fcntl` lock, and belongs to one descriptor.
#[cfg(not(target_os = "linux"))]
mod java_lock {
    use std::{fs, io};

    pub(super) fn lock(file: &fs::File) -> io::Result<()> {
        Ok(file.try_lock()?)
    }

    pub(super) fn unlock(file: &fs::File) -> io::Result<()> {
        file.unlock()
    }
}
