//! All that is held for clients stays within `maxTotalBufferSize`, and a client that keeps up is served.

use super::consume::{WAITING, consumer};
use super::*;
use crate::remoting::CloseCause;

const MIB: usize = 1 << 20;
const LIMIT: usize = 64 * MIB;

fn limited() -> Rig {
    Rig::with(BrokerConfig::default().with_max_total_buffer_size(LIMIT as u32).with_sql_filters(true))
}

/// An SQL92 condition of about 45 kB.
fn long_filter(serial: usize) -> String {
    format!("serial = {serial}{}", " OR a = 1".repeat(5000))
}

fn post_sql_pull(rig: &mut Rig, expression: &str) {
    let pull = PullRequest { queue_id: 1, expression_type: Some("SQL92"), expression: Some(expression), ..WAITING };
    rig.post(RequestCode::PULL_MESSAGE, &pull, "");
}

fn close_causes(rig: &mut Rig) -> Vec<CloseCause> {
    let cause = |event| if let Event::Disconnected(closed) = event { Some(closed.cause) } else { None };
    rig.events().into_iter().filter_map(cause).collect()
}

#[test]
fn replies_for_a_requester_that_does_not_read_are_refused_once_its_share_is_full() {
    let mut rig = Rig::with(limited().broker.config().clone().with_store_replies(false));
    let requester = rig.client;
    rig.heartbeat("asker", &["shop"], vec![]);
    rig.stalled.insert(requester);
    rig.connect();
    let reply = SendRequest { properties: Some("REPLY_TO_CLIENT\x01asker"), ..SEND };
    for _ in 0..100 {
        rig.post(RequestCode::SEND_REPLY_MESSAGE, &reply, vec![0; MIB]);
    }
    assert_eq!(codes(&rig.responses()), [2; 100 - 16]);
    assert!((16 * MIB..17 * MIB).contains(&rig.broker.stats().client_bytes));
    rig.wait(SECOND * 10);
    assert_eq!(codes(&rig.responses()), [1; 16]);
    assert!(rig.broker.stats().client_bytes < MIB);
}

#[test]
fn held_pulls_with_one_long_filter_share_it() {
    let mut rig = limited();
    rig.send(SEND, "creates the topic");
    let filter = long_filter(0);
    (0..600).for_each(|_| post_sql_pull(&mut rig, &filter));
    let stats = rig.broker.stats();
    assert!(stats.parked_pulls == 600 && stats.client_bytes < 3 * MIB, "{stats:?}");
}

#[test]
fn held_pulls_with_many_long_filters_are_refused_while_others_are_still_served() {
    let mut rig = limited();
    rig.send(SEND, "x");
    (0..40).for_each(|serial| post_sql_pull(&mut rig, &long_filter(serial)));
    let refused = rig.responses();
    assert_refused(&refused[0], ResponseCode::SYSTEM_BUSY, "maxTotalBufferSize");
    assert!((LIMIT / 4..LIMIT / 2).contains(&rig.broker.stats().client_bytes));

    let greedy = rig.client;
    rig.connect();
    assert_eq!(codes(&[rig.send(SEND, "x"), rig.heartbeat("c", &[], consumer("*", 1)), rig.pull(PULL)]), [0; 3]);
    rig.broker.handle_closed(rig.now, greedy, "gone");
    rig.broker.handle_closed(rig.now, rig.client, "gone");
    assert_eq!(rig.broker.stats().client_bytes, 0);
}

#[test]
fn the_subscriptions_of_heartbeats_count_too() {
    let mut rig = limited();
    let heartbeat = |serial: usize| {
        let subscription = Subscription { topic: "t".repeat(MIB / 4), ..Subscription::default() };
        let data =
            ConsumerData { group: format!("g{serial}"), subscriptions: vec![subscription], ..Default::default() };
        rig.heartbeat("c", &[], vec![data]).head.code
    };
    let codes = Vec::from_iter((0..80).map(heartbeat));
    assert!(codes.starts_with(&[0; 40]) && codes.ends_with(&[2; 5]), "{codes:?}");
    assert!(rig.broker.stats().client_bytes < LIMIT / 2);
}

#[test]
fn sends_that_wait_for_a_sync_take_a_quarter_at_most() {
    let mut rig = Rig::with(sync_flush().with_max_total_buffer_size(LIMIT as u32));
    rig.disk = Disk::Unsynced;
    for _ in 0..20 {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, vec![0; MIB]);
        rig.run();
    }
    assert_eq!(codes(&rig.responses()), [2; 4]);
    rig.end_syncs(Ok(()));
    assert_eq!((codes(&rig.responses()), rig.broker.stats().client_bytes), (vec![0; 16], 0));
}

