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
    #[error("the store's reply does not match its request")]
    WrongReply,
    #[error(transparent)]
    Store(Error),
}

const START_EMPTY: &str = "read what you need from the slave, then start it on an empty data directory";
