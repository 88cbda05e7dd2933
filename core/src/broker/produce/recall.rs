//! Cancelling a timer: by the handle that its send was answered with, or by a send with `TIMER_DEL_UNIQKEY`.
//!
//! Either way one record is appended, and acknowledged as a send is.

use alloc::string::String;

use super::Produce;
use crate::acl::Use;
use crate::broker::common::clock::millis;
use crate::broker::common::{Caller, Refusal};
use crate::broker::schedule::{Cancellation, Wait};
use crate::broker::work::{Ack, AckKind, Answer, Stored};
use crate::message::{DeliveryOptions, RecallHandle, Record, property};
use crate::wire::ResponseCode;

/// Keeps the record small. Clients make keys of at most 56 bytes.
const MAX_UNIQUE_KEY_BYTES: usize = 256;
/// A producer tells this refusal from others by the word "timestamp", which Apache's has too.
const TOO_LATE: &str = "it is too late to cancel the timer: the broker's clock has reached its timestamp";

impl Produce<'_> {
    /// Cancels the timer message of `topic` that `handle` names. The result is an [`Answer::Recalled`].
    pub(crate) fn recall(&mut self, caller: &Caller, topic: &str, handle: &str) -> Result<(), Refusal> {
        caller.identity.check_topic(Use::Publish, topic)?;
        self.log.check_writable()?;
        self.check_room()?;
        let (config, now_ms) = (&self.env.config, self.env.now.unix_ms);
        if !config.recalls {
            return Err(Refusal::forbidden("recalls are switched off (recallMessageEnable)"));
        }
        self.catalog.topics.require(topic)?;

        let code = ResponseCode::ILLEGAL_OPERATION;
        let handle: RecallHandle = handle.parse().map_err(|error| Refusal::new(code, error))?;
        if handle.topic != topic {
            return Err(Refusal::new(code, format_args!("the handle is for the topic {:?}", handle.topic)));
        }
        if handle.broker != config.name {
            return Err(Refusal::new(code, format_args!("the handle is not for this broker, {:?}", config.name)));
        }
        if handle.due_ms.saturating_sub(now_ms) > millis(config.max_timer_delay) {
            return Err(Refusal::new(code, "the handle is for a time further off than timerMaxDelaySec"));
        }
        let ack = self.new_ack(Some(caller.reply_to), &self.env.new_record(topic, 0, &[]), &DeliveryOptions::default());
        let cancellation = Cancellation { topic, unique_key: &handle.unique_key, due_ms: handle.due_ms };
        self.cancel(Ack { kind: AckKind::Recall, ..ack }, cancellation, code)
    }

    /// Stores a send with `TIMER_DEL_UNIQKEY`, which would have waited as `wait` says, as a cancellation.
    #[cold]
    pub(super) fn cancel_by_send(&mut self, ack: Ack, sent: &Record<'_>, wait: Option<Wait>) -> Result<(), Refusal> {
        let Some(Wait::Until { unix_ms: due_ms }) = wait else {
            return Err(Refusal::illegal(
                "to cancel a timer, TIMER_DEL_UNIQKEY needs its time in TIMER_DELIVER_MS, before that has come",
            ));
        };
        let named = sent.properties.get(property::TIMER_TO_CANCEL).unwrap_or_default();
        // Older clients give the key alone.
        let (topic, unique_key) = named.split_once('+').unwrap_or((sent.topic, named));
        if topic != sent.topic {
            return Err(Refusal::illegal("TIMER_DEL_UNIQKEY names another topic than the one that it is sent to"));
        }
        let cancellation = Cancellation { topic, unique_key, due_ms };
        self.cancel(Ack { kind: AckKind::CancellingSend, ..ack }, cancellation, ResponseCode::MESSAGE_ILLEGAL)
    }

    /// `code` is that with which this kind of request is refused when it is at fault.
    fn cancel(&mut self, ack: Ack, cancellation: Cancellation<'_>, code: ResponseCode) -> Result<(), Refusal> {
        if !(1..=MAX_UNIQUE_KEY_BYTES).contains(&cancellation.unique_key.len()) {
            let remark =
                format_args!("the unique key of a timer to cancel must have 1 to {MAX_UNIQUE_KEY_BYTES} bytes");
            return Err(Refusal::new(code, remark));
        }
        if self.cancellations.is_too_late(self.env.now.unix_ms, cancellation) {
            return Err(Refusal::new(code, TOO_LATE));
        }
        self.cancellations.check_room()?;
        let (topic, queue_id) = Cancellation::QUEUE;
        let body = cancellation.to_body();
        let record = self.env.new_record(topic, queue_id, body.as_bytes());
        self.append(ack, |out| record.encode(out))?;
        self.cancellations.begin_write(cancellation);
        Ok(())
    }
}

/// The result of the recall whose record is `stored`.
pub(super) fn answer(stored: &Stored) -> Answer {
    let cancellation = stored.records().next().and_then(|record| Cancellation::from_body(record.body));
    let unique_key = cancellation.map_or_else(String::new, |cancellation| cancellation.unique_key.into());
    Answer::Recalled { unique_key, code: stored.code }
}
