//! Whatever is generated survives encoding, reaches the cases that matter, and shrinks.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use arbitrary::Unstructured;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, TestError, TestRng, TestRunner};

use super::{Command, strategy};
use crate::message::{BatchEntry, Message, PropertiesBuf, Record};
use crate::send::Input;
use crate::wire::commands::*;
use crate::wire::{Decoder, Encoding, Fields, Frame, RequestCode, ShortKeys, json};

/// The bytes that a generator would be given.
fn inputs() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![strategy(|input| Ok(input.bytes(input.len())?.to_vec())), any::<Vec<u8>>()]
}

macro_rules! assert_headers_survive {
    ($input:expr; $($header:ty),+) => {$(
        let header: $header = Unstructured::new($input).arbitrary().unwrap();
        prop_assert_eq!(Fields::try_new(&header)?.parse::<$header>().map(|read| read == header), Ok(true));
        prop_assert_eq!(Fields::try_new(&ShortKeys(header))?.parse::<$header>().map(|read| read == header), Ok(true));
    )+};
}

macro_rules! assert_bodies_survive {
    ($input:expr; $($body:ty),+) => {$(
        let body: $body = Unstructured::new($input).arbitrary().unwrap();
        prop_assert_eq!(&json::from_slice::<$body>(&json::try_to_vec(&body)?)?, &body);
        prop_assert_eq!(serde_json::from_slice::<$body>(&json::to_standard_vec(&body))?, body);
    )+};
}

proptest! {
    #[test]
    fn frames_and_commands_survive_encoding(frame: Frame, command: Command) {
        for sent in [frame, command.request, command.response] {
            prop_assert_eq!(Decoder::default().decode(&mut sent.try_encode()?)?, Some(sent));
        }
    }

    #[test]
    fn every_header_survives_encoding(input in inputs()) {
        assert_headers_survive!(
            &input;
            UpdateTopicRequest<'_>, TopicRequest<'_>, GroupRequest<'_>, TopicPageRequest<'_>, GroupPageRequest<'_>,
            PageResponse, DeleteGroupRequest<'_>, ConsumersRequest<'_>, ProducersRequest<'_>, ResetOffsetRequest<'_>,
            RelayRequest<'_>, ClusterRequest<'_>, BrokerRequest<'_>, DeleteRouteRequest<'_>, NamespaceRequest<'_>,
            KeyValueRequest<'_>, UnregisterClientRequest<'_>, MembersRequest<'_>, QueryOffsetRequest<'_>,
            CommitOffsetRequest<'_>, QueueRequest<'_>, SearchOffsetRequest<'_>, OffsetResponse, StoreTimeResponse,
            PullRequest<'_>, PullResponse, SendBackRequest<'_>, QueryMessageRequest<'_>, QueryMessageResponse,
            ViewMessageRequest<'_>, BrokerIdentity<'_>, RegisterBrokerRequest<'_>, RegisterBrokerResponse<'_>,
            DataVersionResponse, BrokerHeartbeatRequest<'_>, RouteRequest<'_>, SendRequest<'_>, SendResponse<'_>,
            PushReplyRequest<'_>, ConsumerOffsetsRequest<'_>, EndTransactionRequest<'_>, CheckTransactionRequest<'_>,
            PopRequest<'_>, PopResponse<'_>, AckRequest<'_>, ChangeInvisibleTimeRequest, ChangeInvisibleTimeResponse,
            NotificationRequest<'_>, NotificationResponse, RecallRequest<'_>, RecallResponse<'_>,
            ControllerLeaderResponse<'_>, ReplicaSetRequest<'_>, NextBrokerIdResponse, ClaimBrokerIdRequest<'_>,
            RegisterReplicaRequest<'_>, ElectMasterRequest<'_>, ElectedMaster<'_>, AlterSyncStateSetRequest<'_>,
            ReplicaHeartbeatRequest<'_>
        );
    }

    #[test]
    fn every_body_survives_both_dialects(input in inputs()) {
        assert_bodies_survive!(
            &input;
            TopicStats, QueueStats, ConsumeStats, QueueProgress, Connections, Connection, GroupList, ResetOffsets,
            ClusterInfo, TopicList, KeyValues, Heartbeat, ProducerData, ConsumerData, Subscription, MemberList,
            CheckSubscription, LockRequest, LockResponse, Registration, TopicRoute, BrokerData, QueueData, DataVersion,
            TopicTable, TopicConfig, GroupTable, GroupConfig, ConsumerOffsets, RunningInfo, HeldQueue, DirectResult,
            BatchAcks, BatchAck, AssignmentRequest, Assignments, Assignment, AssignedQueue, RequestModeSetting,
            RequestModeTable, SyncStateSet, ReplicaSetTable, EpochList
        );
    }

    #[test]
    fn records_and_batch_entries_survive_encoding(input in inputs()) {
        let (record, entry): (Record<'_>, BatchEntry<'_>) = Unstructured::new(&input).arbitrary().unwrap();
        let mut bytes = Vec::new();
        record.try_encode(&mut bytes)?;
        entry.try_encode(&mut bytes)?;
        let (read, rest) = Record::parse(&bytes)?;
        prop_assert_eq!(read, record);
        prop_assert!(BatchEntry::parse_all(rest).eq([Ok(entry)]));
    }

    #[test]
    fn messages_and_properties_are_valid(message: Message, properties: PropertiesBuf) {
        prop_assert_eq!(message.check(255), Ok(()));
        prop_assert_eq!(PropertiesBuf::from(properties.view()), properties);
    }
}

