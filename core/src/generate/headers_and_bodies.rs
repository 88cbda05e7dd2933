//! Every typed header and JSON body, field by field. The compiler asks for a field that is added to one of them.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use arbitrary::Unstructured;

use super::value::{Generate, any, implement_arbitrary, implement_both, one_of};
use crate::wire::commands::*;
use crate::wire::json::BareKeyMap;
use crate::wire::{Permissions, TransactionState};

/// Generates each field in turn, but for one that is given a value. Then implements the libraries' traits.
macro_rules! structs {
    ($implement:ident; $($name:ident $(<$lifetime:lifetime>)? { $($field:ident $(= $value:expr)?),+ })+) => {$(
        impl<'a> Generate<'a> for $name $(<$lifetime>)? {
            fn generate(input: &mut Unstructured<'a>) -> Self {
                Self { $($field: structs!(@field input $($value)?)),+ }
            }
        }

        $implement!($name $(<$lifetime>)?);
    )+};
    (@field $input:ident) => { any($input) };
    (@field $input:ident $value:expr) => { $value };
}

structs! {
    implement_arbitrary;
    UpdateTopicRequest<'a> {
        topic, template, read_count, write_count, permissions, tagging, sys_flag, ordered, attributes
    }
    TopicRequest<'a> { topic }
    GroupRequest<'a> { group }
    TopicPageRequest<'a> { first, count, version }
    GroupPageRequest<'a> { first, count, version }
    PageResponse { topic_count, group_count }
    DeleteGroupRequest<'a> { group, remove_offsets, clean_offsets }
    ConsumersRequest<'a> { group, topic, topics }
    ProducersRequest<'a> { group }
    ResetOffsetRequest<'a> { topic, group, time_ms, force, queue_id, offset }
    RelayRequest<'a> { group, client_id, message_id, broker, stacks }
    TrafficRequest<'a> { name, key }
    AllProgressRequest { ordered_only }
    QueueEntriesRequest<'a> { topic, queue_id, offset, count, group }
    ClusterRequest<'a> { cluster }
    BrokerRequest<'a> { name }
    DeleteRouteRequest<'a> { topic, cluster }
    NamespaceRequest<'a> { namespace }
    KeyValueRequest<'a> { namespace, key, value }
    UnregisterClientRequest<'a> { client_id, producer_group, consumer_group }
    MembersRequest<'a> { group }
    QueryOffsetRequest<'a> { group, topic, queue_id, zero_if_missing, broker_name }
    CommitOffsetRequest<'a> { group, topic, queue_id, offset, broker_name }
    QueueRequest<'a> { topic, queue_id, broker_name }
    SearchOffsetRequest<'a> { topic, queue_id, time_ms, boundary, broker_name }
    OffsetResponse { offset }
    StoreTimeResponse { time_ms }
    PullRequest<'a> {
        group, topic, queue_id, queue_offset, max_count, max_bytes, flags, commit_offset, wait_ms, expression,
        expression_type, subscription_version, broker_name
    }
    PullResponse { next_offset, min_offset, max_offset, suggested_broker_id }
    SendBackRequest<'a> {
        group, log_offset, delay_level, max_reconsume_times, unique_key, topic, unit_mode, broker_name
    }
    PopRequest<'a> {
        group, topic, queue_id, max_count, invisible_ms, wait_ms, born_ms, init_mode, expression_type, expression,
        orderly, attempt_id, broker_name
    }
    PopResponse<'a> { pop_ms, invisible_ms, revive_queue_id, rest_count, start_offsets, message_offsets, order_counts }
    PopHandle<'a> { start_offset, pop_ms, invisible_ms, revive_queue_id, retry, broker = "broker-a", queue_id, offset }
    AckRequest<'a> { group, topic, queue_id, offset, handle, broker_name }
    ChangeInvisibleTimeRequest { invisible_ms, suspend }
    ChangeInvisibleTimeResponse { pop_ms, invisible_ms, revive_queue_id }
    NotificationRequest<'a> { group, topic, queue_id, wait_ms, born_ms, orderly, attempt_id, broker_name }
    NotificationResponse { has_messages, polling_full }
    QueryMessageRequest<'a> { topic, key, max_count, begin_ms, end_ms, by_unique_key }
    QueryMessageResponse { indexed_ms, indexed_log_offset }
    ViewMessageRequest<'a> { log_offset, topic }
    BrokerIdentity<'a> { cluster, name, id, address }
    RegisterBrokerRequest<'a> { replication_address, compressed, checksum, timeout_ms }
    RegisterBrokerResponse<'a> { master_address, replication_address }
    DataVersionResponse { changed }
    BrokerHeartbeatRequest<'a> { name, address }
    ControllerLeaderResponse<'a> { leader_address, leader_id, is_leader, group, peers }
    ReplicaSetRequest<'a> { cluster, name }
    NextBrokerIdResponse { id }
    ClaimBrokerIdRequest<'a> { cluster, name, id, check_code }
    RegisterReplicaRequest<'a> { cluster, name, id, address }
    ElectMasterRequest<'a> { cluster, name, id, designated }
    ElectedMaster<'a> { id, address, epoch, sync_state_set_epoch }
    AlterSyncStateSetRequest<'a> { name, master_id, master_epoch }
    ReplicaHeartbeatRequest<'a> { cluster, id, epoch, log_end, confirm_offset, timeout_ms, election_priority }
    RouteRequest<'a> { topic, standard_json }
    SendRequest<'a> {
        producer_group, topic, template_topic, template_queue_count, queue_id, sys_flag, born_ms, flag, properties,
        reconsume_times, unit_mode, max_reconsume_times, batch, broker_name
    }
    SendResponse<'a> {
        offset_ids, queue_id, queue_offset, transaction_id, batch_unique_key, region, trace_on, recall_handle
    }
    RecallRequest<'a> { producer_group, topic, handle, broker_name }
    RecallResponse<'a> { unique_key }
    PushReplyRequest<'a> {
        producer_group, topic, template_topic, template_queue_count, queue_id, sys_flag, born_ms, flag, properties,
        reconsume_times, unit_mode, born_host, store_host, store_ms
    }
    ConsumerOffsetsRequest<'a> { topic, group }
    EndTransactionRequest<'a> {
        producer_group, queue_offset, log_offset, decision, from_check, unique_key, transaction_id, broker_name, topic
    }
    CheckTransactionRequest<'a> { queue_offset, log_offset, unique_key, transaction_id, offset_id, broker_name, topic }
}

