//! Deciding a transaction, at once or when the broker checks back.

use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_lite::FutureExt;
use ogive_core::message::Message;
use ogive_core::producer::{Decision, HalfMessage, Receipt};
use ogive_core::remoting::Failure;

use super::desk::Done;
use super::handle::Shared;
use super::hook::Hooks;
use super::pending::Completion;
use super::state::State;
use crate::engine::Engine;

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

/// Answers check-backs one at a time, until the producer stops.
pub(super) async fn answer_check_backs(engine: Engine<State>, hooks: Arc<Hooks>, checker: Checker) {
    let answering = async {
        loop {
            let (half, message) = poll_fn(|context| engine.inspect(|state| state.poll_check(context))).await;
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

async fn end(engine: &Engine<State>, hooks: &Hooks, half: &HalfMessage, decision: Decision) -> Result<(), Failure> {
    hooks.end_transaction(half, decision);
    match Completion::of(engine, |machine, now| machine.end_transaction(now, half, decision)).await {
        Done::TransactionEnded(result) => result,
        _ => unreachable!("a decision has its own kind of result"),
    }
}
