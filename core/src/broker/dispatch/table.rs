//! One row for each request code that the broker serves.

use super::handlers::{Handler, admin, consume, pop, produce};
use super::rights::{self, Right};
use crate::wire::{RequestCode as Code, ResponseCode};

pub(super) struct Row {
    pub(super) code: Code,
    /// Reads the frame into an operation.
    pub(super) handler: Handler,
    /// Holds also for a user's processor that has taken the code over.
    pub(super) right: Right,
    /// The response code with which a slave refuses the request, or `None` if a slave serves it.
    pub(super) on_slave: Option<ResponseCode>,
}

const ANY_ROLE: Option<ResponseCode> = None;
const MASTER: Option<ResponseCode> = Some(ResponseCode::SERVICE_NOT_AVAILABLE);
/// Apache's slave has a code of its own for the end of a transaction and for a recall.
const MASTER_BY_CODE_11: Option<ResponseCode> = Some(ResponseCode::SLAVE_NOT_AVAILABLE);

#[rustfmt::skip]
pub(super) static ROWS: &[Row] = &[
    row(Code::SEND_MESSAGE,                        produce::send,                rights::publish,         MASTER),
    row(Code::SEND_MESSAGE_V2,                     produce::send,                rights::publish,         MASTER),
    row(Code::SEND_BATCH_MESSAGE,                  produce::send,                rights::publish,         MASTER),
    row(Code::SEND_REPLY_MESSAGE,                  produce::reply,               rights::publish,         MASTER),
    row(Code::SEND_REPLY_MESSAGE_V2,               produce::reply,               rights::publish,         MASTER),
    row(Code::CONSUMER_SEND_MSG_BACK,              produce::send_back,           rights::group,           MASTER),
    row(Code::END_TRANSACTION,                     produce::end_transaction,     rights::BY_RECORD,       MASTER_BY_CODE_11),
    row(Code::RECALL_MESSAGE,                      produce::recall,              rights::recall,          MASTER_BY_CODE_11),

    row(Code::PULL_MESSAGE,                        consume::pull,                rights::group_and_topic, ANY_ROLE),
    row(Code::LITE_PULL_MESSAGE,                   consume::pull,                rights::group_and_topic, ANY_ROLE),
    row(Code::CHECK_CLIENT_CONFIG,                 consume::check_subscription,  rights::subscription,    ANY_ROLE),
    row(Code::HEART_BEAT,                          consume::heartbeat,           rights::heartbeat,       ANY_ROLE),
    row(Code::UNREGISTER_CLIENT,                   consume::unregister,          rights::unregister,      ANY_ROLE),
    row(Code::GET_CONSUMER_LIST_BY_GROUP,          consume::list_members,        rights::consumer_group,  ANY_ROLE),
    row(Code::QUERY_ASSIGNMENT,                    consume::query_assignments,   rights::assignment,      ANY_ROLE),
    row(Code::LOCK_BATCH_MQ,                       consume::lock,                rights::locks,           ANY_ROLE),
    row(Code::UNLOCK_BATCH_MQ,                     consume::unlock,              rights::locks,           ANY_ROLE),
    row(Code::QUERY_CONSUMER_OFFSET,               consume::query_offset,        rights::group_and_topic, ANY_ROLE),
    row(Code::UPDATE_CONSUMER_OFFSET,              consume::commit,              rights::group_and_topic, ANY_ROLE),
    row(Code::GET_MIN_OFFSET,                      consume::min_offset,          rights::inspect_topic,   ANY_ROLE),
    row(Code::GET_MAX_OFFSET,                      consume::max_offset,          rights::inspect_topic,   ANY_ROLE),
    row(Code::SEARCH_OFFSET_BY_TIMESTAMP,          consume::search_time,         rights::inspect_topic,   ANY_ROLE),
    row(Code::GET_EARLIEST_MSG_STORETIME,          consume::earliest_store_time, rights::inspect_topic,   ANY_ROLE),
    row(Code::QUERY_MESSAGE,                       consume::search_key,          rights::read_topic,      ANY_ROLE),
    row(Code::VIEW_MESSAGE_BY_ID,                  consume::view_message,        rights::BY_RECORD,       ANY_ROLE),

    row(Code::POP_MESSAGE,                         pop::pop,                     rights::group_and_topic, MASTER),
    row(Code::NOTIFICATION,                        pop::notify,                  rights::group_and_topic, MASTER),
    row(Code::ACK_MESSAGE,                         pop::acknowledge,             rights::group_and_topic, MASTER),
    row(Code::BATCH_ACK_MESSAGE,                   pop::acknowledge_batch,       rights::batch_acks,      MASTER),
    row(Code::CHANGE_MESSAGE_INVISIBLETIME,        pop::change_invisible_time,   rights::group_and_topic, MASTER),

    row(Code::UPDATE_AND_CREATE_TOPIC,             admin::update_topic,          rights::admin,           MASTER),
    row(Code::UPDATE_AND_CREATE_TOPIC_LIST,        admin::update_topics,         rights::admin,           MASTER),
    row(Code::DELETE_TOPIC_IN_BROKER,              admin::delete_topic,          rights::admin,           ANY_ROLE),
    row(Code::GET_TOPIC_CONFIG,                    admin::show_topic,            rights::inspect_topic,   ANY_ROLE),
    row(Code::GET_TOPIC_STATS_INFO,                admin::show_topic_stats,      rights::inspect_topic,   ANY_ROLE),
    row(Code::GET_SYSTEM_TOPIC_LIST_FROM_BROKER,   admin::list_system_topics,    rights::admin,           ANY_ROLE),
    row(Code::QUERY_TOPIC_CONSUME_BY_WHO,          admin::list_groups_of_topic,  rights::inspect_topic,   ANY_ROLE),
    row(Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, admin::update_group,          rights::admin,           ANY_ROLE),
    row(Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST, admin::update_groups,    rights::admin,           ANY_ROLE),
    row(Code::DELETE_SUBSCRIPTIONGROUP,            admin::delete_group,          rights::admin,           ANY_ROLE),
    row(Code::SET_MESSAGE_REQUEST_MODE,            admin::set_request_mode,      rights::admin,           ANY_ROLE),
    row(Code::GET_SUBSCRIPTIONGROUP_CONFIG,        admin::show_group,            rights::group,           ANY_ROLE),
    row(Code::GET_CONSUME_STATS,                   admin::show_progress,         rights::progress,        ANY_ROLE),
    row(Code::QUERY_TOPICS_BY_CONSUMER,            admin::list_topics_of_group,  rights::group,           ANY_ROLE),
    row(Code::INVOKE_BROKER_TO_RESET_OFFSET,       admin::reset_offsets,         rights::reset,           ANY_ROLE),
    row(Code::GET_CONSUMER_CONNECTION_LIST,        admin::list_consumers,        rights::consumer_group,  ANY_ROLE),
    row(Code::GET_PRODUCER_CONNECTION_LIST,        admin::list_producers,        rights::admin,           ANY_ROLE),
    row(Code::GET_CONSUMER_RUNNING_INFO,           admin::relay_status_request,  rights::consumer_group,  ANY_ROLE),
    row(Code::CONSUME_MESSAGE_DIRECTLY,            admin::relay_message,         rights::consumer_group,  ANY_ROLE),
    row(Code::UPDATE_BROKER_CONFIG,                admin::change_settings,       rights::admin,           ANY_ROLE),
    row(Code::GET_BROKER_CONFIG,                   admin::show_settings,         rights::admin,           ANY_ROLE),
    row(Code::GET_BROKER_RUNTIME_INFO,             admin::show_runtime_info,     rights::any_account,     ANY_ROLE),
    row(Code::VIEW_BROKER_STATS_DATA,              admin::show_traffic,          rights::traffic,         ANY_ROLE),
    row(Code::GET_BROKER_CONSUME_STATS,            admin::show_all_progress,     rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_PRODUCER_INFO,               admin::list_all_producers,    rights::admin,           ANY_ROLE),
    row(Code::GET_BROKER_HA_STATUS,                admin::show_replication,      rights::admin,           ANY_ROLE),
    row(Code::GET_BROKER_EPOCH_CACHE,              admin::show_epochs,           rights::admin,           ANY_ROLE),
    row(Code::QUERY_CONSUME_QUEUE,                 admin::show_entries,          rights::entries,         ANY_ROLE),
    row(Code::DELETE_EXPIRED_COMMITLOG,            admin::remove_expired,        rights::admin,           ANY_ROLE),
    row(Code::CLEAN_EXPIRED_CONSUMEQUEUE,          admin::remove_old_entries,    rights::admin,           ANY_ROLE),
    row(Code::CLEAN_UNUSED_TOPIC,                  admin::delete_unused_queues,  rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_TOPIC_CONFIG,                admin::all_topics,            rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG,    admin::all_groups,            rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_CONSUMER_OFFSET,             admin::all_offsets,           rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_DELAY_OFFSET,                admin::all_level_offsets,     rights::admin,           ANY_ROLE),
    row(Code::GET_ALL_MESSAGE_REQUEST_MODE,        admin::all_request_modes,     rights::admin,           ANY_ROLE),
];

const fn row(code: Code, handler: Handler, right: Right, on_slave: Option<ResponseCode>) -> Row {
    Row { code, handler, right, on_slave }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_code_has_two_rows() {
        assert_eq!(BTreeSet::from_iter(ROWS.iter().map(|row| row.code)).len(), ROWS.len());
    }
}
