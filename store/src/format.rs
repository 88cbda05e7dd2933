//! The number of a directory's format, by which one release knows that it cannot read what a later one has written.
//!
//! It has a file of its own, since it must hold when the checkpoint does not: once Apache's broker has run, and once
//! a later release has changed the checkpoint's shape.

use crate::directory::Directory;
use crate::error::{Error, ErrorKind, Result};

/// Rises with each change that an earlier release would misread. A directory without the file has format 1.
///
/// | Format | What it adds |
/// |---|---|
/// | 2 | Cancellations of timers. An earlier release would deliver those timers |
const FORMAT: u32 = 2;
const FILE: &str = "format";
/// Lies in a backup until that is whole.
const UNFINISHED: &str = "unfinished-backup";

/// Comes right after the lock is taken, so that a directory which is refused is not changed.
pub(crate) fn check(directory: &Directory) -> Result<()> {
    if directory.read(directory.path(UNFINISHED))?.is_some() {
        let root = &directory.options().root;
        return Err(Error::new(
            ErrorKind::Damaged,
            format!("{root:?} is a backup that was not finished: make another"),
        ));
    }
    read(directory).map(drop)
}

/// Marks an older directory with this release's format. It must come before anything new is written there.
pub(crate) fn raise(directory: &Directory) -> Result<()> {
    if read(directory)? < FORMAT { save(directory) } else { Ok(()) }
}

/// The directory's format, if this release can read that.
fn read(directory: &Directory) -> Result<u32> {
    let path = directory.ogive_file(FILE);
    let Some(content) = directory.read(path.clone())? else { return Ok(1) };
    match String::from_utf8_lossy(&content).trim().parse::<u32>() {
        Ok(found @ 1..=FORMAT) => Ok(found),
        Ok(found @ 1..) => {
            let message = format!(
                "{:?} is in format {found}, and this release of Ogive reads up to format {FORMAT}: use a later one",
                directory.options().root
            );
            Err(Error::new(ErrorKind::NewerFormat, message))
        }
        _ => {
            let message = format!(
                "{path:?} is damaged: it must hold a format's number, which is {FORMAT} in this release; write that, or remove the file"
            );
            Err(Error::new(ErrorKind::Damaged, message))
        }
    }
}

pub(crate) fn save(directory: &Directory) -> Result<()> {
    directory.replace(&[&directory.ogive_file(FILE)], format!("{FORMAT}\n").as_bytes())
}

pub(crate) fn mark_unfinished(directory: &Directory) -> Result<()> {
    directory.sync_parent_of(directory.create(directory.path(UNFINISHED), 0)?.path())
}

pub(crate) fn mark_finished(directory: &Directory) -> Result<()> {
    directory.remove(&directory.path(UNFINISHED))?;
    directory.sync_parent_of(&directory.path(UNFINISHED))
}
