//! Whatever a send accepts passes every later step of the message's life.

use super::*;
use crate::message::name::{MAX_TOPIC_BYTES, RETRY_PREFIX};
use crate::message::{MAX_PROPERTIES_BYTES, Properties, TransactionState};

const SMALL_LIMIT: u32 = 100_000;

/// A broker, and a message with the longest names that it takes.
struct Walk {
    rig: Rig,
    topic: String,
    group: String,
    body: Bytes,
}

impl Walk {
    fn new(config: BrokerConfig) -> Self {
        let store = MemoryStore::new(1 << 30, Duration::MAX, &config.delay_levels);
        let rig = Rig::over(store, Rig::new().now, config.with_idle_timeout(SECOND * 1_000));
        let (topic, group) = ("t".repeat(MAX_TOPIC_BYTES), "g".repeat(MAX_TOPIC_BYTES - RETRY_PREFIX.len()));
        Self { rig, topic, group, body: Bytes::from_static(b"x") }
    }

    fn try_send(&mut self, topic: &str, directions: &str, filler_bytes: usize, body: Bytes) -> Frame {
        let properties = format!("{directions}\x02UNIQ_KEY\x01{SUCCESSOR_KEY}\x02a\x01{}", "x".repeat(filler_bytes));
        let header = SendRequest { topic, properties: Some(&properties), ..SEND };
        self.rig.ask(RequestCode::SEND_MESSAGE, &header, body)
    }

    /// Sends the longest properties that are accepted, with the longest body that is accepted beside them.
    fn send_largest(&mut self, directions: &str) -> Frame {
        let topic = self.topic.clone();
        let mut probe = Self::new(self.rig.broker.config().clone());
        let lengths = Vec::from_iter(0..MAX_PROPERTIES_BYTES);
        let is_accepted = |&length: &usize| probe.try_send(&topic, directions, length, "x".into()).head.code == 0;
        let filler_bytes = lengths.partition_point(is_accepted) - 1;
        assert!(filler_bytes >= 31_900, "only {filler_bytes} bytes of properties are accepted");
        let refused = self.try_send(&topic, directions, filler_bytes + 1, "x".into());
        assert_refused(&refused, ResponseCode::MESSAGE_ILLEGAL, "the limit is 32767");

        let max_message_size = self.rig.broker.config().max_message_size as usize;
        self.body = vec![b'x'; max_message_size].into();
        let response = self.try_send(&topic, directions, filler_bytes, self.body.clone());
        let remark = response.remark();
        let Some((_, stated)) = remark.split_once("which leaves ") else { return response.clone() };
        let room: usize = stated.split(' ').next().unwrap().parse().unwrap();
        assert_eq!(self.try_send(&topic, directions, filler_bytes, self.body.slice(..=room)).head.code, 13);
        self.body.truncate(room);
        self.try_send(&topic, directions, filler_bytes, self.body.clone())
    }

    /// The record at `offset` of a topic's first queue, as a consumer gets it.
    fn pull(&mut self, topic: &str, queue_offset: i64) -> Bytes {
        let response = self.rig.pull(PullRequest { group: &self.group, topic, queue_offset, ..PULL });
        assert_eq!(response.head.code, 0, "{}", response.remark());
        let record = records(&response.body)[0];
        assert!(record.body == self.body);
        assert!(record.encoded_len() + 8 <= self.rig.broker.config().store.log_file_size as usize);
        response.body.clone()
    }

    fn check_and_commit(&mut self) {
        self.rig.heartbeat("producer", &["shop"], vec![]);
        self.rig.wait(SECOND * 60);
        let check = only(self.rig.requests_on(self.rig.client));
        let CheckTransactionRequest { queue_offset, log_offset, .. } = check.fields.parse().unwrap();
        let decision = TransactionState::Commit;
        let end =
            EndTransactionRequest { producer_group: "shop", queue_offset, log_offset, decision, ..Default::default() };
        assert_eq!(self.rig.ask(RequestCode::END_TRANSACTION, &end, "").head.code, 0);
    }

    fn send_back(&mut self, failed: &[u8], delay_level: i32) {
        let log_offset = records(failed)[0].log_offset;
        let header = SendBackRequest { group: &self.group, log_offset, delay_level, ..Default::default() };
        let response = self.rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "");
        assert_eq!(response.head.code, 0, "{}", response.remark());
        self.rig.wait(SECOND);
    }

    /// Sends a failed message to its retry topic as a Java consumer does, with all that such a consumer adds.
    fn send_copy(&mut self, failed: &[u8]) {
        let mut properties = PropertiesBuf::from(records(failed)[0].properties);
        properties.remove("TRAN_MSG");
        for name in ["MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME"] {
            properties.set(name, &i64::MAX.to_string());
        }
        for name in ["RECONSUME_TIME", "MAX_RECONSUME_TIMES"] {
            properties.set(name, &i32::MAX.to_string());
        }
        let topic = &format!("%RETRY%{}", self.group);
        let header = SendRequest { topic, properties: Some(properties.as_str()), reconsume_times: Some(2), ..SEND };
        let copy = Frame::new(Head::request(Encoding::Json, RequestCode::SEND_MESSAGE, 0), &header);
        self.rig.broker.handle_bytes(self.rig.now, self.rig.client, copy.with_body(self.body.clone()).encode());
        let response = only(self.rig.responses());
        assert_eq!(response.head.code, 0, "{}", response.remark());
        self.rig.wait(SECOND);
    }
}

