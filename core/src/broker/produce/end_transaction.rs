//! A producer commits a transaction or rolls it back. `schedule` keeps the open transactions and carries that out.

use bytes::Bytes;

use super::Produce;
use crate::broker::clients::check_length;
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::schedule::Services;
use crate::broker::work::{Answer, Decision, ProducerDecision};
use crate::message::{TransactionState, UniqueKey};

/// What a producer says of a transaction. The offsets are those of any copy of its half message.
pub(crate) struct EndTransaction<'a> {
    pub(crate) producer_group: &'a str,
    pub(crate) message_id: Option<UniqueKey>,
    pub(crate) queue_offset: u64,
    pub(crate) log_offset: u64,
    pub(crate) state: TransactionState,
    /// Whether repeating the decision that was taken succeeds. Finding that out can take a search by key.
    pub(crate) may_repeat: bool,
}

impl Produce<'_> {
    pub(crate) fn end_transaction(&mut self, caller: &Caller, end: &EndTransaction<'_>) -> Result<(), Refusal> {
        let &EndTransaction { producer_group, message_id, queue_offset, log_offset, state, may_repeat } = end;
        let decision = match state {
            TransactionState::Commit => Decision::Commit,
            TransactionState::Rollback => Decision::Rollback,
            TransactionState::None | TransactionState::Prepared => {
                self.outbox.answer(caller.reply_to, Answer::Done);
                return Ok(());
            }
        };
        check_length("producer group", producer_group)?;
        let (identity, producer_group) = (caller.identity.clone(), producer_group.into());
        let end =
            ProducerDecision { identity, producer_group, message_id, queue_offset, log_offset, decision, may_repeat };
        self.transactions.end(self.log, caller.reply_to, end)
    }

    /// Goes on with the record that was `found` where `end` says that its half message is.
    pub(crate) fn handle_half_message(
        &mut self,
        to: ReplyTo,
        end: &ProducerDecision,
        found: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let Self { env, catalog, members, in_flight, log, outbox, transactions, .. } = self;
        transactions.handle_half(&mut Services { env, catalog, members, in_flight, log, outbox }, to, end, found)
    }
}
