//! A consumer sends back a message that it has failed on, and gets it again after a delay.

use alloc::format;
use alloc::string::String;

use bytes::Bytes;

use super::{Produce, retry};
use crate::broker::common::{Caller, Count, Refusal, ReplyTo, check_is_meant, readable_message};
use crate::broker::log::Origin;
use crate::broker::schedule::{Wait, is_deliverable};
use crate::broker::work::{Answer, Pending, SendBack, Step, answer_once_saved};
use crate::message::name::{self, RETRY_PREFIX, TIMER_TOPIC};
use crate::message::{MAX_PROPERTIES_BYTES, Record, UniqueKey, property};
use crate::storage::{Error, Request};
use crate::wire::Permissions;

/// The delay level of a first retry. Each further one waits a level longer.
const FIRST_RETRY_LEVEL: i32 = 3;

/// A message that a consumer has failed on.
pub(crate) struct FailedMessage<'a> {
    pub(crate) group: &'a str,
    pub(crate) log_offset: u64,
    pub(crate) message_id: Option<UniqueKey>,
    /// 0 leaves it to the broker, and a negative one asks for a dead letter.
    pub(crate) delay_level: i32,
    /// Without it, the group's limit holds.
    pub(crate) max_retries: Option<i32>,
}

impl Produce<'_> {
    /// Reads the message, to store a copy of it for the group's retry or dead-letter topic.
    pub(crate) fn send_back(&mut self, caller: &Caller, failed: &FailedMessage<'_>) -> Result<(), Refusal> {
        let &FailedMessage { group, log_offset, message_id, delay_level, max_retries } = failed;
        caller.identity.check_group(group)?;
        let config = self.catalog.groups.ensure(self.env.now.unix_ms, group)?;
        let send_back = SendBack {
            identity: caller.identity.clone(),
            group: group.into(),
            log_offset,
            message_id,
            delay_level,
            max_retries: max_retries.unwrap_or(config.max_retries),
            retry_queue_count: config.retry_queue_count,
        };
        if !self.env.allows(Permissions::WRITE) {
            return Err(Refusal::forbidden("the broker is read-only (brokerPermission)"));
        }
        if send_back.retry_queue_count <= 0 {
            self.outbox.answer(caller.reply_to, Answer::Done);
            return Ok(());
        }
        self.check_room()?;
        let then = Pending::Operation(caller.reply_to, Step::FailedMessage(send_back.into()));
        self.log.read_for(caller.connection(), Request::Record(log_offset), then)
    }

    /// Appends the copy of the message that the store has `found`.
    pub(crate) fn handle_failed_message(
        &mut self,
        to: ReplyTo,
        send_back: &SendBack,
        found: Option<Bytes>,
    ) -> Result<(), Refusal> {
        let (retry_topic, retry_queue_id) = self.choose_retry_queue(send_back)?;
        let found = readable_message(&send_back.identity, send_back.log_offset, found)?;
        let (failed, _) = Record::parse_unchecked(&found)?;
        check_is_meant(&failed, send_back.message_id)?;
        if name::is_forbidden_topic(failed.topic) || failed.topic == TIMER_TOPIC {
            return Err(Refusal::error("that message has not been delivered, so it cannot be sent back"));
        }

        let is_dead = send_back.delay_level < 0 || failed.reconsume_times >= send_back.max_retries;
        let topic =
            &if is_dead { retry::new_dead_letter(self.env, self.catalog, &send_back.group)? } else { retry_topic };
        let reconsume_times = failed.reconsume_times.saturating_add(1);
        let mut copy = Record { topic, queue_id: 0, reconsume_times, half_log_offset: 0, ..self.env.copy_of(failed) };
        let mut properties = failed.properties_for_retry();
        properties.set(property::WAIT, "false");
        if is_dead {
            properties.set(property::DELAY, "0");
        } else {
            let level = match send_back.delay_level {
                0 => FIRST_RETRY_LEVEL.saturating_add(failed.reconsume_times.max(0)),
                chosen => chosen,
            };
            copy.queue_id = retry_queue_id;
            copy = Wait::Level(level.cast_unsigned()).redirect(&self.env.config, copy.store_ms, copy, &mut properties);
            self.env.stats.retries += 1;
        }
        // Apache leaves no room for what a retry adds to the messages that it stores. A dead letter needs none of it.
        if !is_dead || properties.as_str().len() <= MAX_PROPERTIES_BYTES {
            copy.properties = properties.view();
        }
        self.count_sent_back(&send_back.group, &failed, found.len());
        let then = Step::RetryCopy { is_topic_saved: self.catalog.topics.is_saved(topic) };
        self.log.append_until_durable(&copy, Origin::Client, Pending::Operation(to, then));
        Ok(())
    }

    /// Takes the end of the copy's append. The consumer commits past the message when it is answered, so a topic that
    /// was made for the copy must outlive a crash too.
    pub(crate) fn handle_retry_copy(
        &mut self,
        to: ReplyTo,
        is_topic_saved: bool,
        result: Result<(), Error>,
    ) -> Result<(), Refusal> {
        result.map_err(Refusal::error)?;
        if is_topic_saved {
            self.outbox.answer(to, Answer::Done);
        } else {
            answer_once_saved(self.catalog, self.log, to);
        }
        Ok(())
    }

    /// A message that has failed before counts for the topic that it was first sent to.
    fn count_sent_back(&mut self, group: &str, failed: &Record<'_>, size: usize) {
        let first_topic =
            failed.properties.get(property::RETRY_TOPIC).filter(|_| failed.topic.starts_with(RETRY_PREFIX));
        let topic = first_topic.unwrap_or(failed.topic);
        if self.catalog.topics.get(topic).is_some() && self.catalog.groups.get(group).is_some() {
            self.env.traffic.count_sent_back(self.env.now.monotonic, topic, group, Count::once(1, size));
        }
    }

    /// The group's retry topic, which is created if need be, and one of its queues.
    fn choose_retry_queue(&mut self, send_back: &SendBack) -> Result<(String, u32), Refusal> {
        let name = format!("{RETRY_PREFIX}{}", send_back.group);
        let topic = self.catalog.topics.ensure(self.env.now.unix_ms, &name, send_back.retry_queue_count)?;
        if !is_deliverable(&name) {
            return Err(Refusal::error("the group's name is too long for a record to name its retry topic"));
        }
        if !topic.permissions.contains(Permissions::WRITE) {
            return Err(Refusal::forbidden(format_args!("the topic {name:?} is read-only")));
        }
        // The group's count may have risen since its topic was created, and nobody reads a queue beyond the topic's.
        let queue_count = send_back.retry_queue_count.min(topic.read_count).max(1).cast_unsigned();
        Ok((name, self.env.random.u32(..queue_count)))
    }
}
