//! The one way in for a new message: the checks, the hooks, and the record that it becomes.
//!
//! This is the hot path. A plain send is encoded straight into the store's batch, and allocates nothing.

use core::mem;
use core::net::SocketAddr;

use bytes::BytesMut;

use super::message::NewMessage;
use super::size_limits::SizeLimits;
use super::{Produce, retry};
use crate::acl::Use;
use crate::broker::catalog::Document;
use crate::broker::common::{Caller, IncomingMessage, Refusal, ReplyTo};
use crate::broker::config::{FlushMode, Role};
use crate::broker::log::Origin;
use crate::broker::schedule::{Wait, redirected};
use crate::broker::work::{Ack, AckKind, Pending};
use crate::message::name::{self, HALF_TOPIC, TIMER_TOPIC};
use crate::message::{DeliveryOptions, PropertiesBuf, Record, property};
use crate::wire::commands::Tagging;
use crate::wire::{Permissions, SysFlag, TransactionState};

const MAX_OPEN_TRANSACTIONS: usize = 1_000_000;

/// A message that has passed the checks of [`Produce::accept`].
pub(super) struct Accepted<'a> {
    pub(super) message: &'a NewMessage<'a>,
    /// The record that it asks for, with its properties as sent.
    pub(super) record: Record<'a>,
}

