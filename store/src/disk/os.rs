//! The operating system's files.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::FlockOperation::NonBlockingLockExclusive;
use rustix::io::Errno;

use super::{Disk, File, Usage};

#[derive(Debug)]
pub(crate) struct OsDisk;

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    /// The folder of a lock file, itself locked.
    _folder: Option<fs::File>,
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OsFile { file: fs::File::open(path)?, _folder: None }))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OsFile { file: create(path)?, _folder: None }))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn File>> {
        // Java takes an `fcntl` lock, which `flock` would not conflict with. But that lock belongs to the process,
        // and closing any handle on the file drops it. So a second store in this process is stopped at the folder.
        let folder = fs::File::open(path.with_file_name("."))?;
        rustix::fs::flock(&folder, NonBlockingLockExclusive)?;
        let file = create(path)?;
        rustix::fs::fcntl_lock(&file, NonBlockingLockExclusive)
            .map_err(|errno| if errno == Errno::ACCESS { Errno::WOULDBLOCK } else { errno })?;
        Ok(Box::new(OsFile { file, _folder: Some(folder) }))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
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
            use std::os::unix::fs::MetadataExt;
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
                Ok(count) => (offset, buffer) = (offset + count as u64, &mut buffer[count..]),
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
}

fn create(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).create(true).truncate(false).open(path)
}
