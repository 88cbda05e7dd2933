//! The requests that both brokers get, good and bad. Each step has a name, under which its result is compared.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_core::message::{BatchEntry, OffsetId, Properties, Record};
use ogive_core::wire::TransactionState::{self, Commit, Rollback};
use ogive_core::wire::commands::*;
use ogive_core::wire::{Frame, Permissions, Queue, RequestCode as Code, ResponseCode, ShortKeys, SysFlag, json};

use super::transcript::{Session, Transcript};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";

pub(super) fn run(address: &str, born_ms: i64) -> Transcript {
    let send = SendRequest {
        producer_group: "shop",
        topic: TOPIC,
        template_topic: Some("TBW102"),
        template_queue_count: 4,
        born_ms,
        properties: Some("WAIT\x01true"),
        reconsume_times: Some(0),
        ..SendRequest::default()
    };
    let pull = PullRequest {
        group: GROUP,
        topic: TOPIC,
        max_count: 32,
        flags: PullFlags::EXPRESSION,
        expression: Some("*"),
        expression_type: Some("TAG"),
        ..PullRequest::default()
    };
    let mut script = Script { session: Session::open(address), send, pull };
    let first = script.sends();
    script.bad_sends();
    script.batches();
    script.pulls();
    script.members();
    script.offsets();
    script.lookups(first);
    script.locks();
    script.delays();
    script.retries(first);
    script.replies();
    script.transactions();
    script.session.ask("unknown code", Code(9999), &(), "");
    script.session.transcript
}

struct Script {
    session: Session,
    send: SendRequest<'static>,
    pull: PullRequest<'static>,
}

impl Script {
    /// Returns the log offset of the first message.
    fn sends(&mut self) -> u64 {
        let properties = "TAGS\x01paid\x02KEYS\x01a b\x02UNIQ_KEY\x01U1\x02WAIT\x01true\x02城市\x01杭州\x02n\x015";
        let first = self.send("send", SendRequest { properties: Some(properties), flag: 7, ..self.send }, "first");
        self.session.ask("send, long keys", Code::SEND_MESSAGE, &self.send, "second");
        let odd = "a\x011\x02a\x012\x02empty\x01\x02\x02CLUSTER\x01other\x02WAIT\x01false\x02n\x0150\x02";
        self.send("send, odd properties", SendRequest { properties: Some(odd), ..self.send }, "third");
        self.send("send, compressed", SendRequest { sys_flag: SysFlag(0x301), properties: None, ..self.send }, "x");
        self.send("send, no body", self.send, "");
        self.read("sent records", TOPIC, 0, 5);

        self.update_topic("single", Permissions::READ, "MULTI_TAG");
        self.send(
            "send, any queue of a read-only topic",
            SendRequest { topic: "single", queue_id: -1, ..self.send },
            "x",
        );
        self.read("multi-tag record", "single", 0, 1);
        log_offset(&first)
    }

    fn bad_sends(&mut self) {
        let (long_topic, long_properties) = ("t".repeat(128), format!("a\x01{}", "x".repeat(32_767)));
        let base = SendRequest { queue_id: 3, ..self.send };
        self.send("send, largest body", base, vec![b'x'; 65_536]);
        let cases = [
            ("bad topic", SendRequest { topic: "a.b", ..base }),
            ("long topic", SendRequest { topic: &long_topic, ..base }),
            ("no topic", SendRequest { topic: "", ..base }),
            ("system topic", SendRequest { topic: "SCHEDULE_TOPIC_XXXX", ..base }),
            ("no template", SendRequest { topic: "new", template_topic: Some(TOPIC), ..base }),
            ("queue too high", SendRequest { queue_id: 4, ..base }),
            ("long properties", SendRequest { properties: Some(&long_properties), ..base }),
            ("level not a number", SendRequest { properties: Some("DELAY\x01soon"), ..base }),
            ("prepared bit alone", SendRequest { sys_flag: SysFlag(4), ..base }),
            ("timer too far", SendRequest { properties: Some("TIMER_DELAY_SEC\x01999999"), ..base }),
        ];
        for (step, header) in cases {
            self.send(&format!("send, {step}"), header, "x");
        }
        self.send("send, body too large", base, vec![b'x'; 65_537]);
    }

