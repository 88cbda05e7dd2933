//! Messages that a consumer failed on: they come again after a delay, and in the end become dead letters.

use alloc::format;
use alloc::string::String;

use super::delay::Wait;
use super::send::is_deliverable;
use super::{Broker, Refusal};
use crate::message::name::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::message::{MAX_PROPERTIES_BYTES, Record, property};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::wire::Permissions;
use crate::wire::commands::{GroupConfig, SendBackRequest, SendRequest};

/// The delay level of a first retry. Each further one waits a level longer.
const FIRST_RETRY_LEVEL: i32 = 3;

/// What is to become of a message that was sent back.
struct Retry {
    group: String,
    queue_id: u32,
    delay_level: i32,
    max_retries: i32,
}

impl Broker {
    pub(super) fn send_back(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let SendBackRequest { group, log_offset, delay_level, max_reconsume_times, unique_key, .. } =
            request.frame.fields.parse()?;
        let to = request.responder();
        let config = self.ensure_group(group)?;
        let (queue_count, max_retries) = (config.retry_queue_count, retry_limit(to, max_reconsume_times, config));
        if !self.allows(Permissions::WRITE) {
            return Err(Refusal::forbidden("the broker is read-only (brokerPermission)"));
        }
        if queue_count <= 0 {
            self.answer(to, Response::success());
            return Ok(());
        }
        self.check_room_to_append()?;
        let topic = self.ensure_topic(&retry_topic(group), queue_count)?;
        if !is_deliverable(&topic.name) {
            return Err(Refusal::error("the group's name is too long for a record to name its retry topic"));
        }
        if !topic.permissions.contains(Permissions::WRITE) {
            return Err(Refusal::forbidden(format_args!("the topic {:?} is read-only", topic.name)));
        }
        // The group's count may have risen since its topic was created, and nobody reads a queue beyond the topic's.
        let queue_count = queue_count.min(topic.read_count).max(1).cast_unsigned();
        let retry = Retry { group: group.into(), queue_id: self.random.u32(..queue_count), delay_level, max_retries };
        let id = unique_key.and_then(|id| id.parse().ok());
        self.fetch_message(request, log_offset, move |broker, record| {
            let (failed, _) = Record::parse_unchecked(&record)?;
            super::lookup::check_is_meant(&failed, id)?;
            broker.store_retry(to, &retry, failed)
        })
    }

    /// The dead-letter topic that takes the place of a send's topic, if that is a retry topic and its tries are over.
    pub(super) fn dead_letter_topic_for(
        &mut self,
        from: Responder,
        header: &SendRequest<'_>,
    ) -> Result<Option<String>, Refusal> {
        let Some(group) = header.topic.strip_prefix(RETRY_PREFIX) else { return Ok(None) };
        let max_retries = retry_limit(from, header.max_reconsume_times, self.ensure_group(group)?);
        (header.reconsume_times.unwrap_or(0) >= max_retries).then(|| self.dead_letter_topic(group)).transpose()
    }

    fn dead_letter_topic(&mut self, group: &str) -> Result<String, Refusal> {
        let topic = format!("{DEAD_LETTER_PREFIX}{group}");
        self.ensure_topic(&topic, 1)?;
        self.stats.dead_letters += 1;
        Ok(topic)
    }

    fn store_retry(&mut self, to: Responder, retry: &Retry, failed: Record<'_>) -> Result<(), Refusal> {
        if name::is_forbidden_topic(failed.topic) || failed.topic == super::delay::TIMER_TOPIC {
            return Err(Refusal::error("that message has not been delivered, so it cannot be sent back"));
        }
        let mut properties = failed.properties_for_retry();
        properties.set(property::WAIT, "false");

        let is_dead = retry.delay_level < 0 || failed.reconsume_times >= retry.max_retries;
        let topic = &if is_dead { self.dead_letter_topic(&retry.group)? } else { retry_topic(&retry.group) };
        let reconsume_times = failed.reconsume_times.saturating_add(1);
        let mut record = Record { topic, queue_id: 0, reconsume_times, half_log_offset: 0, ..failed };
        if is_dead {
            properties.set(property::DELAY, "0");
        } else {
            let level = match retry.delay_level {
                0 => FIRST_RETRY_LEVEL.saturating_add(failed.reconsume_times.max(0)),
                chosen => chosen,
            };
            record.queue_id = retry.queue_id;
            self.delay(Wait::Level(level.cast_unsigned()), &mut record, &mut properties);
            self.stats.retries += 1;
        }

        let mut record = Record { properties: properties.view(), ..record };
        if is_dead && record.properties.as_bytes().len() > MAX_PROPERTIES_BYTES {
            // Apache leaves no room for what a retry adds to the messages that it stores. A dead letter needs none of it.
            record.properties = failed.properties;
        }

        // The consumer commits past the message on our word, so its new topic must outlive a crash too.
        let topic_is_saved = self.topics.is_saved(topic);
        self.append(record, move |broker, stored| match stored {
            Ok(_) if topic_is_saved => broker.answer(to, Response::success()),
            Ok(_) => broker.answer_when_saved(to),
            Err(error) => broker.refuse(to, Refusal::error(error)),
        });
        Ok(())
    }
}

/// Before version 121 a client's limit meant nothing, so the C++ client, which announces 63, follows its group's.
fn retry_limit(from: Responder, asked: Option<i32>, group: &GroupConfig) -> i32 {
    asked.filter(|_| from.request().version >= 121).unwrap_or(group.max_retries)
}

pub(super) fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}
