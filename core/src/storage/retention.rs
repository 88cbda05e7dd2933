//! When a store removes old records.

use alloc::vec::Vec;
use core::time::Duration;

/// When a store removes old records, and when it refuses new ones. Unlike its other settings, these can change while it
/// runs. A store in memory goes only by `keep_for`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetentionPolicy {
    /// How long after it was stored a record expires.
    pub keep_for: Duration,
    /// The hours of the day, in UTC, at which expired records are removed.
    pub delete_hours: Vec<u8>,
    /// The disk use, in percent, above which they are removed at any hour.
    pub clean_percent: u8,
    /// Whether records that have not expired are removed when the disk is nearly full.
    pub force_clean: bool,
    /// The disk use, in percent, above which that happens.
    pub force_clean_percent: u8,
    /// The disk use, in percent, above which appends are refused.
    pub full_percent: u8,
}
