//! Copying a data directory while its server runs.
//!
//! The log only grows at its end and loses files at its start, so it can be copied at any time. A cut is the
//! exception, and fails the backup. The queues and the index change in place,
//! so they are not copied: they are built from the copy's log.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ogive_core::storage::ReplicaFile;

use super::open::{self, log_extent};
use super::sparse_copy::copy_sparse;
use crate::checkpoint::Checkpoint;
use crate::directory::{Directory, OpenFile, Unsynced, if_exists};
use crate::documents::{self, Document};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::progress::Progress;
use crate::{Options, Store, format, job, recovery, replica_files};

/// How many log files are opened ahead of the one being copied. Retention cannot take an open file away.
const MAX_OPEN_FILES: usize = 128;
/// These documents define topics and groups. The others hold progress, such as consumer offsets.
///
/// A running broker moves changes from each of the first two into the later ones, so they are read in this order.
const DEFINITIONS: [&str; 4] = ["ogiveCatalog1.json", "ogiveCatalog2.json", "topics.json", "subscriptionGroup.json"];

/// What [`backup`] has copied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backup {
    /// The log offset at which the copy's log starts.
    pub log_start: u64,
    /// The log offset at which it ends.
    pub log_end: u64,
    /// How many messages its queues hold, those of the broker's own topics included.
    pub messages: u64,
    /// How many places in the log are damaged, in the directory as in its copy. Their messages may be counted above.
    pub damaged_places: u64,
}

/// Copies a data directory of Ogive's to `destination`, which must be missing or empty. A server may be using the
/// directory, and is not disturbed.
///
/// The copy is a cleanly closed data directory, with its log in `commitlog`. It holds every message that was
/// acknowledged, and had not expired, when this began. Progress is logged. A copy that was not finished does not open.
///
/// In controller mode it has the log's epochs and not the broker's id, under which an old log could be elected.
///
/// # Errors
///
/// If Apache's broker was the last to use the directory, if `destination` is in use or lies inside it, if the server
/// cuts its log meanwhile, or if a file cannot be read or written.
pub fn backup(options: Options, destination: impl Into<PathBuf>) -> Result<Backup> {
    let source = open::existing(options)?;
    format::check(&source)?;
    let Some(checkpoint) = Checkpoint::read(&source)? else {
        let root = &source.options().root;
        let message = format!(
            "{root:?} has no sound checkpoint of Ogive's, as after Apache's broker has run there: \
            stop the server and copy the files, or let Ogive start there first"
        );
        return Err(Error::new(ErrorKind::Options, message));
    };
    let source = open::as_written(&source, Some(&checkpoint))?;
    let mut checkpoint = checkpoint.with_newest_sync(&source)?;
    log_extent(&source)?;
    let copy = empty_copy(&source, destination.into())?;
    format::mark_unfinished(&copy)?;
    let mut lock = Lock::take(&copy)?;
    recovery::create_folders(&copy, &mut lock)?;

    // Progress is read before the log, so that it cannot be ahead of it. Definitions are read after, so that every
    // message has its topic.
    documents::save_deletions(&copy, &documents::read_deletions(&source)?.0)?;
    for document in documents::read_all(&source)?.iter().filter(|it| !DEFINITIONS.contains(&it.name())) {
        copy_document(&source, &copy, document)?;
    }
    let copied = copy_log(&source, &copy, checkpoint.synced).and_then(|()| copy_epochs(&source, &copy));
    check_uncut(&source, &checkpoint).and(copied)?;
    for name in DEFINITIONS {
        copy_document(&source, &copy, &Document::read(&source, source.path("config").join(name))?)?;
    }

    checkpoint.rewind_queues(&copy)?;
    checkpoint.rewind_index(&[]);
    copy.sync_ancestors()?;
    checkpoint.install(&copy, &lock)?;
    let (store, recovered) = Store::open_locked(&copy, lock)?;
    let damaged_places = store.damaged_places();
    store.close()?;
    format::mark_finished(&copy)?;
    Ok(Backup {
        log_start: copy.log().list()?.first().map_or(0, |&first| first),
        log_end: recovered.log_end().unwrap_or(0),
        messages: recovered.queues().iter().map(|(_, bounds)| bounds.max - bounds.min).sum(),
        damaged_places,
    })
}

