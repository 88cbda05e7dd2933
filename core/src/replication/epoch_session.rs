//! One connection of a slave in controller mode.
//!
//! It reads its tail, exchanges hellos, cuts what the master does not have, saves its epochs, and copies. A crash
//! between any two steps leaves no record under a wrong epoch: the log is cut before its epochs are dropped, and an
//! epoch is saved before its first record.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use bytes::Buf;

use super::agreement::Agreement;
use super::connections::Connections;
use super::copier::{COMPARED_BYTES, Copier};
use super::epochs::{Epoch, Epochs, MAX_EPOCHS};
use super::fault::Fault;
use super::frames::{self, MasterHello, SlaveHello, Transfer};
use super::stream::Stream;
use crate::storage::{LogPiece, ReplicaFile, Reply, Request};
use crate::{ConnectionId, Instant};

/// Apache's master answers a request for what retention has removed with nothing but heartbeats. Otherwise, while it
/// has more to send, it sends at most a heartbeat and one empty frame at an epoch's end in a row.
const MAX_EMPTY_FRAMES: u32 = 2;

/// What a slave in controller mode needs to know of itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlaveSettings {
    /// The one that the controller has given it.
    pub(crate) id: u64,
    /// Whether it stays out of the sync-state set.
    pub(crate) is_learner: bool,
    /// Whether, with an empty log, it starts with its master's newest file.
    pub(crate) from_last_file: bool,
    pub(crate) file_size: u64,
}

pub(super) struct EpochSession {
    connection: ConnectionId,
    settings: SlaveSettings,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    ReadingTail,
    Greeting {
        tail: LogPiece,
        partial_hello: Vec<u8>,
    },
    Cutting {
        master: MasterHello,
        offset: u64,
    },
    ReadingTailAgain(MasterHello),
    /// The file may hold epochs that were dropped in memory, so every session saves it before its first ack.
    Saving(Copier, MasterView),
    Copying(Copier, MasterView),
    /// The tail has differed at this offset. After the cut, the next session compares the tail that is left.
    CuttingTail(u64),
}

/// What the master has said of itself.
struct MasterView {
    has_common_epoch: bool,
    /// Its log's end at its hello.
    log_end: u64,
    newest_epoch: Epoch,
    /// Its epochs that the slave's log has not reached yet.
    upcoming: VecDeque<Epoch>,
    confirm_offset: Option<u64>,
    /// How many frames in a row were empty although it has more of the log.
    empty_frames: u32,
}

impl EpochSession {
    pub(super) fn new(connection: ConnectionId, settings: SlaveSettings) -> Self {
        Self { connection, settings, stage: Stage::ReadingTail }
    }

    /// `None` before the first ack.
    pub(super) fn copier(&self) -> Option<&Copier> {
        if let Stage::Copying(copier, _) = &self.stage { Some(copier) } else { None }
    }

    pub(super) fn copier_mut(&mut self) -> Option<&mut Copier> {
        if let Stage::Copying(copier, _) = &mut self.stage { Some(copier) } else { None }
    }

    pub(super) fn confirm_offset(&self) -> Option<u64> {
        let Stage::Copying(copier, master) = &self.stage else { return None };
        master.confirm_offset.filter(|_| copier.stream.has_matched()).map(|offset| offset.min(copier.stored()))
    }

    pub(super) fn lacks_hello(&self) -> bool {
        matches!(self.stage, Stage::ReadingTail | Stage::Greeting { .. })
    }

    pub(super) fn handle_bytes(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        epochs: &mut Epochs,
        mut bytes: &[u8],
    ) -> Result<(), Fault> {
        match &mut self.stage {
            Stage::Greeting { tail, partial_hello } => {
                let Some(master) = MasterHello::read(partial_hello, &mut bytes)? else { return Ok(()) };
                if !bytes.is_empty() {
                    return Err(Fault::Unasked);
                }
                let tail = mem::take(tail);
                self.stage = self.agree(epochs, tail, master)?;
            }
            Stage::Copying(copier, master) => {
                match copier.stream.push_frames(bytes, |stream, header| master.start_frame(stream, &header)) {
                    Ok(()) => {
                        copier.handle_pushed(now, connections);
                        if copier.stream.has_matched() && copier.stored() >= master.log_end {
                            connections.note_progress(self.connection);
                        }
                    }
                    Err(Fault::Diverged(_)) if master.has_common_epoch => {
                        self.stage = Stage::CuttingTail(copier.stream.position());
                    }
                    Err(Fault::Diverged(_)) => return Err(Fault::Unrelated(copier.stream.position())),
                    Err(fault) => return Err(fault),
                }
            }
            Stage::CuttingTail(_) => {}
            _ => return Err(Fault::Unasked),
        }
        Ok(())
    }

