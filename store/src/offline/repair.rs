//! Making a directory sound again.

use std::path::PathBuf;

use super::queue_check::Loss;
use super::sparse_copy::copy_sparse;
use super::verify::{Inspection, inspect};
use super::{Report, open};
use crate::checkpoint::Checkpoint;
use crate::directory::{Directory, Unsynced, if_exists};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::{Options, Store, documents, filler, recovery};

/// What [`repair`] or [`drop_damaged`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// The state of the directory beforehand.
    pub before: Report,
    /// The folder that holds what was taken out of the log, if anything was.
    pub kept_in: Option<PathBuf>,
}

/// Rebuilds the queues and the index from the log, and restores each damaged document that has a sound copy.
///
/// If the log itself is damaged, `cut_at` must be the [`Report::log_end`] that [`verify`](crate::verify) gives:
/// everything from there on is then taken out of the store, sound records included, and kept in a folder beside it.
/// Otherwise nothing is changed and the error says so. [`drop_damaged`] gives up less.
pub fn repair(options: Options, cut_at: Option<u64>) -> Result<Repair> {
    let (directory, mut lock) = open::lock(options)?;
    let Inspection { report: before, mut checkpoint, .. } = inspect(&directory)?;
    let Report { log_end, damaged_records, records_after_damage, .. } = before;
    match (&before.log_damage, cut_at) {
        (Some(problem), _) if cut_at != Some(log_end) => {
            let message = format!(
                "{problem}; nothing was changed, since the log must first lose its damaged records ({damaged_records}) \
                with --drop-damaged, or {records_after_damage} sound ones too with --cut-at {log_end}"
            );
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        (None, Some(_)) => return Err(Error::new(ErrorKind::Options, "the log is not damaged, so nothing was cut")),
        _ => {}
    }

    recovery::create_folders(&directory, &mut lock)?;
    let kept_in = cut_at.map(|offset| keep_files_from(&directory, offset)).transpose()?;
    checkpoint.synced = checkpoint.synced.min(log_end);
    rebuild(&directory, lock, checkpoint, log_end)?;
    Ok(Repair { before, kept_in })
}

/// Like [`repair`], but takes only the damaged records out of the log, and keeps their bytes in a folder beside it.
/// Every other message keeps its log offset and its position in its queue.
///
/// `announce` gets the report before anything is changed. [`Report::damaged_records`] says how many records go.
pub fn drop_damaged(options: Options, announce: impl FnOnce(&Report)) -> Result<Repair> {
    let (directory, mut lock) = open::lock(options)?;
    // A log that the settings move elsewhere must not count as lost.
    open::log_extent(&directory)?;
    let Inspection { report: before, checkpoint, losses, lost_tail } = inspect(&directory)?;
    announce(&before);

    recovery::create_folders(&directory, &mut lock)?;
    let mut kept_in = lost_tail.map(|offset| keep_files_from(&directory, offset)).transpose()?;
    if !losses.is_empty() {
        kept_in = Some(keep_losses(&directory, &losses)?);
    }
    let mut unsynced = Unsynced::default();
    losses.into_iter().try_for_each(|loss| filler::write(&directory, loss.range, loss.store_ms, &mut unsynced))?;
    unsynced.sync(&directory)?;
    rebuild(&directory, lock, checkpoint, lost_tail.unwrap_or(u64::MAX))?;
    Ok(Repair { before, kept_in })
}

/// Makes the queues and the index anew, for a log that ends at `log_end` or sooner.
fn rebuild(directory: &Directory, lock: Lock, mut checkpoint: Checkpoint, log_end: u64) -> Result<()> {
    let mut deletions = documents::load_deletions(directory)?;
    documents::cut_deletions(directory, &mut deletions, log_end)?;

    recovery::mark_running(directory)?;
    checkpoint.rewind_queues(directory)?;
    // After a cut, the queues are meant to end sooner.
    checkpoint.former.take_if(|former| former.queued > log_end);
    checkpoint.rewind_index(&[]);
    checkpoint.newest_time = 0;
    checkpoint.install(directory, &lock)?;
    directory.empty_folder(&directory.topics())?;
    directory.empty_folder(&directory.path("index"))?;
    Store::open_locked(directory, lock)?.0.close()
}

/// Copies the log files from the one that holds `offset` on into a new folder, and gives that folder.
fn keep_files_from(directory: &Directory, offset: u64) -> Result<PathBuf> {
    let mut unsynced = Unsynced::default();
    let folder = new_folder(directory, "cut", offset, &mut unsynced)?;
    let log = directory.log();
    for start in log.list()?.into_iter().filter(|&start| log.file_end(start) > offset) {
        let original = directory.open(log.path(start))?;
        let copy = directory.create(folder.join(format!("{start:020}")), original.size()?)?;
        copy_sparse(&original, &copy, 0..original.size()?, |_| ())?;
        unsynced.add(copy.path().into());
    }
    unsynced.sync(directory).map(|()| folder)
}

/// Copies each loss to a file that is named after its log offset, in a new folder, and gives that folder.
fn keep_losses(directory: &Directory, losses: &[Loss]) -> Result<PathBuf> {
    let mut unsynced = Unsynced::default();
    let folder = new_folder(directory, "dropped", losses[0].range.start, &mut unsynced)?;
    let log = directory.log();
    for Loss { range, .. } in losses {
        let Some(original) = if_exists(directory.open(log.path(range.start)))? else { continue };
        let copy = directory.create(folder.join(format!("{:020}", range.start)), range.end - range.start)?;
        let file_start = log.file_start(range.start);
        copy_sparse(&original, &copy, range.start - file_start..range.end - file_start, |_| ())?;
        unsynced.add(copy.path().into());
    }
    unsynced.sync(directory).map(|()| folder)
}

fn new_folder(directory: &Directory, kind: &str, offset: u64, unsynced: &mut Unsynced) -> Result<PathBuf> {
    let taken = directory.list(&directory.ogive_file(""))?;
    let name = (1..).map(|number| format!("{kind}-{number}-at-{offset}")).find(|name| !taken.contains(name));
    let folder = directory.ogive_file(&name.unwrap_or_default());
    directory.create_folder(&folder, unsynced)?;
    unsynced.add(folder.clone());
    Ok(folder)
}