    fn batches(&mut self) {
        let mut body = Vec::new();
        for (flag, properties) in
            [(1, "UNIQ_KEY\x01B1\x02WAIT\x01true"), (2, "UNIQ_KEY\x01B2\x02TAGS\x01t\x02"), (3, "")]
        {
            BatchEntry { flag, body: b"entry", properties: Properties::new(properties) }.encode(&mut body);
        }
        let mut batch = |step, queue_id, properties, body: &[u8]| {
            let header = SendRequest { queue_id, batch: Some(true), properties: Some(properties), ..self.send };
            self.session.ask(step, Code::SEND_BATCH_MESSAGE, &ShortKeys(header), body.to_vec());
        };
        batch("batch", 1, "WAIT\x01true", &body);
        batch("batch, own key", 1, "UNIQ_KEY\x01whole", &body[..usize::from(body[3])]);
        batch("batch, delayed", 1, "DELAY\x011", &body);
        batch("batch, cut short", 3, "WAIT\x01true", &body[..30]);
        self.read("batch records", TOPIC, 1, 4);
    }

    fn pulls(&mut self) {
        self.update_topic("sealed", Permissions::WRITE, "SINGLE_TAG");
        let (base, sql) = (self.pull, PullRequest { expression_type: Some("SQL92"), ..self.pull });
        let cases = [
            ("two", PullRequest { queue_offset: 1, max_count: 2, ..base }),
            ("at the end", PullRequest { queue_offset: 5, ..base }),
            ("past the end", PullRequest { queue_offset: 9, ..base }),
            ("before the start", PullRequest { queue_offset: -1, ..base }),
            ("unwritten queue", PullRequest { queue_id: 2, ..base }),
            ("into an unwritten queue", PullRequest { queue_id: 2, queue_offset: 3, ..base }),
            ("waits in vain", PullRequest { queue_offset: 5, flags: PullFlags(6), wait_ms: 100, ..base }),
            ("tag", PullRequest { expression: Some("paid || other"), ..base }),
            ("no tag matches", PullRequest { expression: Some("other"), ..base }),
            ("sql", PullRequest { expression: Some("n > 10"), ..sql }),
            ("bad sql", PullRequest { expression: Some("n >"), ..sql }),
            ("unknown topic", PullRequest { topic: "none", ..base }),
            ("unreadable topic", PullRequest { topic: "sealed", ..base }),
            ("queue too high", PullRequest { queue_id: 4, ..base }),
            ("no heartbeat", PullRequest { flags: PullFlags(0), ..base }),
        ];
        for (step, header) in cases {
            self.session.ask(&format!("pull, {step}"), Code::PULL_MESSAGE, &header, "");
        }
        self.session.ask("lite pull code", Code::LITE_PULL_MESSAGE, &PullRequest { queue_id: 2, ..base }, "");

        let waiting = PullRequest { queue_offset: 5, flags: PullFlags(6), wait_ms: 60_000, ..base };
        let parked = self.session.post(Code::PULL_MESSAGE, &waiting, "");
        self.send("send to a waiting pull", self.send, "wakes");
        let woken = self.session.response(parked);
        self.session.note("pull, woken", &woken);
    }

