//! Opening a data directory with the settings that it was written with.

use std::ops::Range;

use ogive_core::broker::BrokerConfig;

use crate::checkpoint::{Checkpoint, Settings};
use crate::directory::Directory;
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::segments::FileSize;
use crate::{Options, queues, recovery, takeover};

/// Locks a directory that holds data.
pub(super) fn lock(options: Options) -> Result<(Directory, Lock)> {
    let directory = existing(options)?;
    let lock = recovery::lock_existing(&directory)?;
    Ok((as_written(&directory, Checkpoint::read(&directory)?.as_ref())?, lock))
}

/// The directory, unless it holds no data.
pub(super) fn existing(options: Options) -> Result<Directory> {
    let directory = Directory::new(options)?;
    let log = directory.log();
    if log.list()?.is_empty() && directory.list(&directory.topics())?.is_empty() {
        let root = &directory.options().root;
        let log = log.folder();
        return Err(Error::new(
            ErrorKind::Options,
            format!("{root:?} is not a data directory: there is no log in {log:?}"),
        ));
    }
    Ok(directory)
}

/// From the start of the log's first file to the end of its last.
pub(super) fn log_extent(directory: &Directory) -> Result<Range<u64>> {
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
pub(super) fn as_written(directory: &Directory, checkpoint: Option<&Checkpoint>) -> Result<Directory> {
    let mut options = directory.options().clone();
    let Some(checkpoint) = checkpoint else {
        let largest = |files: Vec<FileSize>| files.iter().map(|file| file.size).max();
        let queue_files = takeover::queue_file_sizes(directory, &queues::list(directory)?)?;
        options.log_file_size = largest(directory.log().sizes()?).unwrap_or(options.log_file_size);
        options.queue_file_size = largest(queue_files).unwrap_or(options.queue_file_size);
        return Directory::new(options);
    };
    options.log_file_size = checkpoint.log_file_size;
    options.queue_file_size = checkpoint.queue_file_size;
    let has_defaults = Settings::of(&options) == Settings::of(&Options::new("", &BrokerConfig::default()));
    if let Some(settings) = checkpoint.settings.clone().filter(|_| has_defaults) {
        settings.apply_to(&mut options);
    }
    Directory::new(options)
}
