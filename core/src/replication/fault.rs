//! Why a replication connection is closed.

use crate::storage::{Damage, Error};

/// Why a connection cannot go on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("the slave asks for offset {0}, beyond the master's log; {START_EMPTY}")]
    SlaveAhead(u64),
    #[error("the slave needs offset {0}, which retention has removed from the master; {START_EMPTY}")]
    SlaveTooFarBehind(u64),
    #[error("the slave reports offset {0}, which it was not sent")]
    FalseReport(u64),
    #[error("the master's log differs from the slave's before offset {0}; {START_EMPTY}")]
    Diverged(u64),
    #[error("the master sent offset {sent} instead of {expected}; is that address a replication port?")]
    OutOfPlace { sent: u64, expected: u64 },
    #[error("the master's log does not fit the slave's files at offset {0}; mappedFileSizeCommitLog must be equal")]
    FileSize(u64),
    #[error("the master's log is damaged at offset {0}: {1}")]
    Damaged(u64, Damage),
    #[error("the master sent log bytes that were not asked for")]
    Unasked,
    #[error("the slave does not speak the stream of controller mode; set enableControllerMode on both or on neither")]
    ClassicSlave,
    #[error("the master does not speak the stream of controller mode; set enableControllerMode on both or on neither")]
    ClassicMaster,
    #[error("the slave sent a hello after its first ack")]
    LateHello,
    #[error("the slave with id {0} has connected again; if that goes on, two brokers have the same brokerIdentity")]
    Replaced(u64),
    #[error("the master sent a frame that is no part of its log")]
    BadTransfer,
    #[error("the master's epochs or offsets are out of order or out of range")]
    BadEpochs,
    #[error("the master has no epoch yet")]
    NoEpochs,
    #[error(
        "the master is in epoch {master}, but the slave has reached {slave}; if it is still elected, {START_EMPTY}"
    )]
    Deposed { master: u32, slave: u32 },
    #[error("the logs differ from offset {0} on and have no epoch in common, so nothing is cut; {START_EMPTY}")]
    Unrelated(u64),
    #[error("the slave's log ends at {slave_end}, and the master sends nothing before {first_start}; {START_EMPTY}")]
    BeforeFirstEpoch { slave_end: u64, first_start: u64 },
    #[error("the master's log differed from the slave's at offset {0}, so the slave has cut its own and starts again")]
    TailCut(u64),
    #[error("the store's reply does not match its request")]
    WrongReply,
    #[error(transparent)]
    Store(Error),
}

const START_EMPTY: &str = "read what you need from the slave, then start it on an empty data directory";
