//! Deciding a transaction, at once or when the broker checks back.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_channel::{Receiver, Sender};
use futures_lite::FutureExt;
use ogive_core::message::Message;
use ogive_core::producer::{Decision, HalfMessage, Packed, Receipt};
use ogive_core::remoting::Failure;

use super::handle::Shared;
use super::hook::Hooks;
use super::hosted::HostedProducer;
use super::output::Output;
use crate::engine::Engine;

/// A broker asks again later, so check-backs beyond this many are dropped.
pub(super) const MAX_WAITING_CHECK_BACKS: usize = 2_000;

/// A half message that the broker has stored and hides from consumers until it is committed.
///
/// Dropping it leaves the outcome unknown, and so does a decision that gets lost: the broker then asks the checker of
/// a producer in the group.
#[must_use = "commit or roll back, or the message waits for a check-back"]
pub struct Transaction {
    pub(super) producer: Arc<Shared>,
    pub(super) half: Box<HalfMessage>,
    pub(super) receipt: Receipt,
}

impl Transaction {
    /// The half message's receipt. Save its unique key with the local transaction: the checker sees the same key.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Has the message delivered. Returns once the decision is written; the broker does not answer it. So a later send
    /// may reach the queue first, also with the same order key.
    ///
    /// An error only delays the message: the broker checks back. The local transaction must not be undone for it.
    ///
    /// Once polled, dropping this future does not stop the decision.
    pub async fn commit(self) -> Result<(), Failure> {
        end(&self.producer.engine, &self.producer.hooks, &self.half, Decision::Commit).await
    }

    /// Has the message discarded. It returns and can be dropped as [`commit`](Self::commit) does.
    pub async fn rollback(self) -> Result<(), Failure> {
        end(&self.producer.engine, &self.producer.hooks, &self.half, Decision::Rollback).await
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("receipt", &self.receipt).finish_non_exhaustive()
    }
}

pub(super) type Checker = Arc<dyn Fn(Message) -> futures_lite::future::Boxed<Decision> + Send + Sync>;

/// A broker's question how a transaction has ended.
pub(super) struct CheckBack {
    pub(super) transaction: HalfMessage,
    pub(super) message: Packed,
}

impl CheckBack {
    /// Queues this for the checker's tasks. It is dropped if there is no checker, or the queue is full.
    pub(super) fn send_to(self, checkers: Option<Sender<Self>>) {
        let dropped = match checkers {
            Some(checkers) => checkers.try_send(self).err().map(|error| error.into_inner()),
            None => Some(self),
        };
        if let Some(Self { transaction, .. }) = dropped {
            tracing::warn!(id = ?transaction.id(), "no checker is free for a check-back");
        }
    }
}

/// Answers check-backs one at a time, until the producer stops.
pub(super) async fn answer_check_backs(
    engine: Engine<HostedProducer>,
    hooks: Arc<Hooks>,
    checker: Checker,
    check_backs: Receiver<CheckBack>,
) {
    let answering = async {
        while let Ok(CheckBack { transaction: half, message }) = check_backs.recv().await {
            let decided = match message.unpack() {
                Ok(message) => {
                    let checking = AssertUnwindSafe(async { checker(message).await });
                    checking.catch_unwind().await.map_err(|_| "the checker panicked".to_owned())
                }
                Err(error) => Err(error.to_string()),
            };
            let decision = decided.unwrap_or_else(|reason| {
                tracing::error!(id = ?half.id(), reason, "cannot decide a check-back");
                Decision::Unknown
            });
            if let Err(error) = end(&engine, &hooks, &half, decision).await {
                tracing::warn!(id = ?half.id(), %error, "cannot answer a check-back");
            }
        }
    };
    engine.stopped().or(answering).await;
}

async fn end(
    engine: &Engine<HostedProducer>,
    hooks: &Hooks,
    half: &HalfMessage,
    decision: Decision,
) -> Result<(), Failure> {
    hooks.end_transaction(half, decision);
    match engine.start_operation(|machine, now| machine.end_transaction(now, half, decision)).await {
        Output::TransactionEnded(result) => result,
        _ => unreachable!("a decision has its own kind of result"),
    }
}