fn empty_copy(source: &Directory, root: PathBuf) -> Result<Directory> {
    let refuse = |reason| Err(Error::new(ErrorKind::Options, format!("cannot back up to {root:?}: {reason}")));
    if lies_in(source, &root)? {
        return refuse("it lies inside the data directory");
    }
    // A path with `..` in it leads somewhere only once its folders exist.
    source.create_folder(&root, &mut Unsynced::default())?;
    // A new file system has this folder and nothing else.
    if source.list(&root)?.iter().any(|name| name != "lost+found") || lies_in(source, &root)? {
        return refuse("it is not empty");
    }
    let mut options = Options { log_directory: root.join("commitlog"), root, ..source.options().clone() };
    options.config.epoch_file = None;
    options.config.identity_file = None;
    Directory::new(options)
}

fn lies_in(source: &Directory, path: &Path) -> Result<bool> {
    let options = source.options();
    for ancestor in path.ancestors().map(|ancestor| Path::new(".").join(ancestor)) {
        if let Some(real) = if_exists(source.resolve(&ancestor))? {
            let [root, log] = [&options.root, &options.log_directory].map(|folder| source.resolve(folder));
            return Ok(real.starts_with(root?) || real.starts_with(log?));
        }
    }
    Ok(false)
}

fn copy_document(source: &Directory, copy: &Directory, document: &Document) -> Result<()> {
    let Ok(relative) = document.path.strip_prefix(&source.options().root) else { return Ok(()) };
    document.sound_content()?.map_or(Ok(()), |content| documents::save(copy, &copy.path(relative), content))
}

/// Comes after the log, so that every record has its epoch. A broker drops those that start past its log's end.
fn copy_epochs(source: &Directory, copy: &Directory) -> Result<()> {
    let epochs = replica_files::read_epochs(source)?;
    epochs.sound_content()?.map_or(Ok(()), |epochs| replica_files::save(copy, ReplicaFile::Epochs, epochs))
}

/// Fails if the log was cut since `earlier`, as the copy may then have records from both before and after.
fn check_uncut(source: &Directory, earlier: &Checkpoint) -> Result<()> {
    if Checkpoint::read(source)?.is_some_and(|it| it.cut_count != earlier.cut_count) {
        let message = "the server has cut its log during the backup: remove the copy and make another";
        return Err(Error::new(ErrorKind::Io(io::ErrorKind::Interrupted), message));
    }
    Ok(())
}

/// Copies the files that the log has now. The last may grow meanwhile, and recovery finds where its copy ends.
fn copy_log(source: &Directory, copy: &Directory, synced: u64) -> Result<()> {
    let mut files = OpenLog { directory: source, extent: log_extent(source)?, files: VecDeque::new() };
    let mut unsynced = Unsynced::default();
    let Range { start: mut next, end } = files.extent.clone();
    let mut progress = Progress::new("copying the log", next..synced.max(source.log().file_start(end - 1))).announced();
    while let Some((start, original)) = files.pop_oldest()? {
        if start > next {
            // Retention has overtaken the copy, so the files before this one have expired too.
            job::remove(copy, &copy.log().paths_before(start)?)?;
            unsynced = Unsynced::default();
        }
        let file = copy.create(copy.log().path(start), source.options().log_file_size)?;
        copy_sparse(&original, &file, 0..original.size()?, |position| progress.reach(start + position))?;
        next = source.log().file_end(start);
        copy.log().note_written(start..next, &mut unsynced);
    }
    unsynced.sync(copy)
}

/// The oldest files of a log that are still to be copied.
struct OpenLog<'a> {
    directory: &'a Directory,
    /// The part of the log whose files are still to be opened.
    extent: Range<u64>,
    files: VecDeque<(u64, OpenFile)>,
}

impl OpenLog<'_> {
    fn pop_oldest(&mut self) -> Result<Option<(u64, OpenFile)>> {
        let log = self.directory.log();
        while self.files.len() < MAX_OPEN_FILES && !self.extent.is_empty() {
            let start = self.extent.start;
            self.extent.start = log.file_end(start);
            if let Some(file) = if_exists(self.directory.open(log.path(start)))? {
                self.files.push_back((start, file));
                continue;
            }
            let remaining = log_extent(self.directory)?;
            if remaining.start < start {
                let message = format!("{:?} is missing from the log; see `ogive store repair`", log.path(start));
                return Err(Error::new(ErrorKind::Damaged, message));
            }
            // The file has expired. The copy needs one at least, even if all that were listed have.
            self.extent = remaining.start..self.extent.end.max(log.file_end(remaining.start));
        }
        Ok(self.files.pop_front())
    }
}
