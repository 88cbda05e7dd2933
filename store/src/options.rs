//! The settings of a store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ogive_core::broker::{BrokerConfig, StoreConfig};

use crate::disk::{Disk, OsDisk};
use crate::error::{Error, ErrorKind, Result};

/// The size of one entry in a queue's file.
pub(crate) const QUEUE_ENTRY_SIZE: u64 = 20;

/// Where a store lives, and the broker's settings for it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) root: PathBuf,
    pub(crate) log_directory: PathBuf,
    pub(crate) log_file_size: u64,
    pub(crate) queue_file_size: u64,
    pub(crate) delay_levels: Vec<Duration>,
    pub(crate) config: StoreConfig,
}

impl Options {
    /// A store in `root` for a broker with these settings. `root` stands in for their
    /// [`root_dir`](StoreConfig::root_dir), which the caller may have overridden.
    pub fn new(root: impl Into<PathBuf>, broker: &BrokerConfig) -> Self {
        let root = root.into();
        let config = broker.store().clone();
        Self {
            disk: Arc::new(OsDisk),
            log_directory: config.log_dir.as_ref().map_or_else(|| root.join("commitlog"), PathBuf::from),
            root,
            log_file_size: config.log_file_size.into(),
            // Apache's broker rounds it up too.
            queue_file_size: u64::from(config.queue_file_size).next_multiple_of(QUEUE_ENTRY_SIZE),
            delay_levels: broker.delay_levels().to_vec(),
            config,
        }
    }

    /// Uses `disk` in place of the operating system's files.
    pub fn disk(self, disk: impl Disk + 'static) -> Self {
        Self { disk: Arc::new(disk), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        const JAVA_INT_MAX: u128 = i32::MAX as u128;
        let settings = [
            ("mappedFileSizeCommitLog", self.log_file_size.into(), 4096),
            ("mappedFileSizeConsumeQueue", self.queue_file_size.into(), QUEUE_ENTRY_SIZE.into()),
            ("maxHashSlotNum", self.config.index_slots.into(), 1),
            ("maxIndexNum", self.config.index_entries.into(), 2),
            ("flushIntervalCommitLog", self.config.flush_interval.as_millis(), 1),
        ];
        match settings.into_iter().find(|(_, value, least)| !(*least..=JAVA_INT_MAX).contains(value)) {
            Some((key, value, least)) => {
                let message = format!("{key} is {value}, but must be from {least} to {JAVA_INT_MAX}");
                Err(Error::new(ErrorKind::Options, message))
            }
            None => Ok(()),
        }
    }
}