impl Produce<'_> {
    /// Stores a message or a batch.
    pub(crate) fn send(&mut self, caller: &Caller, message: &NewMessage<'_>) -> Result<(), Refusal> {
        let accepted = self.accept(caller, message)?;

        let mut properties = mem::take(self.properties);
        properties.clear();
        // One pass finds the delivery options and copies what the record keeps.
        let options = DeliveryOptions::read(message.properties.iter().inspect(|&(name, value)| {
            if name != property::WAIT && !is_set_by_broker(name) {
                properties.push(name, value);
            }
        }));
        let config = &self.env.config;
        properties.push(property::CLUSTER, &config.cluster_name);
        // A 5.x consumer traces only messages that name their region.
        properties.push(property::REGION, &config.region);
        if !config.trace_on {
            properties.push(property::TRACE_ON, "false");
        }

        let to = Some(caller.reply_to);
        let result = if message.is_batch {
            self.store_batch(to, &accepted, &options, &properties)
        } else {
            self.run_hooks(message, message.body, &mut properties)
                .and_then(|()| self.store(to, &accepted, &options, &mut properties))
        };
        *self.properties = properties;
        result
    }

    /// Checks a message and chooses its queue. Its topic is created if it may be.
    #[inline]
    pub(super) fn accept<'m>(&mut self, caller: &Caller, message: &'m NewMessage<'m>) -> Result<Accepted<'m>, Refusal> {
        let &NewMessage { topic, queue_id, body, sys_flag, .. } = message;
        caller.identity.check_topic(Use::Publish, topic)?;
        self.log.check_writable()?;
        self.check_room()?;
        let env = &mut *self.env;
        if env.now.unix_ms < env.config.accept_sends_from_ms {
            return Err(Refusal::error("the broker takes no sends before its startAcceptSendRequestTimeStamp"));
        }
        name::check_topic(topic)?;
        if name::is_forbidden_topic(topic) || topic == TIMER_TOPIC {
            return Err(Refusal::forbidden(format_args!("only the broker itself writes to the topic {topic:?}")));
        }
        if sys_flag.contains(SysFlag::OF_BATCH) {
            return Err(Refusal::illegal("sysFlag marks the message as part of a batch queue; this broker has none"));
        }
        let (size, limit) = (body.len(), env.config.max_message_size);
        if size > limit as usize {
            return Err(Refusal::illegal(format_args!("the body has {size} bytes; maxMessageSize is {limit}")));
        }

        let topics = &mut self.catalog.topics;
        let config = match topics.get(topic) {
            Some(config) => config,
            None => {
                topics.create_for_send(env.now.unix_ms, topic, message.template_topic, message.template_queue_count)?
            }
        };
        // Other topics rely on their routes alone, so that producers can drain off a broker without errors.
        if config.ordered && !env.allows(Permissions::WRITE) {
            return Err(Refusal::forbidden("the broker is read-only (brokerPermission)"));
        }
        let queue_count = config.read_count.max(config.write_count);
        let queue_id = match u32::try_from(queue_id) {
            Ok(id) if queue_id < queue_count => id,
            Err(_) if config.write_count > 0 => env.random.u32(config.write_queues()),
            _ => return Err(Refusal::no_such_queue(topic, queue_id.into(), queue_count)),
        };
        let record = Record {
            flag: message.flag,
            sys_flag: if config.tagging == Tagging::Multiple { sys_flag | SysFlag::MULTI_TAG } else { sys_flag },
            born_ms: message.born_ms.unwrap_or(env.now.unix_ms),
            // A socket that listens on both families shows an IPv4 peer as IPv6.
            born_host: SocketAddr::new(caller.peer.ip().to_canonical(), caller.peer.port()),
            reconsume_times: message.reconsume_times,
            properties: message.properties,
            ..env.new_record(topic, queue_id, body)
        };
        Ok(Accepted { message, record })
    }

    /// Refuses an operation that would append while too much of what clients have sent is unanswered.
    pub(super) fn check_room(&self) -> Result<(), Refusal> {
        self.controller.map_or(Ok(()), |controller| controller.check_member_count(&self.env.config))?;
        let (unwritten, unanswered) = (self.log.appends(Origin::Client), self.acks.load());
        // Every append of a client that is not synced or confirmed yet, acknowledged or not.
        let hidden = self.log.queues().hidden_count().saturating_sub(self.log.appends(Origin::Schedule).count);
        let capacity = self.env.config.send_queue_capacity;
        if (unwritten.count + unanswered.count).max(hidden) >= capacity as usize {
            let remark = format_args!("{capacity} sends (sendThreadPoolQueueCapacity) wait for the disk");
            return Err(Refusal::busy(remark));
        }
        let max_bytes = self.env.budget.max_send_bytes();
        if unwritten.bytes + unanswered.bytes >= max_bytes {
            return Err(Refusal::busy(format_args!("{max_bytes} bytes of sends wait for the disk")));
        }
        Ok(())
    }

    /// Shows the hooks one message, or one entry of a batch.
    pub(super) fn run_hooks(
        &mut self,
        &NewMessage { producer_group, topic, .. }: &NewMessage<'_>,
        body: &[u8],
        properties: &mut PropertiesBuf,
    ) -> Result<(), Refusal> {
        let mut hooks = self.hooks.iter_mut();
        hooks.try_for_each(|hook| hook.before_send(IncomingMessage { producer_group, topic, body, properties }))
    }

    /// Appends one message: to its queue, or as a dead letter, or to the system queue in which it must wait.
    #[inline]
    pub(super) fn store(
        &mut self,
        to: Option<ReplyTo>,
        &Accepted { message, mut record }: &Accepted<'_>,
        options: &DeliveryOptions<'_>,
        properties: &mut PropertiesBuf,
    ) -> Result<(), Refusal> {
        let mut ack = self.new_ack(to, &record, options);
        let wait = Wait::of(options, &self.env.config, self.env.now.unix_ms)?;
        if options.cancels_timer {
            if options.transactional {
                return Err(Refusal::illegal("a transactional message cannot cancel a timer (TIMER_DEL_UNIQKEY)"));
            }
            return self.cancel_by_send(ack, &record, wait);
        }
        if options.transactional {
            record.sys_flag = record.sys_flag.with_transaction(TransactionState::None);
        }
        // A consumer that cannot send a message back sends it to its retry topic, properties and all.
        let is_retry = record.reconsume_times > 0 && matches!(wait, Some(Wait::Level(_)));

        let dead_letter_topic = retry::dead_letter_topic_of(self.env, self.catalog, message)?;
        if let Some(topic) = &dead_letter_topic {
            ack.waits_for_sync |= !self.catalog.topics.is_saved(topic);
            properties.remove(property::DELAY);
            record = Record { topic, queue_id: 0, ..record };
        } else if options.transactional && !is_retry {
            self.accept_half(wait.is_some(), properties)?;
            ack.kind = AckKind::HalfMessage;
            record = redirected(record, properties, HALF_TOPIC, 0);
        } else if let Some(wait) = wait {
            record = wait.redirect(&self.env.config, self.env.now.unix_ms, record, properties);
        }
        let is_half = ack.kind == AckKind::HalfMessage;
        SizeLimits::of(&self.env.config).check(message.topic, record.body, properties, is_half)?;
        if wait.is_some() && record.topic == TIMER_TOPIC {
            self.env.meter.note_timer_set();
        }
        self.append(ack, |out| Record { properties: properties.view(), ..record }.encode(out))
    }

    /// Checks a send that is to be a half message, and takes from its properties what only the broker may say.
    fn accept_half(&self, is_delayed: bool, properties: &mut PropertiesBuf) -> Result<(), Refusal> {
        if self.env.config.reject_transactions {
            return Err(Refusal::forbidden("the broker takes no transactional messages (rejectTransactionMessage)"));
        }
        if is_delayed {
            return Err(Refusal::illegal("a transactional message cannot be delayed"));
        }
        if properties.view().get(property::PRODUCER_GROUP).is_none() {
            return Err(Refusal::illegal("a transactional message needs the property PGROUP, or nobody can end it"));
        }
        if self.transactions.open_count() >= MAX_OPEN_TRANSACTIONS {
            return Err(Refusal::busy(format_args!("{MAX_OPEN_TRANSACTIONS} transactions are open")));
        }
        properties.remove(property::FIRST_HALF_OFFSET);
        properties.remove(property::CHECK_TIMES);
        Ok(())
    }

    #[inline]
    pub(super) fn new_ack(&self, to: Option<ReplyTo>, record: &Record<'_>, options: &DeliveryOptions<'_>) -> Ack {
        let config = &self.env.config;
        // An acknowledged message must not lie in a topic that a crash would forget.
        let is_topic_new = !self.catalog.topics.is_saved(record.topic);
        Ack {
            to,
            queue_id: record.queue_id,
            message_count: 1,
            arrived: self.env.now.monotonic,
            waits_for_sync: is_topic_new || config.store.flush == FlushMode::Sync && !options.skips_store_wait,
            waits_for_slave: match self.controller {
                // A consumer's own copy for a retry has `WAIT=false` without anybody having asked for that.
                Some(_) => !options.skips_store_wait || record.reconsume_times > 0,
                None => config.role() == Some(Role::SyncMaster) && !options.skips_store_wait,
            },
            waits_for_route: is_topic_new,
            kind: AckKind::Message,
        }
    }

    #[inline]
    pub(super) fn append(&mut self, ack: Ack, encode: impl FnOnce(&mut BytesMut)) -> Result<(), Refusal> {
        self.log.append_until_written(encode, Pending::Send(ack))?;
        if ack.waits_for_sync {
            // An earlier save of its topic may have failed.
            self.catalog.save_if_stale(&[Document::Topics]);
            self.log.request_sync();
        }
        Ok(())
    }
}

/// Whether a property is the broker's to set, whatever the producer says.
pub(super) fn is_set_by_broker(name: &str) -> bool {
    matches!(name, property::CLUSTER | property::REGION | property::TRACE_ON)
}