#[test]
fn the_largest_message_that_is_accepted_passes_every_step() {
    let configs = [
        BrokerConfig::default(),
        BrokerConfig::default().with_store(StoreConfig::default().with_log_file_size(SMALL_LIMIT)),
        BrokerConfig::default().with_max_frame_size(SMALL_LIMIT).with_max_message_size(SMALL_LIMIT - 34_000),
    ];
    let half = "TRAN_MSG\x01true\x02PGROUP\x01shop";
    for config in configs {
        for directions in ["", "DELAY\x011", "TIMER_DELAY_MS\x011250", half] {
            let mut walk = Walk::new(config.clone());
            let response = walk.send_largest(directions);
            assert_eq!(response.head.code, 0, "{}", response.remark());
            if directions == half {
                walk.check_and_commit();
            }
            walk.rig.wait(SECOND * 2);
            let delivered = walk.pull(&walk.topic.clone(), 0);

            let (retry_topic, dead_letters) = (format!("%RETRY%{}", walk.group), format!("%DLQ%{}", walk.group));
            walk.send_back(&delivered, 1);
            let first_retry = walk.pull(&retry_topic, 0);
            walk.send_copy(&first_retry);
            let second_retry = walk.pull(&retry_topic, 1);
            walk.send_back(&second_retry, -1);
            walk.pull(&dead_letters, 0);
        }
    }
}

#[test]
fn a_reply_that_could_not_be_stored_is_refused() {
    let mut rig = Rig::new();
    rig.heartbeat("asker", &["shop"], vec![]);
    let properties = format!("REPLY_TO_CLIENT\x01asker\x02a\x01{}", "x".repeat(MAX_PROPERTIES_BYTES));
    let header = SendRequest { topic: "DefaultCluster_REPLY_TOPIC", properties: Some(&properties), ..SEND };
    assert_refused(&rig.ask(RequestCode::SEND_REPLY_MESSAGE, &header, "x"), ResponseCode::MESSAGE_ILLEGAL, "32767");
}

#[test]
fn a_pull_brings_no_more_messages_than_fit_in_a_frame() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_frame_size(SMALL_LIMIT));
    for _ in 0..3 {
        rig.send(SEND, &"x".repeat(40_000));
    }
    assert_eq!(records(&rig.pull(PULL).body).len(), 1);
}

#[test]
fn a_message_that_apache_stored_with_no_room_for_a_retry_can_still_become_a_dead_letter() {
    let mut rig = Rig::new();
    rig.send(SEND, "creates the topic");
    let (stored, properties) = (rig.stored(TOPIC, 0), format!("a\x01{}", "x".repeat(MAX_PROPERTIES_BYTES - 2)));
    let left = Record { properties: Properties::new(&properties), ..only(records(&stored)) };
    rig.append(&left);

    let log_offset = records(&rig.stored(TOPIC, 0))[1].log_offset;
    let retry = SendBackRequest { group: GROUP, log_offset, ..Default::default() };
    assert_refused(&rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &retry, ""), ResponseCode::SYSTEM_ERROR, "32767");
    rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &SendBackRequest { delay_level: -1, ..retry }, "");
    assert!(only(records(&rig.stored("%DLQ%billing", 0))).properties == left.properties);
}

#[test]
fn a_consumers_own_copy_needs_no_room_for_a_retry() {
    let mut rig = Rig::new();
    let properties = format!("RETRY_TOPIC\x01{TOPIC}\x02a\x01{}", "x".repeat(32_600));
    let original = SendRequest { properties: Some(&properties), ..SEND };
    assert_refused(&rig.ask(RequestCode::SEND_MESSAGE, &original, "x"), ResponseCode::MESSAGE_ILLEGAL, "32767");
    for (topic, reconsume_times) in [("%RETRY%billing", 1), ("%RETRY%billing", 17), ("%DLQ%billing", 17)] {
        let copy = SendRequest { topic, reconsume_times: Some(reconsume_times), ..original };
        let response = rig.ask(RequestCode::SEND_MESSAGE, &copy, "x");
        assert_eq!(response.head.code, 0, "{}", response.remark());
    }
    let counts = ["%RETRY%billing", "%DLQ%billing"].map(|topic| records(&rig.stored(topic, 0)).len());
    assert_eq!(counts, [1, 2]);
}
