//! Ending a transaction, and the broker's question about one that was left open.

use crate::wire::{TransactionState, header};

header! {
    /// A producer's decision (37, oneway).
    pub struct EndTransactionRequest<'a> {
        producer_group: &'a str = "producerGroup",
        /// The half message's queue offset.
        queue_offset: u64 = "tranStateTableOffset",
        /// The half message's position in the log.
        log_offset: u64 = "commitLogOffset",
        decision: TransactionState = "commitOrRollback",
        from_check: Option<bool> = "fromTransactionCheck",
        unique_key: Option<&'a str> = "msgId",
        transaction_id: Option<&'a str> = "transactionId",
        broker_name: Option<&'a str> = "bname",
        /// Only 5.x sends or reads it.
        topic: Option<&'a str> = "topic",
    }

    /// A check-back (39, oneway). The body is the half message as a stored record; the answer is a new 37.
    pub struct CheckTransactionRequest<'a> {
        queue_offset: u64 = "tranStateTableOffset",
        log_offset: u64 = "commitLogOffset",
        unique_key: Option<&'a str> = "msgId",
        transaction_id: Option<&'a str> = "transactionId",
        offset_id: Option<&'a str> = "offsetMsgId",
        broker_name: Option<&'a str> = "bname",
        topic: Option<&'a str> = "topic",
    }
}
