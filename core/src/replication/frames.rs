//! The frames of controller mode. Each starts with four bytes that say whether it is a hello.
//!
//! | Frame | Bytes of its fields, after those four |
//! |---|---|
//! | [`SlaveHello`] | 2 `syncFromLastFile`, 2 `asyncLearner`, 8 id |
//! | [`MasterHello`] | 4 size of the list, 8 log end, 4 last epoch; a list of 4 epoch, 8 start |
//! | [`ack`] | 8 offset |
//! | [`Transfer`] | 4 length, 8 offset, 4 epoch, 8 its start, 8 confirm offset; that much of the log |

use alloc::vec::Vec;
use core::iter;

use bytes::{Buf, BufMut, Bytes};

use super::epochs::{Epoch, Epochs, MAX_EPOCHS};
use super::fault::Fault;
use super::partial::{fill, gather};
use crate::storage::MAX_OFFSET;

const HELLO: u32 = 1;
const TRANSFER: u32 = 2;
const ENTRY_BYTES: usize = 12;
const MASTER_HELLO_HEAD_BYTES: usize = 20;

/// Who a slave is, and what it wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SlaveHello {
    pub(super) id: u64,
    pub(super) is_learner: bool,
    pub(super) from_last_file: bool,
}

pub(super) enum FromSlave {
    Hello(SlaveHello),
    Ack(u64),
}

/// What a slave needs to find where its log parts from the master's.
#[derive(Debug)]
pub(super) struct MasterHello {
    pub(super) log_end: u64,
    pub(super) epochs: Epochs,
    /// Apache's master cannot send what is older than the first epoch that it lists. Ours can, and says so by listing
    /// [`Epoch::UNKNOWN`].
    pub(super) lowest_offset: u64,
}

/// The header of some of the log, or with length 0 a heartbeat.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Transfer {
    pub(super) length: u32,
    pub(super) offset: u64,
    pub(super) epoch: Epoch,
    pub(super) confirm_offset: u64,
}

impl SlaveHello {
    pub(super) fn encode(self) -> Bytes {
        let mut frame = Vec::new();
        frame.put_u32(HELLO);
        frame.put_u16(self.from_last_file.into());
        frame.put_u16(self.is_learner.into());
        frame.put_u64(self.id);
        frame.into()
    }
}

impl FromSlave {
    /// Takes a frame from the start of `bytes`, or keeps in `partial` what has come of it.
    pub(super) fn read(partial: &mut Vec<u8>, bytes: &mut &[u8]) -> Result<Option<Self>, Fault> {
        // A classic slave sends 8 bytes and then waits, so those must be enough to tell.
        let Some(mut start) = fill(partial, bytes, 8) else { return Ok(None) };
        match (start.get_u32(), start.get_u16(), start.get_u16()) {
            (TRANSFER, ..) => Ok(gather::<12>(partial, bytes).map(|frame| Self::Ack((&frame[4..]).get_u64()))),
            (HELLO, from_last_file @ 0..=1, is_learner @ 0..=1) => Ok(gather::<16>(partial, bytes).map(|frame| {
                let id = (&frame[8..]).get_u64();
                Self::Hello(SlaveHello { id, is_learner: is_learner == 1, from_last_file: from_last_file == 1 })
            })),
            _ => Err(Fault::ClassicSlave),
        }
    }
}

pub(super) fn ack(offset: u64) -> Bytes {
    [&TRANSFER.to_be_bytes()[..], &offset.to_be_bytes()].concat().into()
}

impl MasterHello {
    pub(super) fn encode(epochs: &Epochs, log_end: u64) -> Bytes {
        let oldest = Some(epochs.at(0)).filter(|&epoch| epoch == Epoch::UNKNOWN);
        let list: Vec<_> = oldest.into_iter().chain(epochs.iter()).collect();
        let mut frame = Vec::new();
        frame.put_u32(HELLO);
        frame.put_u32((list.len() * ENTRY_BYTES) as u32);
        frame.put_u64(log_end);
        frame.put_u32(epochs.last().unwrap_or(Epoch::UNKNOWN).number);
        for epoch in list {
            frame.put_u32(epoch.number);
            frame.put_u64(epoch.start);
        }
        frame.into()
    }

    /// Takes the frame from the start of `bytes`, or keeps in `partial` what has come of it.
    pub(super) fn read(partial: &mut Vec<u8>, bytes: &mut &[u8]) -> Result<Option<Self>, Fault> {
        let Some(mut start) = fill(partial, bytes, 8) else { return Ok(None) };
        let (state, list_bytes) = (start.get_u32(), start.get_u32() as usize);
        if state != HELLO || !list_bytes.is_multiple_of(ENTRY_BYTES) || list_bytes > (MAX_EPOCHS + 1) * ENTRY_BYTES {
            return Err(Fault::ClassicMaster);
        }
        let Some(frame) = fill(partial, bytes, MASTER_HELLO_HEAD_BYTES + list_bytes) else { return Ok(None) };
        let log_end = (&frame[8..]).get_u64();
        let mut entries = &frame[MASTER_HELLO_HEAD_BYTES..];
        let list: Vec<_> = iter::from_fn(|| entries.has_remaining().then(|| get_epoch(&mut entries))).collect();
        let lowest_offset = list.first().map_or(0, |first| first.start);
        let epochs = Epochs::from_list(list).filter(|_| log_end < MAX_OFFSET).ok_or(Fault::BadEpochs)?;
        Ok(Some(Self { log_end, epochs, lowest_offset }))
    }
}

impl Transfer {
    pub(super) const SIZE: usize = 36;
    /// The offset in the heartbeats of Apache's master while it has no log file.
    pub(super) const NO_OFFSET: u64 = u64::MAX;

    pub(super) fn encode(&self) -> Bytes {
        let mut frame = Vec::with_capacity(Self::SIZE);
        frame.put_u32(TRANSFER);
        frame.put_u32(self.length);
        frame.put_u64(self.offset);
        frame.put_u32(self.epoch.number);
        frame.put_u64(self.epoch.start);
        frame.put_u64(self.confirm_offset);
        frame.into()
    }

    pub(super) fn decode(header: &[u8; Self::SIZE]) -> Result<Self, Fault> {
        let mut fields = &header[..];
        let (state, length) = (fields.get_u32(), fields.get_i32());
        let length = u32::try_from(length).ok().filter(|_| state == TRANSFER).ok_or(Fault::BadTransfer)?;
        let offset = fields.get_u64();
        let epoch = get_epoch(&mut fields);
        // Apache's is -1 until something is confirmed.
        let confirm_offset = fields.get_i64().try_into().unwrap_or(0);
        Ok(Self { length, offset, epoch, confirm_offset })
    }
}

fn get_epoch(fields: &mut &[u8]) -> Epoch {
    Epoch { number: fields.get_u32(), start: fields.get_u64() }
}