fn samples<T: Arbitrary>(count: usize) -> Vec<T> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| any::<T>().new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
fn commands_have_every_code_in_both_encodings() {
    let heads = samples::<Command>(4000).into_iter().map(|command| command.request.head);
    let kinds: BTreeSet<_> = heads.map(|head| (head.code, head.encoding == Encoding::Json)).collect();
    let json_only = RequestCode::NAMED.iter().filter(|code| i16::try_from(code.0).is_err()).count();
    assert_eq!(kinds.len(), 2 * RequestCode::NAMED.len() - json_only);
}

#[test]
fn messages_have_tags_keys_delays_and_text_that_is_not_ascii() {
    let messages = samples::<Message>(500);
    for name in ["TAGS", "KEYS", "DELAY"] {
        assert!(messages.iter().any(|message| message.property(name).is_some()), "{name}");
    }
    assert!(messages.iter().any(|message| !message.properties().as_bytes().is_ascii()));
}

/// The value to which `strategy` shrinks, if those for which `fails` holds fail the test.
fn shrunk<S: Strategy>(strategy: S, fails: impl Fn(&S::Value) -> bool) -> S::Value {
    let config = Config { failure_persistence: None, ..Config::default() };
    let random = TestRng::deterministic_rng(config.rng_algorithm);
    let test = |value| if fails(&value) { Err(TestCaseError::fail("planted")) } else { Ok(()) };
    match TestRunner::new_with_rng(config, random).run(&strategy, test) {
        Err(TestError::Fail(_, value)) => value,
        other => panic!("no value failed: {other:?}"),
    }
}

#[test]
fn a_failing_frame_shrinks_to_what_makes_it_fail() {
    let frame = shrunk(any::<Frame>(), |frame| frame.body.len() >= 3);
    let simplest: Frame = Unstructured::new(&[]).arbitrary().unwrap();
    assert_eq!(frame, simplest.with_body([0; 3].to_vec()));
}

#[test]
fn a_failing_list_of_inputs_shrinks_to_what_makes_it_fail() {
    let is_refusal = |input: &Input| matches!(input, Input::Answered(code) if code.0 != 0);
    let inputs = shrunk(any::<Vec<Input>>(), |inputs| inputs.iter().any(is_refusal));
    assert_eq!(inputs, [Input::Answered(1.into())]);
}