    fn members(&mut self) {
        let group = MembersRequest { group: GROUP };
        self.session.ask("members, none", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");
        let subscription = Subscription {
            topic: TOPIC.into(),
            expression: "paid".into(),
            expression_type: Some("TAG".into()),
            tags: vec!["paid".into()],
            tag_hashes: vec![ogive_core::message::java_hash("paid")],
            version: 5,
        };
        let consumers =
            vec![ConsumerData { group: GROUP.into(), subscriptions: vec![subscription], ..Default::default() }];
        let heartbeat = Heartbeat {
            client_id: "me".into(),
            consumers,
            producers: vec![ProducerData { group: "shop".into() }],
            is_short: false,
        };
        self.session.ask("heartbeat", Code::HEART_BEAT, &(), json::to_vec(&heartbeat));
        self.session.expect("notice", Code::NOTIFY_CONSUMER_IDS_CHANGED);
        self.session.ask("members", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");

        for (step, topic, subscription_version) in
            [("subscribed", TOPIC, 5), ("stale", TOPIC, 6), ("other topic", "single", 5)]
        {
            let header = PullRequest { topic, subscription_version, flags: PullFlags(0), ..self.pull };
            self.session.ask(&format!("pull, {step}"), Code::PULL_MESSAGE, &header, "");
        }
        for (step, expression) in [("filter check", "a > 1"), ("filter check, bad", "a >")] {
            let expression_type = Some("SQL92".into());
            let subscription = Subscription {
                topic: TOPIC.into(),
                expression: expression.into(),
                expression_type,
                ..Default::default()
            };
            let check = CheckSubscription { client_id: "me".into(), group: GROUP.into(), subscription };
            self.session.ask(step, Code::CHECK_CLIENT_CONFIG, &(), json::to_vec(&check));
        }
        let leave = UnregisterClientRequest { client_id: "me", producer_group: None, consumer_group: Some(GROUP) };
        self.session.ask("unregister", Code::UNREGISTER_CLIENT, &leave, "");
        self.session.ask("members, left", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");
    }

    fn offsets(&mut self) {
        let query = QueryOffsetRequest { group: GROUP, topic: TOPIC, ..Default::default() };
        let commit = CommitOffsetRequest { group: GROUP, topic: TOPIC, offset: 4, ..Default::default() };
        let session = &mut self.session;
        session.ask("offset, young queue", Code::QUERY_CONSUMER_OFFSET, &query, "");
        session.ask(
            "offset, unwritten queue",
            Code::QUERY_CONSUMER_OFFSET,
            &QueryOffsetRequest { queue_id: 2, ..query },
            "",
        );
        session.ask("commit", Code::UPDATE_CONSUMER_OFFSET, &commit, "");
        session.ask("offset, committed", Code::QUERY_CONSUMER_OFFSET, &query, "");
        let committing = PullRequest { flags: PullFlags(5), commit_offset: 2, queue_offset: 6, ..self.pull };
        session.ask("pull, committing", Code::PULL_MESSAGE, &committing, "");
        session.ask("offset, moved back", Code::QUERY_CONSUMER_OFFSET, &query, "");
        session.ask(
            "commit, unknown topic",
            Code::UPDATE_CONSUMER_OFFSET,
            &CommitOffsetRequest { topic: "none", ..commit },
            "",
        );
    }

    fn lookups(&mut self, first: u64) {
        let session = &mut self.session;
        for (name, topic, queue_id) in [("written", TOPIC, 0), ("unwritten", TOPIC, 2), ("unknown", "none", 0)] {
            let queue = QueueRequest { topic, queue_id, broker_name: None };
            session.ask(&format!("start, {name}"), Code::GET_MIN_OFFSET, &queue, "");
            session.ask(&format!("end, {name}"), Code::GET_MAX_OFFSET, &queue, "");
            for (when, time_ms) in [("long ago", 1), ("in the future", i64::MAX)] {
                let search = SearchOffsetRequest { topic, queue_id, time_ms, ..Default::default() };
                session.ask(&format!("search {when}, {name}"), Code::SEARCH_OFFSET_BY_TIMESTAMP, &search, "");
            }
        }
        let unwritten = QueueRequest { topic: TOPIC, queue_id: 2, broker_name: None };
        session.ask("earliest time, unwritten", Code::GET_EARLIEST_MSG_STORETIME, &unwritten, "");

        for (key, by_unique_key) in [("b", false), ("U1", true), ("none", false)] {
            let (end_ms, by_unique_key) = (i64::MAX, Some(by_unique_key));
            let query = QueryMessageRequest { topic: TOPIC, key, max_count: 8, begin_ms: 0, end_ms, by_unique_key };
            session.ask(&format!("key {key}"), Code::QUERY_MESSAGE, &query, "");
        }
        for (step, log_offset) in [("view", first), ("view, past the log", 1 << 40)] {
            session.ask(step, Code::VIEW_MESSAGE_BY_ID, &ViewMessageRequest { log_offset, topic: None }, "");
        }
    }

    fn locks(&mut self) {
        let steps = [
            ("lock", Code::LOCK_BATCH_MQ, "a"),
            ("lock, renewed", Code::LOCK_BATCH_MQ, "a"),
            ("unlock, not the holder", Code::UNLOCK_BATCH_MQ, "b"),
            ("lock, taken", Code::LOCK_BATCH_MQ, "b"),
            ("unlock", Code::UNLOCK_BATCH_MQ, "a"),
            ("lock, freed", Code::LOCK_BATCH_MQ, "b"),
        ];
        for (step, code, client) in steps {
            let queues = vec![Queue::new(TOPIC, "broker-a", 0)];
            self.session.ask(
                step,
                code,
                &(),
                json::to_vec(&LockRequest { client_id: client.into(), group: GROUP.into(), queues }),
            );
        }
    }

    fn delays(&mut self) {
        let delayed =
            |properties| SendRequest { topic: "later", queue_id: 1, properties: Some(properties), ..self.send };
        let (soon, clamped) = (delayed("DELAY\x011\x02TAGS\x01t"), delayed("DELAY\x0199"));
        self.send("send, delayed", soon, "soon");
        self.send("send, level too high", clamped, "much later");
        self.read("waiting record", "SCHEDULE_TOPIC_XXXX", 17, 1);
        self.read("delivered record", "later", 1, 1);
    }

    fn retries(&mut self, first: u64) {
        let back =
            SendBackRequest { group: GROUP, log_offset: first, max_reconsume_times: Some(1), ..Default::default() };
        self.session.ask("send-back", Code::CONSUMER_SEND_MSG_BACK, &back, "");
        let retried = self.read("retried record", "%RETRY%billing", 0, 1);
        let log_offset = Record::parse(&retried.body).unwrap().0.log_offset;
        let cases = [
            ("tries used up", SendBackRequest { log_offset, ..back }),
            ("straight to dead letters", SendBackRequest { delay_level: -1, ..back }),
            ("no such message", SendBackRequest { log_offset: 1 << 40, ..back }),
        ];
        for (step, header) in cases {
            self.session.ask(&format!("send-back, {step}"), Code::CONSUMER_SEND_MSG_BACK, &header, "");
        }
        let exhausted = SendRequest { topic: "%RETRY%billing", reconsume_times: Some(16), ..self.send };
        self.send("send, tries used up", exhausted, "diverted");
        self.read("dead letters", "%DLQ%billing", 0, 3);
    }

    fn replies(&mut self) {
        let topic = "DefaultCluster_REPLY_TOPIC";
        let reply = |properties| ShortKeys(SendRequest { topic, properties: Some(properties), ..self.send });
        let replying =
            self.session.post(Code::SEND_REPLY_MESSAGE_V2, &reply("REPLY_TO_CLIENT\x01me\x02TTL\x019"), "pong");
        let push = self.session.expect("pushed reply", Code::PUSH_REPLY_MESSAGE_TO_CLIENT);
        self.session.write(&Frame::new(push.head.response(ResponseCode::SUCCESS), &()));
        let response = self.session.response(replying);
        self.session.note("reply", &response);
        self.session.ask(
            "reply, requester gone",
            Code::SEND_REPLY_MESSAGE_V2,
            &reply("REPLY_TO_CLIENT\x01gone"),
            "pong",
        );
        self.read("stored replies", topic, 0, 2);
    }

    fn transactions(&mut self) {
        let (kept, dropped) = (self.prepare("half", 0, ""), self.prepare("second half", 1, ""));
        self.read("half records", "RMQ_SYS_TRANS_HALF_TOPIC", 0, 2);
        self.end("end, wrong group", EndTransactionRequest { producer_group: "other", ..kept }, Commit);
        self.end("end, wrong queue offset", EndTransactionRequest { queue_offset: 9, ..kept }, Commit);
        self.end("end, no such message", EndTransactionRequest { log_offset: 1 << 40, ..kept }, Commit);
        self.end("end, commit", kept, Commit);
        self.end("end, rollback", dropped, Rollback);
        self.read("committed record", "deals", 0, 1);
        self.end("end, commit after rollback", dropped, Commit);

        let unsure = self.prepare("half, left open", 2, "\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x010");
        let check = self.session.expect("check-back", Code::CHECK_TRANSACTION_STATE);
        let CheckTransactionRequest { queue_offset, log_offset, .. } = check.fields.parse().unwrap();
        self.end(
            "end, checked",
            EndTransactionRequest { queue_offset, log_offset, from_check: Some(true), ..unsure },
            Commit,
        );
        self.read("checked record", "deals", 2, 1);
    }

    fn prepare(&mut self, step: &str, queue_id: i32, more: &str) -> EndTransactionRequest<'static> {
        let properties = format!("TRAN_MSG\x01true\x02PGROUP\x01shop\x02UNIQ_KEY\x01T{queue_id}{more}");
        let half =
            SendRequest { topic: "deals", queue_id, sys_flag: SysFlag(4), properties: Some(&properties), ..self.send };
        let response = self.send(step, half, "deal");
        EndTransactionRequest {
            producer_group: "shop",
            queue_offset: response.fields.parse::<SendResponse<'_>>().unwrap().queue_offset as u64,
            log_offset: log_offset(&response),
            unique_key: Some("T"),
            ..Default::default()
        }
    }

    fn end(&mut self, step: &str, half: EndTransactionRequest<'_>, decision: TransactionState) {
        self.session.ask(step, Code::END_TRANSACTION, &EndTransactionRequest { decision, ..half }, "");
    }

    fn send(&mut self, step: &str, header: SendRequest<'_>, body: impl Into<Bytes>) -> Frame {
        self.session.ask(step, Code::SEND_MESSAGE_V2, &ShortKeys(header), body)
    }

    fn update_topic(&mut self, topic: &str, permissions: Permissions, tagging: &str) {
        let (template, tagging) = (Some("TBW102"), Some(tagging));
        let header = UpdateTopicRequest {
            topic,
            template,
            read_count: 1,
            write_count: 1,
            permissions,
            tagging,
            ..Default::default()
        };
        self.session.ask(&format!("create {topic}"), Code::UPDATE_AND_CREATE_TOPIC, &header, "");
    }

    /// Notes a queue's records once there are `count` of them. Apache fills its queues in the background.
    fn read(&mut self, step: &str, topic: &str, queue_id: u32, count: usize) -> Frame {
        let start = Instant::now();
        loop {
            let opaque = self.session.post(Code::PULL_MESSAGE, &PullRequest { topic, queue_id, ..self.pull }, "");
            let response = self.session.response(opaque);
            if Record::parse_all(&response.body).count() >= count {
                self.session.note(step, &response);
                return response;
            }
            assert!(start.elapsed() < Duration::from_secs(120), "{step}: still {response:?}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

fn log_offset(acknowledgement: &Frame) -> u64 {
    acknowledgement.fields.get("msgId").unwrap().parse::<OffsetId>().unwrap().log_offset
}
