//! Requests and responses whose code, header and body belong together.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use arbitrary::Unstructured;
use bytes::Bytes;
use serde::Serialize;

use super::value::{Generate, any, implement_both, up_to};
use crate::message::{BatchEntry, Message, Record};
use crate::wire::commands::*;
use crate::wire::{Encoding, Fields, Frame, Head, RequestCode as Code, ResponseCode, ShortKeys, WriteFields, json};

implement_both!(Command);

/// A request with the typed header and the body that its code calls for, and a successful response to it.
///
/// Each field holds any value of its type, so a server may still refuse the request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The request, in either encoding.
    pub request: Frame,
    /// A response with code 0.
    pub response: Frame,
}

impl Command {
    /// Generates a command that has `code`. A header or a body for which [`commands`](crate::wire::commands) has no type
    /// is left empty.
    pub fn with_code(code: Code, input: &mut Unstructured<'_>) -> Self {
        let head = Head::request(any(input), code, any(input));
        let head = if i16::try_from(code.0).is_ok() { head } else { Head { encoding: Encoding::Json, ..head } };
        let request = Frame::new(head, &request_fields(code, input));
        let response = Frame::new(head.response(ResponseCode::SUCCESS), &response_fields(code, input));
        let response = response.with_body(response_body(code, input));
        let is_batch =
            code.is_send() && request.fields.parse().is_ok_and(|send: SendRequest<'_>| send.batch == Some(true));
        let request = request.with_body(if is_batch { batch(input) } else { request_body(code, input) });
        Self { request, response }
    }
}

impl Generate<'_> for Command {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self::with_code(any(input), input)
    }
}

