//! From a master's frames, which are cut anywhere, to whole records. The store then checks what is in them.

use alloc::vec::Vec;

use bytes::{Buf, Bytes, BytesMut};

use super::fault::Fault;
use super::partial::gather;
use crate::storage::{Damage, END_MARKER_SIZE, LogPiece, MAX_OFFSET, StoredRecord, end_marker};

/// No frame of the remoting protocol can bring a message of even half this size.
const MAX_RECORD_BYTES: usize = 64 << 20;

pub(super) struct Stream {
    file_size: u64,
    partial_header: Vec<u8>,
    left_in_frame: usize,
    /// The offset of the next byte to come.
    position: u64,
    /// The part of the slave's own tail that has not come again yet.
    unmatched: Bytes,
    /// Whole records, then the start of the next.
    buffer: BytesMut,
    record_bytes: usize,
    records_end: u64,
    /// What is left of a file from its end marker on.
    padding: u64,
}

impl Stream {
    /// A stream that must start by repeating `tail`, the end of the slave's own log.
    pub(super) fn new(file_size: u64, tail: LogPiece) -> Self {
        Self {
            file_size,
            partial_header: Vec::new(),
            left_in_frame: 0,
            position: tail.offset,
            records_end: tail.offset + tail.bytes.len() as u64,
            unmatched: tail.bytes,
            buffer: BytesMut::new(),
            record_bytes: 0,
            padding: 0,
        }
    }

    pub(super) fn has_matched(&self) -> bool {
        self.unmatched.is_empty()
    }

    /// The offset of the next byte to come. After [`Fault::Diverged`], that of the first byte that differs.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Where the slave's log ends once the whole records so far are stored.
    pub(super) fn records_end(&self) -> u64 {
        self.records_end
    }

    pub(super) fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    pub(super) fn take_records(&mut self) -> Option<Bytes> {
        (self.record_bytes > 0).then(|| self.buffer.split_to(core::mem::take(&mut self.record_bytes)).freeze())
    }

    /// Takes bytes of the classic stream.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.push_frames(bytes, |stream, header: [u8; 12]| {
            let mut fields = &header[..];
            stream.start_frame(fields.get_u64(), fields.get_u32())
        })
    }

    /// Takes bytes of frames with headers of `N` bytes. `read_header` calls [`start_frame`](Self::start_frame).
    pub(super) fn push_frames<const N: usize>(
        &mut self,
        mut bytes: &[u8],
        mut read_header: impl FnMut(&mut Self, [u8; N]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while !bytes.is_empty() {
            if self.left_in_frame > 0 {
                let (log, rest) = bytes.split_at(self.left_in_frame.min(bytes.len()));
                bytes = rest;
                self.left_in_frame -= log.len();
                self.push_log(log)?;
            } else if let Some(header) = gather(&mut self.partial_header, &mut bytes) {
                read_header(self, header)?;
            }
        }
        Ok(())
    }

    pub(super) fn start_frame(&mut self, offset: u64, length: u32) -> Result<(), Fault> {
        // The master chooses the file with which an empty slave starts.
        if offset >= MAX_OFFSET || (offset != self.position && self.position != 0) {
            return Err(Fault::OutOfPlace { sent: offset, expected: self.position });
        }
        if offset != self.position && !offset.is_multiple_of(self.file_size) {
            return Err(Fault::FileSize(offset));
        }
        self.position = offset;
        self.left_in_frame = length as usize;
        Ok(())
    }

    fn push_log(&mut self, log: &[u8]) -> Result<(), Fault> {
        let (again, new) = log.split_at(self.unmatched.len().min(log.len()));
        if !self.unmatched.starts_with(again) {
            self.position += again.iter().zip(&self.unmatched).take_while(|(theirs, own)| theirs == own).count() as u64;
            return Err(Fault::Diverged(self.records_end));
        }
        self.unmatched.advance(again.len());
        self.position += log.len() as u64;
        self.buffer.extend_from_slice(new);
        while self.pass_next()? {}
        Ok(())
    }

    /// Gets past a record or some padding, unless more bytes must come first.
    fn pass_next(&mut self) -> Result<bool, Fault> {
        let rest = &mut self.buffer[self.record_bytes..];
        if self.padding > 0 {
            let count = self.padding.min(rest.len() as u64) as usize;
            rest.copy_within(count.., 0);
            self.buffer.truncate(self.buffer.len() - count);
            self.padding -= count as u64;
            return Ok(self.padding == 0);
        }
        let offset = self.position - rest.len() as u64;
        let room = self.file_size - offset % self.file_size;
        let Some(start) = rest.first_chunk::<{ END_MARKER_SIZE as usize }>() else { return Ok(false) };
        if *start == end_marker(room) {
            self.padding = room;
            return Ok(true);
        }
        if start[4..] == end_marker(room)[4..] {
            return Err(Fault::FileSize(offset));
        }
        let Some(prefix) = rest.first_chunk() else { return Ok(false) };
        match StoredRecord::announced_size(prefix, offset) {
            Err(damage) => Err(Fault::Damaged(offset, damage)),
            Ok(size) if size > MAX_RECORD_BYTES => Err(Fault::Damaged(offset, Damage::Lengths)),
            Ok(size) if size as u64 + END_MARKER_SIZE > room => Err(Fault::FileSize(offset)),
            Ok(size) if size > rest.len() => Ok(false),
            Ok(size) => {
                self.record_bytes += size;
                self.records_end = offset + size as u64;
                Ok(true)
            }
        }
    }
}