#[test]
fn clients_that_do_not_read_are_closed_and_one_that_does_is_served() {
    let mut rig = limited();
    rig.ask(RequestCode::SEND_MESSAGE, &SEND, vec![0; 4 * MIB]);
    let reader = rig.client;
    for _ in 0..40 {
        let idler = rig.connect();
        rig.stalled.insert(idler);
        rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    }
    rig.client = reader;
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    rig.run();
    assert!(rig.closed.is_empty() && rig.broker.stats().client_bytes <= LIMIT);
    rig.wait(SECOND);
    assert_eq!(only(rig.responses()).head.code, 0);
    let causes = close_causes(&mut rig);
    assert!(causes.len() >= 25 && causes.iter().all(|cause| *cause == CloseCause::AllBuffersFull(LIMIT)), "{causes:?}");
    assert!(!rig.closed.contains(&reader) && rig.broker.stats().client_bytes <= LIMIT);
}

#[test]
fn clients_that_trickle_large_frames_give_way_to_a_consumer() {
    let mut rig = limited();
    rig.ask(RequestCode::SEND_MESSAGE, &SEND, vec![0; 4 * MIB]);
    let reader = rig.client;
    let head = Head::request(Encoding::Binary, RequestCode::SEND_MESSAGE, 0);
    let start = Frame::new(head, &SEND).with_body(vec![0; 4 * MIB]).encode().slice(..3 * MIB);
    let uploaders = [(); 15].map(|()| rig.connect());
    uploaders.into_iter().for_each(|uploader| rig.broker.handle_bytes(rig.now, uploader, start.clone()));
    rig.client = reader;
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    for _ in 0..40 {
        uploaders.into_iter().for_each(|uploader| rig.broker.handle_bytes(rig.now, uploader, "x".into()));
        rig.wait(MILLISECOND * 10);
    }
    assert_eq!(only(rig.responses()).head.code, 0);
    assert!(rig.closed.len() == 8 && !rig.closed.contains(&reader), "{:?}", rig.closed);
}

#[test]
fn a_client_that_takes_every_lock_it_can_get_leaves_room_for_others_to_join_and_pull() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_total_buffer_size(4 << 20));
    rig.send(SEND, "x");
    for first in (0..3000).step_by(100) {
        let queues = (first..first + 100).map(|id| crate::wire::Queue::new(TOPIC, "broker-a", id)).collect();
        let request = LockRequest { client_id: "c".repeat(1000), group: GROUP.into(), queues };
        assert_eq!(rig.ask(RequestCode::LOCK_BATCH_MQ, &(), json::to_vec(&request)).head.code, 0);
    }
    assert!((MIB..2 * MIB).contains(&rig.broker.stats().client_bytes));
    assert_eq!(codes(&[rig.heartbeat("c", &["shop"], consumer("*", 1)), rig.pull(PULL)]), [0; 2]);
}

#[test]
fn a_response_counts_in_full_until_its_last_byte_is_written() {
    let mut rig = Rig::new();
    rig.ask(RequestCode::SEND_MESSAGE, &SEND, vec![0; 4 * MIB]);
    rig.stalled.insert(rig.client);
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    rig.run();
    rig.broker.poll_transmit(rig.now, rig.client, &mut Vec::new());
    rig.broker.handle_written(rig.now, rig.client, 3 * MIB);
    assert!(rig.broker.stats().client_bytes > 4 * MIB);
    rig.broker.handle_written(rig.now, rig.client, 2 * MIB);
    assert_eq!(rig.broker.stats().client_bytes, 0);
}

#[test]
fn a_consumer_of_the_largest_messages_from_many_queues_is_served() {
    // The proportions of 128 queues of 4 MiB messages under the default limits.
    let mut rig =
        Rig::with(BrokerConfig::default().with_max_message_size(256 << 10).with_max_connection_buffer_size(16 << 20));
    rig.put_topic(TopicConfig::new(TOPIC, 128, Permissions::READ_WRITE));
    for queue_id in 0..128 {
        rig.ask(RequestCode::SEND_MESSAGE, &SendRequest { queue_id, ..SEND }, vec![0; 256 << 10]);
    }
    // However many turns the store gets before the socket has one.
    rig.stalled.insert(rig.client);
    (0..128).for_each(|queue_id| rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_id, ..PULL }, ""));
    rig.run();
    rig.resume_reading(rig.client);
    assert_eq!((codes(&rig.responses()), rig.closed.len()), (vec![0; 128], 0));
}

#[test]
fn the_memory_store_counts_what_small_records_take_beside_their_bytes() {
    let mut rig = Rig::new();
    rig.store = MemoryStore::new(MIB as u64, Duration::MAX, &[]);
    let send = |serial| rig.send_with(&[("UNIQ_KEY", &format!("{serial:032}"))], "twenty bytes of body");
    let count = (0..).map(send).take_while(|response| response.head.code == 0).count();
    let record_bytes = rig.broker.stats().bytes_in as usize;
    assert!((150..250).contains(&((MIB - record_bytes) / count)), "{count} records of {record_bytes} bytes");
}
