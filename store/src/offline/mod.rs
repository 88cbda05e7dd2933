//! Checking, repairing and copying a data directory, outside any server.

mod backup;
mod queue_check;
mod repair;
mod report;
mod verify;

pub use backup::{Backup, backup};
pub use repair::{Repair, drop_damaged, repair};
pub use report::{Problem, Report};
pub use verify::verify;

use std::ops::Range;

use ogive_core::broker::BrokerConfig;

use crate::checkpoint::{Checkpoint, Settings};
use crate::directory::{Directory, OpenFile};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::segments::FileSize;
use crate::{Options, recovery, takeover};

/// Locks a directory that holds data.
fn open(options: Options) -> Result<(Directory, Lock)> {
    let directory = existing(options)?;
    let lock = recovery::lock_existing(&directory)?;
    Ok((as_written(&directory, Checkpoint::read(&directory)?.as_ref())?, lock))
}

fn existing(options: Options) -> Result<Directory> {
    let directory = Directory::new(options)?;
    let log = directory.log();
    if log.list()?.is_empty() && directory.list(&directory.topics())?.is_empty() {
        let (root, log) = (&directory.options().root, log.folder());
        return Err(Error::new(
            ErrorKind::Options,
            format!("{root:?} is not a data directory: there is no log in {log:?}"),
        ));
    }
    Ok(directory)
}

/// From the start of the log's first file to the end of its last.
fn log_extent(directory: &Directory) -> Result<Range<u64>> {
    let log = directory.log();
    let starts = log.list()?;
    let (Some(&first), Some(&last)) = (starts.first(), starts.last()) else {
        let message = format!("there is no log in {:?}: give the settings that move it", log.folder());
        return Err(Error::new(ErrorKind::Options, message));
    };
    Ok(first..log.file_end(last))
}

/// The directory with the file sizes that it was written with. Its index and delay levels are taken from it too,
/// unless the options change one of those.
fn as_written(directory: &Directory, checkpoint: Option<&Checkpoint>) -> Result<Directory> {
    let mut options = directory.options().clone();
    let Some(checkpoint) = checkpoint else {
        let largest = |files: Vec<FileSize>| files.iter().map(|file| file.size).max();
        let queue_files = takeover::queue_file_sizes(directory, &takeover::list_queues(directory)?)?;
        options.log_file_size = largest(directory.log().sizes()?).unwrap_or(options.log_file_size);
        options.queue_file_size = largest(queue_files).unwrap_or(options.queue_file_size);
        return Directory::new(options);
    };
    (options.log_file_size, options.queue_file_size) = (checkpoint.log_file_size, checkpoint.queue_file_size);
    let has_defaults = Settings::of(&options) == Settings::of(&Options::new("", &BrokerConfig::default()));
    if let Some(settings) = checkpoint.settings.clone().filter(|_| has_defaults) {
        settings.apply_to(&mut options);
    }
    Directory::new(options)
}

/// Copies `range` of a file to the start of another, in which runs of zeros take no space. `copied` is told each
/// position reached.
fn copy_sparse(original: &OpenFile, copy: &OpenFile, range: Range<u64>, mut copied: impl FnMut(u64)) -> Result<()> {
    const CHUNK_SIZE: u64 = 256 << 10;
    let zeros = vec![0; CHUNK_SIZE.min(range.end - range.start) as usize];
    let mut chunk = zeros.clone();
    for position in range.clone().step_by(CHUNK_SIZE as usize) {
        chunk.truncate(CHUNK_SIZE.min(range.end - position) as usize);
        original.read(position, &mut chunk)?;
        if !zeros.starts_with(&chunk) {
            copy.write(position - range.start, &chunk)?;
        }
        copied(position + chunk.len() as u64);
    }
    Ok(())
}
