//! One long run of bytes, kept as a folder of equal files, each named after the offset of its first byte. The log is
//! one, and so is each queue.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::directory::{Directory, OpenFile, Unsynced};
use crate::error::{Error, Result};

/// Keeps at most one file open for reading and one for writing, so open files do not grow with the store.
#[derive(Debug)]
pub(crate) struct Segments {
    directory: Directory,
    folder: PathBuf,
    file_size: u64,
    reading: Option<(u64, OpenFile)>,
    writing: Option<(u64, OpenFile)>,
}

#[derive(Debug)]
pub(crate) struct FileSize {
    path: PathBuf,
    start: u64,
    pub(crate) size: u64,
}

/// Checks that `files` were made with the `configured` size. If one has it, then a shorter one is only damaged.
pub(crate) fn check_sizes(files: &[FileSize], configured: u64, setting: &str) -> Result<()> {
    let is_in_use = files.iter().any(|file| file.size == configured);
    match files.iter().find(|file| !is_in_use || file.size > configured || file.start % configured != 0) {
        Some(file) => Err(Error::wrong_size(&file.path, file.size, configured, setting)),
        None => Ok(()),
    }
}

impl Directory {
    /// The files of the commit log.
    pub(crate) fn log(&self) -> Segments {
        Segments::new(self.clone(), self.options().log_directory.clone(), self.options().log_file_size)
    }

    /// The files of one queue.
    pub(crate) fn queue(&self, topic: &str, id: u32) -> Segments {
        Segments::new(self.clone(), self.topics().join(topic).join(id.to_string()), self.options().queue_file_size)
    }
}

impl Segments {
    pub(crate) fn new(directory: Directory, folder: PathBuf, file_size: u64) -> Self {
        Self { directory, folder, file_size, reading: None, writing: None }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn file_start(&self, offset: u64) -> u64 {
        offset - offset % self.file_size
    }

    pub(crate) fn file_end(&self, offset: u64) -> u64 {
        self.file_start(offset) + self.file_size
    }

    /// The file that holds `offset`.
    pub(crate) fn path(&self, offset: u64) -> PathBuf {
        self.folder.join(format!("{:020}", self.file_start(offset)))
    }

    /// The files that `range` touches.
    pub(crate) fn paths(&self, range: Range<u64>) -> impl Iterator<Item = PathBuf> {
        self.pieces(range).map(|piece| self.path(piece.start))
    }

    /// The files that exist and lie wholly before `offset`, oldest first.
    pub(crate) fn paths_before(&self, offset: u64) -> Result<Vec<PathBuf>> {
        Ok(self.list()?.into_iter().filter(|&start| self.file_end(start) <= offset).map(|it| self.path(it)).collect())
    }

    /// The files that exist and start after `offset`, newest first.
    pub(crate) fn paths_after(&self, offset: u64) -> Result<Vec<PathBuf>> {
        Ok(self.list()?.into_iter().rev().take_while(|&start| start > offset).map(|it| self.path(it)).collect())
    }

    /// The start of each file that exists, in order. Stray names are ignored.
    pub(crate) fn list(&self) -> Result<Vec<u64>> {
        let names = self.directory.list(&self.folder)?;
        let starts = names.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse::<i64>().ok());
        Ok(starts.filter_map(|start| start.try_into().ok()).collect())
    }

    /// Each file that exists, with its start and its size, whatever size is configured. An empty one was only begun,
    /// and is left out.
    pub(crate) fn sizes(&self) -> Result<Vec<FileSize>> {
        let mut sizes = Vec::new();
        for start in self.list()? {
            let path = self.folder.join(format!("{start:020}"));
            let size = self.directory.open(path.clone())?.size()?;
            sizes.extend((size > 0).then_some(FileSize { path, start, size }));
        }
        Ok(sizes)
    }

    pub(crate) fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        for piece in self.pieces(offset..offset + buffer.len() as u64) {
            let start = self.file_start(piece.start);
            let file = match self.reading.take_if(|(open, _)| *open == start) {
                Some((_, file)) => file,
                None => self.directory.open(self.path(start))?,
            };
            let (_, file) = self.reading.insert((start, file));
            file.read(piece.start - start, &mut buffer[relative(&piece, offset)])?;
        }
        Ok(())
    }

    pub(crate) fn read_array<const N: usize>(&mut self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Writes `bytes`, making files as they are needed.
    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        for piece in self.pieces(offset..offset + bytes.len() as u64) {
            let start = self.file_start(piece.start);
            let file = match self.writing.take_if(|(open, _)| *open == start) {
                Some((_, file)) => file,
                None => self.directory.create(self.path(start), self.file_size)?,
            };
            let (_, file) = self.writing.insert((start, file));
            file.write(piece.start - start, &bytes[relative(&piece, offset)])?;
        }
        Ok(())
    }

    /// Notes the files that hold `range`, and their names too if it reaches the start of one.
    pub(crate) fn note_written(&self, range: Range<u64>, unsynced: &mut Unsynced) {
        if !range.is_empty() && self.file_start(range.end - 1) >= range.start {
            unsynced.add(self.folder.clone());
        }
        self.paths(range).for_each(|path| unsynced.add(path));
    }

    /// Erases everything from `offset` on. Afterwards the file that holds `offset` exists, and is the last.
    pub(crate) fn cut(&mut self, offset: u64, unsynced: &mut Unsynced) -> Result<()> {
        self.close();
        self.paths_after(offset)?.iter().try_for_each(|path| self.directory.remove(path))?;
        self.directory.create(self.path(offset), offset % self.file_size)?.set_size(self.file_size)?;
        unsynced.add(self.path(offset));
        unsynced.add(self.folder.clone());
        Ok(())
    }

    /// Closes the open files, which may be about to be removed.
    pub(crate) fn close(&mut self) {
        self.reading = None;
        self.writing = None;
    }

    /// Splits `range` at the ends of files.
    pub(crate) fn pieces(&self, mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let file_size = self.file_size;
        std::iter::from_fn(move || {
            let piece = range.start..range.end.min((range.start / file_size + 1) * file_size);
            range.start = piece.end;
            (!piece.is_empty()).then_some(piece)
        })
    }
}

fn relative(piece: &Range<u64>, origin: u64) -> Range<usize> {
    (piece.start - origin) as usize..(piece.end - origin) as usize
}