    /// The store must have answered the request before.
    pub(super) fn poll_request(&mut self, epochs: &mut Epochs) -> Option<Request> {
        match &mut self.stage {
            Stage::ReadingTail | Stage::ReadingTailAgain(_) => Some(Request::LogTail { max_bytes: COMPARED_BYTES }),
            Stage::Greeting { .. } => None,
            Stage::Cutting { offset, .. } | Stage::CuttingTail(offset) => Some(Request::Cut { offset: *offset }),
            Stage::Saving(..) => Some(save(epochs)),
            // An epoch vouches for all of the log before it.
            Stage::Copying(copier, _) if !copier.stream.has_matched() => None,
            Stage::Copying(copier, master) => {
                let reached = master.upcoming.partition_point(|epoch| epoch.start <= copier.stream.records_end());
                if reached == 0 {
                    return copier.stream.take_records().map(Request::Copy);
                }
                master.upcoming.drain(..reached).for_each(|epoch| epochs.record(epoch));
                Some(save(epochs))
            }
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        epochs: &mut Epochs,
        reply: Reply,
    ) -> Result<(), Fault> {
        self.stage = match (mem::take(&mut self.stage), reply) {
            (Stage::ReadingTail, Reply::Log(tail)) => {
                let SlaveSettings { id, is_learner, from_last_file, .. } = self.settings;
                connections.send(now, self.connection, SlaveHello { id, is_learner, from_last_file }.encode());
                Stage::Greeting { tail, partial_hello: Vec::new() }
            }
            (Stage::Cutting { master, offset }, Reply::Cut(cut)) if cut.log_end <= offset => {
                Stage::ReadingTailAgain(master)
            }
            (Stage::ReadingTailAgain(master), Reply::Log(tail)) => self.agree(epochs, tail, master)?,
            (Stage::Saving(mut copier, master), Reply::Done) => {
                copier.report(now, connections);
                Stage::Copying(copier, master)
            }
            (Stage::Copying(mut copier, master), Reply::Copied(copied)) => {
                copier.handle_copied(now, connections, copied.log_end);
                Stage::Copying(copier, master)
            }
            (stage @ Stage::Copying(..), Reply::Done) => stage,
            (Stage::CuttingTail(offset), Reply::Cut(cut)) if cut.log_end <= offset => {
                epochs.forget_beyond(cut.log_end);
                return Err(Fault::TailCut(offset));
            }
            _ => return Err(Fault::WrongReply),
        };
        Ok(())
    }

    /// The stage that follows from the two logs' epochs.
    fn agree(&self, epochs: &mut Epochs, mut tail: LogPiece, master: MasterHello) -> Result<Stage, Fault> {
        let log_end = tail.offset + tail.bytes.len() as u64;
        epochs.forget_beyond(log_end);
        let common = match Agreement::find(epochs, log_end, &master)? {
            Agreement::CutAt(offset) => return Ok(Stage::Cutting { master, offset }),
            Agreement::Follow { common } => common,
        };
        if let Some(common) = common {
            epochs.forget_after(common);
        }
        let start = master.lowest_offset.clamp(tail.offset, log_end);
        tail.bytes.advance((start - tail.offset) as usize);
        tail.offset = start;
        let copier = Copier::new(self.connection, self.settings.file_size, tail, frames::ack);
        Ok(Stage::Saving(copier, MasterView::new(&master, common)))
    }
}

impl MasterView {
    fn new(hello: &MasterHello, common: Option<Epoch>) -> Self {
        let is_upcoming = |epoch: &Epoch| common.is_none_or(|common| epoch.number > common.number);
        Self {
            has_common_epoch: common.is_some(),
            log_end: hello.log_end,
            newest_epoch: hello.epochs.last().unwrap_or(Epoch::UNKNOWN),
            upcoming: hello.epochs.iter().filter(is_upcoming).collect(),
            confirm_offset: None,
            empty_frames: 0,
        }
    }

    fn start_frame(&mut self, stream: &mut Stream, header: &[u8; Transfer::SIZE]) -> Result<(), Fault> {
        let Transfer { length, offset, epoch, confirm_offset } = Transfer::decode(header)?;
        if (offset, length) != (Transfer::NO_OFFSET, 0) {
            stream.start_frame(offset, length)?;
        }
        self.empty_frames = if length == 0 && stream.position() < self.log_end { self.empty_frames + 1 } else { 0 };
        if self.empty_frames > MAX_EMPTY_FRAMES {
            return Err(Fault::SlaveTooFarBehind(stream.position()));
        }
        if epoch.number > self.newest_epoch.number {
            if !epoch.is_in_range() || !epoch.may_follow(self.newest_epoch) || self.upcoming.len() > MAX_EPOCHS {
                return Err(Fault::BadEpochs);
            }
            self.newest_epoch = epoch;
            self.upcoming.push_back(epoch);
        }
        self.confirm_offset = Some(confirm_offset);
        Ok(())
    }
}

fn save(epochs: &Epochs) -> Request {
    Request::SaveReplicaFile { file: ReplicaFile::Epochs, content: epochs.last().map(|_| epochs.render()) }
}
