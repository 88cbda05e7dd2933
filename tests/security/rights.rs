//! Which right each request needs.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_core::wire::{RequestCode as Code, ResponseCode};
use ogive_tokio::{Server, ServerConfig};

use crate::support::{Peer, Request, account, consumer_of, log_offset, save_rules, start, with_broker};

/// The rights on the topic `T` and the group `G`, as bits.
const PUB: u8 = 1;
const SUB: u8 = 2;
const GROUP: u8 = 4;
const ADMIN: u8 = 8;

const HALF: &str = "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}P";

fn guarded(config: ServerConfig, accounts: &str) -> Server {
    let root = account("root", "admin: true");
    start(config.access_rules(save_rules(format!("accounts:\n{root}{accounts}"))))
}

/// A request for each code, and the sets of rights of which any one lets it through.
fn samples(message_id: &str, half_offset: &str) -> Vec<(Code, Request, &'static [u8])> {
    let mut samples = Vec::new();
    let mut add = |needs: &'static [u8], fields: &str, body: &str, codes: &[Code]| {
        samples.extend(codes.iter().map(|&code| (code, Request::new(code, fields).with_body(body.to_owned()), needs)));
    };
    add(&[PUB], "topic=T", "x", &[Code::SEND_MESSAGE, Code::SEND_REPLY_MESSAGE]);
    add(&[PUB], "b=T", "x", &[Code::SEND_MESSAGE_V2, Code::SEND_BATCH_MESSAGE, Code::SEND_REPLY_MESSAGE_V2]);
    add(&[PUB], "topic=T recallHandle=x", "", &[Code::RECALL_MESSAGE]);
    add(&[GROUP], "topic=%RETRY%G", "x", &[Code::SEND_MESSAGE]);
    let end = format!("tranStateTableOffset=0 commitLogOffset={half_offset} commitOrRollback=12");
    add(&[PUB], &end, "", &[Code::END_TRANSACTION]);

    let consuming = [
        Code::PULL_MESSAGE,
        Code::LITE_PULL_MESSAGE,
        Code::QUERY_CONSUMER_OFFSET,
        Code::UPDATE_CONSUMER_OFFSET,
        Code::GET_CONSUME_STATS,
        Code::POP_MESSAGE,
        Code::NOTIFICATION,
        Code::ACK_MESSAGE,
        Code::CHANGE_MESSAGE_INVISIBLETIME,
    ];
    add(&[SUB | GROUP], "consumerGroup=G topic=T", "", &consuming);
    add(&[SUB | GROUP], "consumerGroup=G topicList=T;", "", &[Code::GET_CONSUME_STATS]);
    add(&[SUB | GROUP], "group=G topic=T", "", &[Code::INVOKE_BROKER_TO_RESET_OFFSET]);
    add(&[SUB | GROUP], "group=G", "", &[Code::CONSUMER_SEND_MSG_BACK]);
    add(&[SUB | GROUP], &format!("consumerGroup=G msgId={message_id}"), "", &[Code::CONSUME_MESSAGE_DIRECTLY]);
    add(&[SUB | GROUP], "", &consumer_of("G"), &[Code::HEART_BEAT]);
    let locks = r#"{"clientId":"me","consumerGroup":"G","mqSet":[{"topic":"T","brokerName":"broker-a","queueId":0}]}"#;
    add(&[SUB | GROUP], "", locks, &[Code::LOCK_BATCH_MQ, Code::UNLOCK_BATCH_MQ]);
    add(&[SUB | GROUP], "", r#"{"group":"G","subscriptionData":{"topic":"T"}}"#, &[Code::CHECK_CLIENT_CONFIG]);
    add(&[SUB | GROUP], "", r#"{"acks":[{"c":"G","t":"T"}]}"#, &[Code::BATCH_ACK_MESSAGE]);
    add(&[SUB | GROUP], "", r#"{"consumerGroup":"G","topic":"T"}"#, &[Code::QUERY_ASSIGNMENT]);

    let members = [
        Code::GET_CONSUMER_LIST_BY_GROUP,
        Code::GET_CONSUMER_CONNECTION_LIST,
        Code::GET_CONSUMER_RUNNING_INFO,
        Code::UNREGISTER_CLIENT,
    ];
    add(&[GROUP], "consumerGroup=G", "", &members);
    add(&[GROUP], "group=G", "", &[Code::GET_SUBSCRIPTIONGROUP_CONFIG, Code::QUERY_TOPICS_BY_CONSUMER]);

    add(&[SUB], "topic=T", "", &[Code::QUERY_MESSAGE]);
    add(&[SUB], "", "", &[Code::VIEW_MESSAGE_BY_ID]);
    let inspecting = [
        Code::GET_MIN_OFFSET,
        Code::GET_MAX_OFFSET,
        Code::SEARCH_OFFSET_BY_TIMESTAMP,
        Code::GET_EARLIEST_MSG_STORETIME,
        Code::GET_TOPIC_CONFIG,
        Code::GET_TOPIC_STATS_INFO,
        Code::QUERY_TOPIC_CONSUME_BY_WHO,
    ];
    add(&[PUB, SUB], "topic=T", "", &inspecting);
    add(&[PUB, SUB], "topic=T index=0 count=1 consumerGroup=", "", &[Code::QUERY_CONSUME_QUEUE]);
    add(&[PUB | GROUP, SUB | GROUP], "topic=T index=0 count=1 consumerGroup=G", "", &[Code::QUERY_CONSUME_QUEUE]);
    add(&[0], "", "", &[Code::GET_BROKER_RUNTIME_INFO]);
    add(&[0], "statsName=BROKER_PUT_NUMS statsKey=DefaultCluster", "", &[Code::VIEW_BROKER_STATS_DATA]);
    add(&[PUB, SUB], "statsName=TOPIC_PUT_NUMS statsKey=T", "", &[Code::VIEW_BROKER_STATS_DATA]);
    add(&[SUB | GROUP], "statsName=GROUP_GET_NUMS statsKey=T@G", "", &[Code::VIEW_BROKER_STATS_DATA]);

    let administering = [
        Code::UPDATE_AND_CREATE_TOPIC,
        Code::DELETE_TOPIC_IN_BROKER,
        Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
        Code::DELETE_SUBSCRIPTIONGROUP,
        Code::GET_SYSTEM_TOPIC_LIST_FROM_BROKER,
        Code::GET_PRODUCER_CONNECTION_LIST,
        Code::GET_BROKER_CONFIG,
        Code::UPDATE_BROKER_CONFIG,
        Code::GET_ALL_TOPIC_CONFIG,
        Code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
        Code::GET_ALL_CONSUMER_OFFSET,
        Code::GET_ALL_DELAY_OFFSET,
        Code::SET_MESSAGE_REQUEST_MODE,
        Code::GET_ALL_MESSAGE_REQUEST_MODE,
        Code::UPDATE_AND_CREATE_TOPIC_LIST,
        Code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST,
        Code::GET_BROKER_CONSUME_STATS,
        Code::GET_ALL_PRODUCER_INFO,
        Code::GET_BROKER_HA_STATUS,
        Code::GET_BROKER_EPOCH_CACHE,
        Code::DELETE_EXPIRED_COMMITLOG,
        Code::CLEAN_EXPIRED_CONSUMEQUEUE,
        Code::CLEAN_UNUSED_TOPIC,
        // One that only an added processor would serve.
        Code(9000),
    ];
    add(&[ADMIN], "", "", &administering);
    samples
}

#[test]
fn every_code_in_the_dispatch_table_needs_exactly_its_rights() {
    let accounts = (0..16).map(|rights| {
        let topic = ["DENY", "PUB", "SUB", "PUB|SUB"][usize::from(rights & (PUB | SUB))];
        let (group, admin) = (if rights & GROUP == 0 { "DENY" } else { "SUB" }, rights & ADMIN != 0);
        account(&format!("has{rights}"), &format!("admin: {admin}, topicPerms: [T={topic}], groupPerms: [G={group}]"))
    });
    let server = guarded(ServerConfig::default(), &accounts.collect::<String>());
    let mut peer = Peer::of(&server);
    let message = peer.succeeds(&Request::send_to("T").by("root"));
    let half = peer.succeeds(&Request::send_to("T").with("properties", HALF).by("root"));
    let samples = samples(message.fields.get("msgId").unwrap(), &log_offset(&half));

    let mut unlisted: BTreeSet<_> = server.with_broker(|broker, _| broker.request_codes().collect());
    for (code, request, needs) in samples {
        unlisted.remove(&code);
        peer.is_refused(&request, "not signed");
        for rights in 0..16 {
            peer.succeeds(&Request::heartbeat(&consumer_of("G")).by("root"));
            let response = peer.call(&request.clone().by(&format!("has{rights}")));
            let (denied, remark) = (response.response_code() == ResponseCode::NO_PERMISSION, response.remark());
            assert_eq!(denied, needs.iter().all(|need| need & !rights != 0), "{code}, rights {rights:04b}: {remark}");
        }
    }
    assert!(unlisted.is_empty(), "decide which rights {unlisted:?} need, and list them here");
}

#[test]
fn a_request_that_names_two_topics_is_judged_by_the_one_that_it_gets() {
    let server = guarded(ServerConfig::default(), &account("app", "topicPerms: [T=PUB]"));
    let mut peer = Peer::of(&server);
    peer.is_refused(&Request::send_to("Secret").with("b", "T").by("app"), "PUB on the topic \"Secret\"");
    peer.succeeds(&Request::send_to("T").with("b", "Secret").by("app"));
    peer.is_refused(&Request::pull("G", "Secret").by("root"), "no topic");
}

#[test]
fn a_default_right_opens_no_denied_topic_by_way_of_a_delay_or_a_transaction() {
    let rights = "defaultTopicPerm: SUB, defaultGroupPerm: SUB, topicPerms: [Secret=DENY]";
    let server = guarded(ServerConfig::default(), &account("app", rights));
    let mut peer = Peer::of(&server);
    for (properties, parked_in) in [
        ("DELAY\u{1}18", "SCHEDULE_TOPIC_XXXX"),
        ("TIMER_DELAY_SEC\u{1}3600", "rmq_sys_timer_lanes"),
        (HALF, "RMQ_SYS_TRANS_HALF_TOPIC"),
    ] {
        peer.is_refused(&Request::pull("G", parked_in).by("app"), "needs SUB on the topic");
        let [open, secret] = ["Open", "Secret"].map(|topic| {
            let sent = peer.succeeds(&Request::send_to(topic).with("properties", properties).by("root"));
            Request::new(Code::VIEW_MESSAGE_BY_ID, "").with("offset", &log_offset(&sent)).by("app")
        });
        peer.succeeds(&open);
        peer.is_refused(&secret, "needs SUB on the topic \"Secret\"");
    }
}

#[test]
fn a_check_back_goes_only_to_a_member_that_may_publish_the_message() {
    let config = with_broker(|broker| {
        let broker = broker.with_transaction_timeout(Duration::ZERO).with_max_transaction_checks(u32::MAX >> 1);
        broker.with_transaction_check_interval(Duration::from_millis(2))
    });
    let server = guarded(config, &(account("owner", "topicPerms: [T=PUB]") + &account("stranger", "admin: false")));
    let join = Request::heartbeat(r#"{"clientID":"me","producerDataSet":[{"groupName":"P"}]}"#);
    let (mut owner, mut stranger) = (Peer::of(&server), Peer::of(&server));
    stranger.succeeds(&join.clone().by("stranger"));
    owner.succeeds(&join.clone().by("owner"));
    owner.succeeds(&Request::send_to("T").with("properties", HALF).by("owner"));
    for _ in 0..30 {
        assert_eq!(owner.read().unwrap().request_code(), Code::CHECK_TRANSACTION_STATE);
    }
    stranger.succeeds(&join.by("stranger"));
    assert_eq!(stranger.asked, []);
}

#[test]
fn any_account_may_write_traces_unless_it_is_denied_by_name() {
    let accounts = account("app", "admin: false") + &account("mute", "topicPerms: [RMQ_SYS_TRACE_TOPIC=DENY]");
    let server = guarded(with_broker(|broker| broker.with_trace_topic(true)), &accounts);
    let mut peer = Peer::of(&server);
    peer.succeeds(&Request::send_to("RMQ_SYS_TRACE_TOPIC").by("app"));
    peer.is_refused(&Request::send_to("RMQ_SYS_TRACE_TOPIC").by("mute"), "needs PUB");
}
