//! The rights that each request needs.
//!
//! A request is read with the types that its processor uses, so the two cannot disagree on what it names.

use super::{Account, Caller, Denial, Use};
use crate::wire::commands::{
    CheckSubscription, CommitOffsetRequest, ConsumersRequest, GroupRequest, Heartbeat, LockRequest, MembersRequest,
    PullRequest, QueryOffsetRequest, ResetOffsetRequest, SendRequest, TopicRequest, UnregisterClientRequest,
};
use crate::wire::{Frame, RequestCode, json};

impl Caller {
    /// Checks all that a request names. A code that is not listed here is for administrators.
    pub(crate) fn check_request(&self, frame: &Frame) -> Result<(), Denial> {
        let Self::Account(account) = self else { return Ok(()) };
        let Frame { fields, body, .. } = frame;
        match frame.request_code() {
            code if code.is_send() => account.check_topic(Use::Publish, fields.parse::<SendRequest<'_>>()?.topic),

            RequestCode::PULL_MESSAGE | RequestCode::LITE_PULL_MESSAGE => {
                let PullRequest { group, topic, .. } = fields.parse()?;
                account.check_consumer(group, [topic])
            }
            RequestCode::QUERY_CONSUMER_OFFSET => {
                let QueryOffsetRequest { group, topic, .. } = fields.parse()?;
                account.check_consumer(group, [topic])
            }
            RequestCode::UPDATE_CONSUMER_OFFSET => {
                let CommitOffsetRequest { group, topic, .. } = fields.parse()?;
                account.check_consumer(group, [topic])
            }
            RequestCode::INVOKE_BROKER_TO_RESET_OFFSET => {
                let ResetOffsetRequest { group, topic, .. } = fields.parse()?;
                account.check_consumer(group, [topic])
            }
            RequestCode::GET_CONSUME_STATS => {
                let ConsumersRequest { group, topic, topics } = fields.parse()?;
                let listed = topics.into_iter().flat_map(|topics| topics.split(';')).filter(|topic| !topic.is_empty());
                account.check_consumer(group, listed.chain(topic))
            }
            RequestCode::HEART_BEAT => json::from_slice::<Heartbeat>(body)?.consumers.iter().try_for_each(|data| {
                account.check_consumer(&data.group, data.subscriptions.iter().map(|subscription| &*subscription.topic))
            }),
            RequestCode::LOCK_BATCH_MQ | RequestCode::UNLOCK_BATCH_MQ => {
                let LockRequest { group, queues, .. } = json::from_slice(body)?;
                account.check_consumer(&group, queues.iter().map(|queue| &*queue.topic))
            }
            RequestCode::CHECK_CLIENT_CONFIG => {
                let CheckSubscription { group, subscription, .. } = json::from_slice(body)?;
                account.check_consumer(&group, [&*subscription.topic])
            }

            RequestCode::UNREGISTER_CLIENT => {
                let UnregisterClientRequest { consumer_group, .. } = fields.parse()?;
                consumer_group.map_or(Ok(()), |group| account.check_group(group))
            }
            RequestCode::GET_CONSUMER_LIST_BY_GROUP
            | RequestCode::GET_CONSUMER_CONNECTION_LIST
            | RequestCode::GET_CONSUMER_RUNNING_INFO
            | RequestCode::CONSUME_MESSAGE_DIRECTLY => account.check_group(fields.parse::<MembersRequest<'_>>()?.group),
            RequestCode::CONSUMER_SEND_MSG_BACK
            | RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG
            | RequestCode::QUERY_TOPICS_BY_CONSUMER => account.check_group(fields.parse::<GroupRequest<'_>>()?.group),

            RequestCode::QUERY_MESSAGE => {
                account.check_topic(Use::Subscribe, fields.parse::<TopicRequest<'_>>()?.topic)
            }
            RequestCode::GET_MIN_OFFSET
            | RequestCode::GET_MAX_OFFSET
            | RequestCode::SEARCH_OFFSET_BY_TIMESTAMP
            | RequestCode::GET_EARLIEST_MSG_STORETIME
            | RequestCode::GET_TOPIC_CONFIG
            | RequestCode::GET_TOPIC_STATS_INFO
            | RequestCode::QUERY_TOPIC_CONSUME_BY_WHO => {
                account.check_topic(Use::Inspect, fields.parse::<TopicRequest<'_>>()?.topic)
            }

            // These name a place in the log, as a send-back and a direct consume do. Their processors call
            // `check_record` on what they find there.
            RequestCode::VIEW_MESSAGE_BY_ID | RequestCode::END_TRANSACTION => Ok(()),
            // Totals, with no name in them.
            RequestCode::GET_BROKER_RUNTIME_INFO => Ok(()),

            _ if account.admin => Ok(()),
            code => Err(Denial::NotAdmin { account: account.access_key.clone(), code }),
        }
    }
}

impl Account {
    fn check_consumer<'a>(&self, group: &str, topics: impl IntoIterator<Item = &'a str>) -> Result<(), Denial> {
        self.check_group(group)?;
        topics.into_iter().try_for_each(|topic| self.check_topic(Use::Subscribe, topic))
    }
}