structs! {
    implement_both;
    TopicStats { queues }
    QueueStats { min_offset, max_offset, last_store_ms }
    ConsumeStats { per_second, queues, waiting_retries }
    QueueProgress { broker_offset, consumer_offset, pull_offset, last_store_ms, in_flight }
    Connections { members, subscriptions, consume_type, message_model, consume_from_where }
    Connection { client_id, address, language, version }
    GroupList { groups }
    ResetOffsets { offsets }
    ClusterInfo { brokers, clusters }
    TopicList { topics, broker_address }
    KeyValues { table }
    Heartbeat { client_id, consumers, producers, is_short }
    ProducerData { group }
    ConsumerData { group, consume_type, message_model, consume_from_where, subscriptions }
    Subscription { topic, expression, expression_type, tags, tag_hashes = Vec::new(), version }
    MemberList { client_ids }
    CheckSubscription { client_id, group, subscription }
    LockRequest { client_id, group, queues }
    LockResponse { queues }
    BatchAcks { broker, acks }
    BatchAck { group, topic, retry, start_offset, queue_id, revive_queue_id, pop_ms, invisible_ms, bits }
    AssignmentRequest { topic, group, client_id, strategy, message_model }
    Assignments { assignments }
    Assignment { queue, mode }
    AssignedQueue { topic, broker, id }
    RequestModeSetting { topic, group, mode, share_count }
    RequestModeTable { settings }
    Registration { filter_servers, table }
    TopicRoute { brokers, queues, filter_servers, order, static_queues }
    BrokerData { addresses, name, cluster, acting_master }
    QueueData { broker, permissions, read_count, sys_flag, write_count }
    DataVersion { counter, state_version, changed_ms }
    TopicTable { version, topics, other }
    TopicConfig { name, read_count, write_count, permissions, tagging, sys_flag, ordered, other }
    GroupTable { version, groups, forbidden, other }
    GroupConfig {
        name, may_consume, may_broadcast, retry_queue_count, max_retries, notify_member_changes, is_orderly, other
    }
    SyncStateSet { members, epoch }
    ReplicaSetTable { sets }
    ReplicaSetInfo { master_id, master_address, master_epoch, sync_state_set_epoch, in_sync, not_in_sync }
    ReplicaInfo { name, id, address, is_alive }
    EpochList { cluster, name, id, log_end, epochs }
    EpochEntry { epoch, start, end }
    UpdateTopics { topics }
    UpdateGroups { groups }
    ConsumerOffsets { offsets }
    RunningInfo { properties, subscriptions, queues }
    HeldQueue { commit_offset, min_offset, max_offset, message_count, size_mib, locked, dropped, last_consume_ms }
    DirectResult { result, orderly, auto_commit, spent_ms }
}

/// Generates one of a type's values.
macro_rules! choices {
    ($($type:ty: $choices:expr,)+) => {$(
        impl Generate<'_> for $type {
            fn generate(input: &mut Unstructured<'_>) -> Self {
                one_of(&$choices, input)
            }
        }
    )+};
}

choices! {
    ConsumeFrom: [Self::Last, Self::First, Self::Timestamp, Self::LastOrMin, Self::Min, Self::Max],
    ConsumeType: [Self::Push, Self::Pull, Self::Pop],
    MessageModel: [Self::Clustering, Self::Broadcasting],
    Permissions: [6, 0, 1, 2, 3, 4, 5, 7].map(Self),
    PullFlags: [0, 1, 2, 3, 4, 5, 6, 7].map(Self),
    RequestMode: [Self::Pull, Self::Pop],
    Tagging: [Self::Single, Self::Multiple],
    TransactionState: [Self::None, Self::Commit, Self::Rollback],
}

impl<'a, K: Generate<'a> + Ord, V: Generate<'a>> Generate<'a> for BareKeyMap<K, V> {
    fn generate(input: &mut Unstructured<'a>) -> Self {
        Self(any(input))
    }
}

/// Their names have a prefix that no known field has.
impl Generate<'_> for OtherFields {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        let fields = any::<BTreeMap<&str, String>>(input).into_iter();
        Self(fields.map(|(name, value)| (format!("x-{name}"), value.into())).collect())
    }
}
