//! The checks that a pull must pass before it is served.

use core::time::Duration;

use super::Consume;
use super::checks::MAX_WAIT;
use super::query::{FilterSource, PullQuery};
use crate::broker::clients::{Pull, SharedFilter, Stage};
use crate::broker::common::{Caller, Priority, Refusal};
use crate::broker::work::{Answer, PullStatus, Pulled};
use crate::storage::QueueName;
use crate::wire::ResponseCode;
use crate::wire::commands::{MessageModel, Subscription};

impl Consume<'_> {
    /// Reads from a queue, or waits at its end.
    pub(crate) fn pull(&mut self, caller: &Caller, query: &PullQuery<'_>) -> Result<(), Refusal> {
        let &PullQuery { group, topic, queue_id, .. } = query;
        caller.identity.check_consumer(group, [topic])?;
        self.check_serves_pulls()?;
        let config = self.check_readable(group, topic)?;
        if !config.read_queues().contains(&queue_id) {
            return Err(Refusal::no_such_queue(topic, queue_id.into(), config.read_count));
        }
        let filter = match query.filter {
            FilterSource::Given { expression_type, expression } => {
                self.clients.filters.get(expression_type, expression)?
            }
            FilterSource::Subscribed { version } => self.subscribed_filter(group, topic, version)?,
        };
        self.check_filter(&filter)?;

        let consumers = self.clients.members.consumers_mut(group);
        if let Some(offset) = consumers.and_then(|it| it.subscriptions.take_reset(topic, queue_id)) {
            self.forget_in_flight(group, topic, queue_id, offset);
            self.env.traffic.forget_pull_end(topic, group, queue_id);
            self.catalog.offsets.set(self.env.now.unix_ms, group, topic, queue_id, offset);
            let pulled = Pulled::nothing(PullStatus::Reset, offset, self.log.queues().bounds(topic, queue_id));
            self.outbox.answer(caller.reply_to, Answer::Pulled(pulled));
            return Ok(());
        }
        if let Some(offset) = query.commit {
            self.commit(caller, group, topic, queue_id, offset)?;
        }

        let config = &self.env.config;
        let wait = match query.wait {
            None => Duration::ZERO,
            Some(wait) if config.long_polling => wait,
            Some(_) => config.short_poll_time,
        };
        let pull = Pull {
            to: caller.reply_to,
            counted_group: self.env.traffic.add_reader(topic, group),
            queue: QueueName::new(topic, queue_id),
            offset: query.offset,
            filter,
            max_count: query.max_count.clamp(1, config.max_pull_count) as usize,
            max_bytes: query.max_bytes.min(config.max_pull_size).min(config.max_frame_size / 2) as usize,
            wait_until: self.env.now.monotonic + wait.min(MAX_WAIT),
            read_at: self.env.now.monotonic,
            stage: Stage::New,
            _charge: self.env.budget.charge(Priority::High, Pull::BYTES)?,
        };
        self.serve(pull.into())
    }

    /// Tells a consumer, before it starts, whether its pulls could use a subscription's filter.
    pub(crate) fn check_subscription(
        &mut self,
        caller: &Caller,
        group: &str,
        subscription: &Subscription,
    ) -> Result<(), Refusal> {
        caller.identity.check_consumer(group, [&*subscription.topic])?;
        let expression_type = subscription.expression_type.as_deref().unwrap_or_default();
        let filter = self.clients.filters.get(expression_type, &subscription.expression)?;
        self.check_filter(&filter)
    }

    /// The filter that the group's heartbeats have brought.
    fn subscribed_filter(&self, group: &str, topic: &str, version: i64) -> Result<SharedFilter, Refusal> {
        let unknown = || {
            let remark = format_args!("no heartbeat of the group {group:?} has subscribed to the topic {topic:?}");
            Refusal::new(ResponseCode::SUBSCRIPTION_NOT_EXIST, remark)
        };
        let consumers = self.clients.members.consumers(group).ok_or_else(unknown)?;
        if consumers.message_model == MessageModel::Broadcasting && !self.catalog.groups.require(group)?.may_broadcast {
            let remark = format_args!("the group {group:?} may not broadcast (consumeBroadcastEnable)");
            return Err(Refusal::forbidden(remark));
        }
        let subscribed = consumers.subscriptions.get(topic).ok_or_else(unknown)?;
        if subscribed.subscription.version < version {
            let remark = "the pull's subscription is newer than that of the last heartbeat";
            return Err(Refusal::new(ResponseCode::SUBSCRIPTION_NOT_LATEST, remark));
        }
        subscribed.filter.clone()
    }
}
