//! Reading all of a directory, to find what is damaged.

use std::ops::Range;

use ogive_core::storage::Damage;

use super::queue_check::{Loss, QueueCheck};
use super::{Problem, Report, open};
use crate::checkpoint::Checkpoint;
use crate::directory::Directory;
use crate::documents::{self, Document};
use crate::error::Result;
use crate::progress::Progress;
use crate::scan::{self, Scanned, Stop};
use crate::{Leftovers, Options, filler, replica_files, takeover};

/// A [`Report`], and what a repair needs besides.
#[derive(Debug)]
pub(super) struct Inspection {
    pub(super) report: Report,
    pub(super) checkpoint: Checkpoint,
    /// In the order of the log.
    pub(super) losses: Vec<Loss>,
    /// Where the log ends, if Apache's checkpoint says that more had reached the disk.
    pub(super) lost_tail: Option<u64>,
}

/// Reads the whole log and the documents, and compares each queue entry with its record. It changes nothing.
///
/// The sizes of the log and queue files are taken from the directory, not from `options`.
///
/// # Errors
///
/// If a server is using the directory, or if it cannot be read. Damage is no error, and goes into the report.
pub fn verify(options: Options) -> Result<Report> {
    let (directory, _lock) = open::lock(options)?;
    Ok(inspect(&directory)?.report)
}

pub(super) fn inspect(directory: &Directory) -> Result<Inspection> {
    let (mut checkpoint, end, has_lost_tail) = find_end(directory)?;
    let log_start = log_start(directory, &checkpoint)?;
    let (deletions, deletions_document) = documents::read_deletions(directory)?;
    checkpoint.forget_deleted(&deletions, log_start);

    let mut queues = QueueCheck::new(directory, &checkpoint, log_start..end.offset)?;
    let mut progress = Progress::new("checking the log", log_start..end.offset);
    let mut sound_records = 0;
    let mut store_ms = 0;
    let mut losses = Vec::new();
    scan::walk(directory, log_start..end.offset, |scanned| {
        progress.reach(scanned.log_offset());
        match scanned {
            Scanned::Record(record) if filler::is_filler(record) => {}
            Scanned::Record(record) => {
                sound_records += 1;
                store_ms = record.store_time();
                queues.confirm(record)?;
            }
            Scanned::Damaged(it, _) => {
                losses.push(Loss { range: it.range, reason: it.damage.to_string(), store_ms, entries: 0 });
            }
        }
        Ok(())
    })?;
    let (queue_damage, misplaced) = queues.finish(&mut losses)?;
    sound_records -= misplaced.len() as u64;
    losses.extend(misplaced);
    losses.sort_unstable_by_key(|loss| loss.range.start);

    let log = directory.log();
    let (log_end, log_damage, records) = match losses.first() {
        Some(Loss { range, reason, .. }) => (
            range.start,
            Some(Problem::at(&log, range.start, reason)),
            count_records(directory, log_start..range.start)?,
        ),
        None => (end.offset, has_lost_tail.then(|| Problem::at(&log, end.offset, end.damage)), sound_records),
    };
    // Damage that reaches the end of its file may have hit only the end marker.
    let records_in = |loss: &Loss| loss.entries.max((loss.range.end < log.file_end(loss.range.start)).into());
    let mut documents = documents::read_all(directory)?;
    documents.extend([deletions_document, replica_files::read_epochs(directory)?]);
    let report = Report {
        records,
        log_start,
        log_end,
        log_damage,
        damaged_records: losses.iter().map(records_in).sum::<u64>() + u64::from(has_lost_tail),
        records_after_damage: sound_records - records,
        queue_damage,
        document_damage: documents.iter().filter_map(document_problem).collect(),
        torn_tail: (!has_lost_tail && end.damage != Damage::Magic).then(|| Problem::at(&log, end.offset, end.damage)),
        leftovers: Leftovers::count(directory, log_start..end.offset)?,
    };
    Ok(Inspection { report, checkpoint, losses, lost_tail: has_lost_tail.then_some(end.offset) })
}

/// Gives the checkpoint, what follows the log's last record, and whether more had reached the disk.
fn find_end(directory: &Directory) -> Result<(Checkpoint, Stop, bool)> {
    let Some(checkpoint) = Checkpoint::load(directory)? else {
        return takeover::survey(directory).map(|survey| (survey.checkpoint, survey.end, survey.has_lost_tail));
    };
    let synced = checkpoint.synced.max(log_start(directory, &checkpoint)?);
    Ok((checkpoint, scan::until_damage(directory, synced, synced, |_| ())?, false))
}

fn log_start(directory: &Directory, checkpoint: &Checkpoint) -> Result<u64> {
    Ok(directory.log().list()?.first().map_or(0, |&first| first).max(checkpoint.log_start))
}

fn count_records(directory: &Directory, range: Range<u64>) -> Result<u64> {
    let mut count = 0;
    scan::walk(directory, range, |scanned| {
        count += u64::from(matches!(scanned, Scanned::Record(record) if !filler::is_filler(record)));
        Ok(())
    })?;
    Ok(count)
}

fn document_problem(document: &Document) -> Option<Problem> {
    let outlook = if document.fallback().is_some() { "its .bak is sound" } else { "it has no sound .bak" };
    let reason = format!("{}; {outlook}", document.damage.as_ref()?);
    Some(Problem { file: document.path.clone(), position: 0, reason })
}