fn request_fields(code: Code, input: &mut Unstructured<'_>) -> Fields {
    match code {
        Code::SEND_MESSAGE | Code::SEND_REPLY_MESSAGE => header::<SendRequest<'_>>(input),
        Code::SEND_MESSAGE_V2 | Code::SEND_REPLY_MESSAGE_V2 => Fields::new(&ShortKeys(any::<SendRequest<'_>>(input))),
        Code::SEND_BATCH_MESSAGE => Fields::new(&ShortKeys(any::<SendRequest<'_>>(input).batch(Some(true)))),
        Code::PUSH_REPLY_MESSAGE_TO_CLIENT => header::<PushReplyRequest<'_>>(input),
        Code::RECALL_MESSAGE => header::<RecallRequest<'_>>(input),
        Code::END_TRANSACTION => header::<EndTransactionRequest<'_>>(input),
        Code::CHECK_TRANSACTION_STATE => header::<CheckTransactionRequest<'_>>(input),

        Code::PULL_MESSAGE | Code::LITE_PULL_MESSAGE => header::<PullRequest<'_>>(input),
        Code::CONSUMER_SEND_MSG_BACK => header::<SendBackRequest<'_>>(input),
        Code::QUERY_CONSUMER_OFFSET => header::<QueryOffsetRequest<'_>>(input),
        Code::UPDATE_CONSUMER_OFFSET => header::<CommitOffsetRequest<'_>>(input),
        Code::SEARCH_OFFSET_BY_TIMESTAMP => header::<SearchOffsetRequest<'_>>(input),
        Code::GET_MAX_OFFSET | Code::GET_MIN_OFFSET | Code::GET_EARLIEST_MSG_STORETIME => {
            header::<QueueRequest<'_>>(input)
        }
        Code::UNREGISTER_CLIENT => header::<UnregisterClientRequest<'_>>(input),
        Code::GET_CONSUMER_LIST_BY_GROUP | Code::NOTIFY_CONSUMER_IDS_CHANGED => header::<MembersRequest<'_>>(input),

        Code::POP_MESSAGE => header::<PopRequest<'_>>(input),
        Code::NOTIFICATION => header::<NotificationRequest<'_>>(input),
        Code::ACK_MESSAGE => ack_fields(input, ()),
        Code::CHANGE_MESSAGE_INVISIBLETIME => {
            let change: ChangeInvisibleTimeRequest = any(input);
            ack_fields(input, change)
        }

        Code::QUERY_MESSAGE => header::<QueryMessageRequest<'_>>(input),
        Code::VIEW_MESSAGE_BY_ID => header::<ViewMessageRequest<'_>>(input),
        Code::UPDATE_AND_CREATE_TOPIC => header::<UpdateTopicRequest<'_>>(input),
        Code::GET_ALL_TOPIC_CONFIG => header::<TopicPageRequest<'_>>(input),
        Code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => header::<GroupPageRequest<'_>>(input),
        Code::GET_TOPIC_STATS_INFO
        | Code::DELETE_TOPIC_IN_BROKER
        | Code::REGISTER_TOPIC_IN_NAMESRV
        | Code::QUERY_TOPIC_CONSUME_BY_WHO
        | Code::GET_TOPIC_CONFIG => header::<TopicRequest<'_>>(input),
        Code::QUERY_TOPICS_BY_CONSUMER | Code::GET_SUBSCRIPTIONGROUP_CONFIG => header::<GroupRequest<'_>>(input),
        Code::DELETE_SUBSCRIPTIONGROUP => header::<DeleteGroupRequest<'_>>(input),
        Code::GET_CONSUMER_CONNECTION_LIST | Code::GET_CONSUME_STATS => header::<ConsumersRequest<'_>>(input),
        Code::GET_PRODUCER_CONNECTION_LIST => header::<ProducersRequest<'_>>(input),
        Code::RESET_CONSUMER_CLIENT_OFFSET | Code::INVOKE_BROKER_TO_RESET_OFFSET => {
            header::<ResetOffsetRequest<'_>>(input)
        }
        Code::GET_CONSUMER_STATUS_FROM_CLIENT => header::<ConsumerOffsetsRequest<'_>>(input),
        Code::GET_CONSUMER_RUNNING_INFO | Code::CONSUME_MESSAGE_DIRECTLY => header::<RelayRequest<'_>>(input),
        Code::VIEW_BROKER_STATS_DATA => header::<TrafficRequest<'_>>(input),
        Code::GET_BROKER_CONSUME_STATS => header::<AllProgressRequest>(input),
        Code::QUERY_CONSUME_QUEUE => header::<QueueEntriesRequest<'_>>(input),

        Code::GET_ROUTEINFO_BY_TOPIC => header::<RouteRequest<'_>>(input),
        Code::REGISTER_BROKER => {
            let registration = RegisterBrokerRequest { compressed: Some(false), checksum: None, ..any(input) };
            Fields::new(&(any::<BrokerIdentity<'_>>(input), registration))
        }
        Code::UNREGISTER_BROKER | Code::QUERY_DATA_VERSION => header::<BrokerIdentity<'_>>(input),
        Code::BROKER_HEARTBEAT => header::<BrokerHeartbeatRequest<'_>>(input),
        Code::WIPE_WRITE_PERM_OF_BROKER | Code::ADD_WRITE_PERM_OF_BROKER | Code::GET_BROKER_MEMBER_GROUP => {
            header::<BrokerRequest<'_>>(input)
        }
        Code::GET_TOPICS_BY_CLUSTER => header::<ClusterRequest<'_>>(input),
        Code::DELETE_TOPIC_IN_NAMESRV => header::<DeleteRouteRequest<'_>>(input),
        Code::PUT_KV_CONFIG | Code::GET_KV_CONFIG | Code::DELETE_KV_CONFIG => header::<KeyValueRequest<'_>>(input),
        Code::GET_KVLIST_BY_NAMESPACE => header::<NamespaceRequest<'_>>(input),

        Code::CONTROLLER_ALTER_SYNC_STATE_SET => header::<AlterSyncStateSetRequest<'_>>(input),
        Code::CONTROLLER_ELECT_MASTER => header::<ElectMasterRequest<'_>>(input),
        Code::CONTROLLER_REGISTER_BROKER => header::<RegisterReplicaRequest<'_>>(input),
        Code::CONTROLLER_GET_REPLICA_INFO | Code::CONTROLLER_GET_NEXT_BROKER_ID => {
            header::<ReplicaSetRequest<'_>>(input)
        }
        Code::CONTROLLER_APPLY_BROKER_ID => header::<ClaimBrokerIdRequest<'_>>(input),
        Code::NOTIFY_BROKER_ROLE_CHANGED => header::<ElectedMaster<'_>>(input),
        _ => Fields::default(),
    }
}

fn request_body(code: Code, input: &mut Unstructured<'_>) -> Bytes {
    match code {
        _ if code.is_send() || code == Code::PUSH_REPLY_MESSAGE_TO_CLIENT => any::<Message>(input).into_body(),
        Code::CHECK_TRANSACTION_STATE | Code::CONSUME_MESSAGE_DIRECTLY => records(&[any(input)]),
        Code::HEART_BEAT => body::<Heartbeat>(input),
        Code::CHECK_CLIENT_CONFIG => body::<CheckSubscription>(input),
        Code::LOCK_BATCH_MQ | Code::UNLOCK_BATCH_MQ => body::<LockRequest>(input),
        Code::BATCH_ACK_MESSAGE => body::<BatchAcks>(input),
        Code::QUERY_ASSIGNMENT => body::<AssignmentRequest>(input),
        Code::SET_MESSAGE_REQUEST_MODE => body::<RequestModeSetting>(input),
        Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => body::<GroupConfig>(input),
        Code::UPDATE_AND_CREATE_TOPIC_LIST => body::<UpdateTopics>(input),
        Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => body::<UpdateGroups>(input),
        Code::RESET_CONSUMER_CLIENT_OFFSET => body::<ResetOffsets>(input),
        Code::REGISTER_BROKER => body::<Registration>(input),
        Code::QUERY_DATA_VERSION => body::<DataVersion>(input),
        Code::REGISTER_TOPIC_IN_NAMESRV => body::<TopicRoute>(input),
        Code::CONTROLLER_ALTER_SYNC_STATE_SET | Code::NOTIFY_BROKER_ROLE_CHANGED => body::<SyncStateSet>(input),
        Code::CONTROLLER_GET_SYNC_STATE_DATA => body::<Vec<String>>(input),
        _ => Bytes::new(),
    }
}

fn response_fields(code: Code, input: &mut Unstructured<'_>) -> Fields {
    match code {
        _ if code.is_send() => header::<SendResponse<'_>>(input),
        Code::PULL_MESSAGE | Code::LITE_PULL_MESSAGE => header::<PullResponse>(input),
        Code::RECALL_MESSAGE => header::<RecallResponse<'_>>(input),
        Code::POP_MESSAGE => header::<PopResponse<'_>>(input),
        Code::CHANGE_MESSAGE_INVISIBLETIME => header::<ChangeInvisibleTimeResponse>(input),
        Code::NOTIFICATION => header::<NotificationResponse>(input),
        Code::QUERY_CONSUMER_OFFSET
        | Code::SEARCH_OFFSET_BY_TIMESTAMP
        | Code::GET_MAX_OFFSET
        | Code::GET_MIN_OFFSET => header::<OffsetResponse>(input),
        Code::GET_EARLIEST_MSG_STORETIME => header::<StoreTimeResponse>(input),
        Code::QUERY_MESSAGE => header::<QueryMessageResponse>(input),
        Code::GET_ALL_TOPIC_CONFIG | Code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => header::<PageResponse>(input),
        Code::REGISTER_BROKER => header::<RegisterBrokerResponse<'_>>(input),
        Code::QUERY_DATA_VERSION => header::<DataVersionResponse>(input),
        Code::CONTROLLER_GET_METADATA_INFO => header::<ControllerLeaderResponse<'_>>(input),
        Code::CONTROLLER_GET_NEXT_BROKER_ID => header::<NextBrokerIdResponse>(input),
        Code::CONTROLLER_ELECT_MASTER | Code::CONTROLLER_REGISTER_BROKER | Code::CONTROLLER_GET_REPLICA_INFO => {
            header::<ElectedMaster<'_>>(input)
        }
        Code::GET_KV_CONFIG => Fields::new(&[("value", any::<&str>(input))]),
        _ => Fields::default(),
    }
}

fn response_body(code: Code, input: &mut Unstructured<'_>) -> Bytes {
    match code {
        Code::PULL_MESSAGE | Code::LITE_PULL_MESSAGE | Code::POP_MESSAGE | Code::QUERY_MESSAGE => {
            records(&at_least_one(input))
        }
        Code::VIEW_MESSAGE_BY_ID => records(&[any(input)]),
        Code::GET_CONSUMER_LIST_BY_GROUP => body::<MemberList>(input),
        Code::LOCK_BATCH_MQ => body::<LockResponse>(input),
        Code::QUERY_ASSIGNMENT => body::<Assignments>(input),
        Code::GET_ALL_MESSAGE_REQUEST_MODE => body::<RequestModeTable>(input),

        Code::GET_ALL_TOPIC_CONFIG => body::<TopicTable>(input),
        Code::GET_TOPIC_CONFIG => body::<TopicConfig>(input),
        Code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => body::<GroupTable>(input),
        Code::GET_SUBSCRIPTIONGROUP_CONFIG => body::<GroupConfig>(input),
        Code::GET_TOPIC_STATS_INFO => body::<TopicStats>(input),
        Code::GET_CONSUME_STATS => body::<ConsumeStats>(input),
        Code::GET_CONSUMER_CONNECTION_LIST | Code::GET_PRODUCER_CONNECTION_LIST => body::<Connections>(input),
        Code::QUERY_TOPIC_CONSUME_BY_WHO => body::<GroupList>(input),
        Code::INVOKE_BROKER_TO_RESET_OFFSET => body::<ResetOffsets>(input),
        Code::GET_CONSUMER_STATUS_FROM_CLIENT => body::<ConsumerOffsets>(input),
        Code::GET_CONSUMER_RUNNING_INFO => body::<RunningInfo>(input),
        Code::CONSUME_MESSAGE_DIRECTLY => body::<DirectResult>(input),

        Code::GET_ROUTEINFO_BY_TOPIC => body::<TopicRoute>(input),
        Code::GET_BROKER_CLUSTER_INFO => body::<ClusterInfo>(input),
        Code::GET_BROKER_MEMBER_GROUP => {
            json::to_vec(&BTreeMap::from([("brokerMemberGroup", any::<BrokerData>(input))])).into()
        }
        Code::QUERY_DATA_VERSION => body::<DataVersion>(input),
        Code::GET_BROKER_RUNTIME_INFO | Code::GET_KVLIST_BY_NAMESPACE => body::<KeyValues>(input),
        Code::GET_ALL_TOPIC_LIST_FROM_NAMESERVER
        | Code::GET_TOPICS_BY_CLUSTER
        | Code::GET_SYSTEM_TOPIC_LIST_FROM_NS
        | Code::GET_SYSTEM_TOPIC_LIST_FROM_BROKER
        | Code::QUERY_TOPICS_BY_CONSUMER => body::<TopicList>(input),

        Code::CONTROLLER_ALTER_SYNC_STATE_SET
        | Code::CONTROLLER_ELECT_MASTER
        | Code::CONTROLLER_REGISTER_BROKER
        | Code::CONTROLLER_GET_REPLICA_INFO => body::<SyncStateSet>(input),
        Code::CONTROLLER_GET_SYNC_STATE_DATA => body::<ReplicaSetTable>(input),
        Code::GET_BROKER_EPOCH_CACHE => body::<EpochList>(input),
        _ => Bytes::new(),
    }
}

fn header<'a, H: Generate<'a> + WriteFields>(input: &mut Unstructured<'a>) -> Fields {
    Fields::new(&H::generate(input))
}

/// The fields that name a popped message, with a handle that can be read, and `others`.
fn ack_fields(input: &mut Unstructured<'_>, others: impl WriteFields) -> Fields {
    let ack: AckRequest<'_> = any(input);
    let (queue_id, offset) = (ack.queue_id.unsigned_abs(), ack.offset.unsigned_abs());
    let handle = PopHandle { queue_id, offset, ..any(input) }.to_string();
    Fields::new(&(ack.handle(&handle), others))
}

fn body<'a, B: Generate<'a> + Serialize>(input: &mut Unstructured<'a>) -> Bytes {
    json::to_vec(&B::generate(input)).into()
}

fn batch(input: &mut Unstructured<'_>) -> Bytes {
    let mut body = Vec::new();
    at_least_one::<BatchEntry<'_>>(input).iter().for_each(|entry| entry.encode(&mut body));
    body.into()
}

fn records(records: &[Record<'_>]) -> Bytes {
    let mut body = Vec::new();
    records.iter().for_each(|record| record.encode(&mut body));
    body.into()
}

fn at_least_one<'a, T: Generate<'a>>(input: &mut Unstructured<'a>) -> Vec<T> {
    (0..=up_to(3, input)).map(|_| any(input)).collect()
}
