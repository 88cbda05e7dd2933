//! Decoding a connection's frames away from its machine.

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use crate::wire::{DecodeError, Decoder, Frame};

/// Decodes the bytes of one connection. It needs no access to the machine, so a host that keeps the machine behind a
/// mutex can decode on any thread.
#[derive(Debug)]
pub struct FrameReader {
    /// `None` once nothing more is to be decoded.
    decoder: Option<Decoder>,
    frames: Vec<Frame>,
    /// What came after `frames`.
    error: Option<DecodeError>,
}

impl FrameReader {
    pub(super) fn new(decoder: Decoder) -> Self {
        Self { decoder: Some(decoder), frames: Vec::new(), error: None }
    }

    /// Decodes the next bytes. The machine must be given this reader after each call, so that its limits hold.
    pub fn read(&mut self, mut bytes: Bytes) {
        while let Some(decoder) = &mut self.decoder {
            match decoder.decode(&mut bytes) {
                Ok(Some(frame)) => self.frames.push(frame),
                Ok(None) => return,
                Err(error) => (self.decoder, self.error) = (None, Some(error)),
            }
        }
    }

    /// The memory that an unfinished frame takes.
    pub(super) fn held_bytes(&self) -> usize {
        self.decoder.as_ref().map_or(0, Decoder::held_bytes)
    }

    /// Takes what has been decoded, in order.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Result<Frame, DecodeError>> + use<> {
        mem::take(&mut self.frames).into_iter().map(Ok).chain(self.error.take().map(Err))
    }

    /// Drops all bytes from now on.
    pub(super) fn stop(&mut self) {
        self.decoder = None;
    }
}
