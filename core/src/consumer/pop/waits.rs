//! What `commit` and `close` wait for, and what they report.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use crate::consumer::report::{CommitId, ConsumerError};

#[derive(Debug, Default)]
pub(super) struct Waits {
    commits: Vec<Commit>,
    /// Why a message that the application had was lost since the last commit, if none was waiting then.
    unreported_loss: Option<ConsumerError>,
    /// Why an acknowledgement was given up, unless a commit has failed since.
    pub(super) close_error: Option<ConsumerError>,
}

#[derive(Debug)]
struct Commit {
    id: CommitId,
    /// The messages that were settled before it, and whose broker has yet to confirm that.
    unconfirmed: BTreeSet<u64>,
    result: Result<(), ConsumerError>,
}

impl Waits {
    pub(super) fn start_commit(&mut self, id: CommitId, unconfirmed: BTreeSet<u64>) {
        self.commits.push(Commit { id, unconfirmed, result: self.unreported_loss.take().map_or(Ok(()), Err) });
    }

    /// Stops waiting for a message. Returns whether a commit was.
    pub(super) fn end(&mut self, sequence: u64, result: &Result<(), ConsumerError>) -> bool {
        let mut was_awaited = false;
        for commit in &mut self.commits {
            if commit.unconfirmed.remove(&sequence) {
                was_awaited = true;
                commit.result = commit.result.clone().and(result.clone());
            }
        }
        was_awaited
    }

    /// Fails the commits that wait for a message, or else the next.
    pub(super) fn lose(&mut self, sequence: u64, error: ConsumerError) {
        if !self.end(sequence, &Err(error.clone())) {
            self.unreported_loss = Some(error);
        }
    }

    pub(super) fn poll_committed(&mut self) -> Option<(CommitId, Result<(), ConsumerError>)> {
        let index = self.commits.iter().position(|commit| commit.unconfirmed.is_empty())?;
        let Commit { id, result, .. } = self.commits.remove(index);
        self.close_error.take_if(|_| result.is_err());
        Some((id, result))
    }
}
