//! The requests that both brokers get, good and bad. Each step has a name, under which its result is compared.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_core::message::TransactionState::{self, Commit, Rollback};
use ogive_core::message::{BatchEntry, OffsetId, Properties, Queue, Record, SysFlag};
use ogive_core::wire::commands::*;
use ogive_core::wire::{Frame, Permissions, RequestCode as Code, ResponseCode, ShortKeys, json};

use super::transcript::{Session, Transcript};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";

pub(super) fn run(address: &str, born_ms: i64) -> Transcript {
    let send = SendRequest::default()
        .producer_group("shop")
        .topic(TOPIC)
        .template_topic(Some("TBW102"))
        .template_queue_count(4)
        .born_ms(born_ms)
        .properties(Some("WAIT\x01true"))
        .reconsume_times(Some(0));
    let pull = PullRequest::default()
        .group(GROUP)
        .topic(TOPIC)
        .max_count(32)
        .flags(PullFlags::EXPRESSION)
        .expression(Some("*"))
        .expression_type(Some("TAG"));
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
        let first = self.send("send", self.send.properties(Some(properties)).flag(7), "first");
        self.session.ask("send, long keys", Code::SEND_MESSAGE, &self.send, "second");
        let odd = "a\x011\x02a\x012\x02empty\x01\x02\x02CLUSTER\x01other\x02WAIT\x01false\x02n\x0150\x02";
        self.send("send, odd properties", self.send.properties(Some(odd)), "third");
        self.send("send, compressed", self.send.sys_flag(SysFlag(0x301)).properties(None), "x");
        self.send("send, no body", self.send, "");
        self.read("sent records", TOPIC, 0, 5);

        self.update_topic("single", Permissions::READ, "MULTI_TAG");
        self.send("send, any queue of a read-only topic", self.send.topic("single").queue_id(-1), "x");
        self.read("multi-tag record", "single", 0, 1);
        log_offset(&first)
    }

    fn bad_sends(&mut self) {
        let (long_topic, long_properties) = ("t".repeat(128), format!("a\x01{}", "x".repeat(32_767)));
        let base = self.send.queue_id(3);
        self.send("send, largest body", base, vec![b'x'; 65_536]);
        let cases = [
            ("bad topic", base.topic("a.b")),
            ("long topic", base.topic(&long_topic)),
            ("no topic", base.topic("")),
            ("system topic", base.topic("SCHEDULE_TOPIC_XXXX")),
            ("no template", base.topic("new").template_topic(Some(TOPIC))),
            ("queue too high", base.queue_id(4)),
            ("long properties", base.properties(Some(&long_properties))),
            ("level not a number", base.properties(Some("DELAY\x01soon"))),
            ("prepared bit alone", base.sys_flag(SysFlag(4))),
            ("timer too far", base.properties(Some("TIMER_DELAY_SEC\x01999999"))),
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
            BatchEntry::new(b"entry")
                .with_flag(flag)
                .with_properties(Properties::new(properties))
                .try_encode(&mut body)
                .unwrap();
        }
        let mut batch = |step, queue_id, properties, body: &[u8]| {
            let header = self.send.queue_id(queue_id).batch(Some(true)).properties(Some(properties));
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
        let (base, sql) = (self.pull, self.pull.expression_type(Some("SQL92")));
        let cases = [
            ("two", base.queue_offset(1).max_count(2)),
            ("at the end", base.queue_offset(5)),
            ("past the end", base.queue_offset(9)),
            ("before the start", base.queue_offset(-1)),
            ("unwritten queue", base.queue_id(2)),
            ("into an unwritten queue", base.queue_id(2).queue_offset(3)),
            ("waits in vain", base.queue_offset(5).flags(PullFlags(6)).wait_ms(100)),
            ("tag", base.expression(Some("paid || other"))),
            ("no tag matches", base.expression(Some("other"))),
            ("sql", sql.expression(Some("n > 10"))),
            ("bad sql", sql.expression(Some("n >"))),
            ("unknown topic", base.topic("none")),
            ("unreadable topic", base.topic("sealed")),
            ("queue too high", base.queue_id(4)),
            ("no heartbeat", base.flags(PullFlags(0))),
        ];
        for (step, header) in cases {
            self.session.ask(&format!("pull, {step}"), Code::PULL_MESSAGE, &header, "");
        }
        self.session.ask("lite pull code", Code::LITE_PULL_MESSAGE, &base.queue_id(2), "");

        let waiting = base.queue_offset(5).flags(PullFlags(6)).wait_ms(60_000);
        let held = self.session.post(Code::PULL_MESSAGE, &waiting, "");
        self.send("send to a waiting pull", self.send, "wakes");
        let woken = self.session.response(held);
        self.session.note("pull, woken", &woken);
    }

    fn members(&mut self) {
        let group = MembersRequest::default().group(GROUP);
        self.session.ask("members, none", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");
        let mut paid = subscription("TAG", "paid");
        paid.tags.push("paid".into());
        paid.tag_hashes.push(ogive_core::message::java_hash("paid"));
        paid.version = 5;
        let mut consumer = ConsumerData::default();
        consumer.group = GROUP.into();
        consumer.subscriptions.push(paid);
        let mut producer = ProducerData::default();
        producer.group = "shop".into();
        let mut heartbeat = Heartbeat::default();
        heartbeat.client_id = "me".into();
        heartbeat.consumers.push(consumer);
        heartbeat.producers.push(producer);
        self.session.ask("heartbeat", Code::HEART_BEAT, &(), json::to_vec(&heartbeat));
        self.session.expect("notice", Code::NOTIFY_CONSUMER_IDS_CHANGED);
        self.session.ask("members", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");

        for (step, topic, subscription_version) in
            [("subscribed", TOPIC, 5), ("stale", TOPIC, 6), ("other topic", "single", 5)]
        {
            let header = self.pull.topic(topic).subscription_version(subscription_version).flags(PullFlags(0));
            self.session.ask(&format!("pull, {step}"), Code::PULL_MESSAGE, &header, "");
        }
        for (step, expression) in [("filter check", "a > 1"), ("filter check, bad", "a >")] {
            let mut check = CheckSubscription::default();
            check.client_id = "me".into();
            check.group = GROUP.into();
            check.subscription = subscription("SQL92", expression);
            self.session.ask(step, Code::CHECK_CLIENT_CONFIG, &(), json::to_vec(&check));
        }
        let leave = UnregisterClientRequest::default().client_id("me").consumer_group(Some(GROUP));
        self.session.ask("unregister", Code::UNREGISTER_CLIENT, &leave, "");
        self.session.ask("members, left", Code::GET_CONSUMER_LIST_BY_GROUP, &group, "");
    }

    fn offsets(&mut self) {
        let query = QueryOffsetRequest::default().group(GROUP).topic(TOPIC);
        let commit = CommitOffsetRequest::default().group(GROUP).topic(TOPIC).offset(4);
        let session = &mut self.session;
        session.ask("offset, young queue", Code::QUERY_CONSUMER_OFFSET, &query, "");
        session.ask("offset, unwritten queue", Code::QUERY_CONSUMER_OFFSET, &query.queue_id(2), "");
        session.ask("commit", Code::UPDATE_CONSUMER_OFFSET, &commit, "");
        session.ask("offset, committed", Code::QUERY_CONSUMER_OFFSET, &query, "");
        let committing = self.pull.flags(PullFlags(5)).commit_offset(2).queue_offset(6);
        session.ask("pull, committing", Code::PULL_MESSAGE, &committing, "");
        session.ask("offset, moved back", Code::QUERY_CONSUMER_OFFSET, &query, "");
        session.ask("commit, unknown topic", Code::UPDATE_CONSUMER_OFFSET, &commit.topic("none"), "");
    }

    fn lookups(&mut self, first: u64) {
        let session = &mut self.session;
        for (name, topic, queue_id) in [("written", TOPIC, 0), ("unwritten", TOPIC, 2), ("unknown", "none", 0)] {
            let queue = QueueRequest::default().topic(topic).queue_id(queue_id);
            session.ask(&format!("start, {name}"), Code::GET_MIN_OFFSET, &queue, "");
            session.ask(&format!("end, {name}"), Code::GET_MAX_OFFSET, &queue, "");
            for (when, time_ms) in [("long ago", 1), ("in the future", i64::MAX)] {
                let search = SearchOffsetRequest::default().topic(topic).queue_id(queue_id).time_ms(time_ms);
                session.ask(&format!("search {when}, {name}"), Code::SEARCH_OFFSET_BY_TIMESTAMP, &search, "");
            }
        }
        let unwritten = QueueRequest::default().topic(TOPIC).queue_id(2);
        session.ask("earliest time, unwritten", Code::GET_EARLIEST_MSG_STORETIME, &unwritten, "");

        for (key, by_unique_key) in [("b", false), ("U1", true), ("none", false)] {
            let (end_ms, by_unique_key) = (i64::MAX, Some(by_unique_key));
            let query = QueryMessageRequest::default()
                .topic(TOPIC)
                .key(key)
                .max_count(8)
                .begin_ms(0)
                .end_ms(end_ms)
                .by_unique_key(by_unique_key);
            session.ask(&format!("key {key}"), Code::QUERY_MESSAGE, &query, "");
        }
        for (step, log_offset) in [("view", first), ("view, past the log", 1 << 40)] {
            session.ask(step, Code::VIEW_MESSAGE_BY_ID, &ViewMessageRequest::default().log_offset(log_offset), "");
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
            let mut request = LockRequest::default();
            request.client_id = client.into();
            request.group = GROUP.into();
            request.queues = queues;
            self.session.ask(step, code, &(), json::to_vec(&request));
        }
    }

    fn delays(&mut self) {
        let delayed = |properties| self.send.topic("later").queue_id(1).properties(Some(properties));
        let (soon, clamped) = (delayed("DELAY\x011\x02TAGS\x01t"), delayed("DELAY\x0199"));
        self.send("send, delayed", soon, "soon");
        self.send("send, level too high", clamped, "much later");
        self.read("waiting record", "SCHEDULE_TOPIC_XXXX", 17, 1);
        self.read("delivered record", "later", 1, 1);
    }

    fn retries(&mut self, first: u64) {
        let back = SendBackRequest::default().group(GROUP).log_offset(first).max_reconsume_times(Some(1));
        self.session.ask("send-back", Code::CONSUMER_SEND_MSG_BACK, &back, "");
        let retried = self.read("retried record", "%RETRY%billing", 0, 1);
        let log_offset = Record::parse(&retried.body).unwrap().0.log_offset;
        let cases = [
            ("tries used up", back.log_offset(log_offset)),
            ("straight to dead letters", back.delay_level(-1)),
            ("no such message", back.log_offset(1 << 40)),
        ];
        for (step, header) in cases {
            self.session.ask(&format!("send-back, {step}"), Code::CONSUMER_SEND_MSG_BACK, &header, "");
        }
        let exhausted = self.send.topic("%RETRY%billing").reconsume_times(Some(16));
        self.send("send, tries used up", exhausted, "diverted");
        self.read("dead letters", "%DLQ%billing", 0, 3);
    }

    fn replies(&mut self) {
        let topic = "DefaultCluster_REPLY_TOPIC";
        let reply = |properties| ShortKeys(self.send.topic(topic).properties(Some(properties)));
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
        self.end("end, wrong group", kept.producer_group("other"), Commit);
        self.end("end, wrong queue offset", kept.queue_offset(9), Commit);
        self.end("end, no such message", kept.log_offset(1 << 40), Commit);
        self.end("end, commit", kept, Commit);
        self.end("end, rollback", dropped, Rollback);
        self.read("committed record", "deals", 0, 1);
        self.end("end, commit after rollback", dropped, Commit);

        let unsure = self.prepare("half, left open", 2, "\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x010");
        let check = self.session.expect("check-back", Code::CHECK_TRANSACTION_STATE);
        let CheckTransactionRequest { queue_offset, log_offset, .. } = check.fields.parse().unwrap();
        self.end(
            "end, checked",
            unsure.queue_offset(queue_offset).log_offset(log_offset).from_check(Some(true)),
            Commit,
        );
        self.read("checked record", "deals", 2, 1);
    }

    fn prepare(&mut self, step: &str, queue_id: i32, more: &str) -> EndTransactionRequest<'static> {
        let properties = format!("TRAN_MSG\x01true\x02PGROUP\x01shop\x02UNIQ_KEY\x01T{queue_id}{more}");
        let half = self.send.topic("deals").queue_id(queue_id).sys_flag(SysFlag(4)).properties(Some(&properties));
        let response = self.send(step, half, "deal");
        EndTransactionRequest::default()
            .producer_group("shop")
            .queue_offset(response.fields.parse::<SendResponse<'_>>().unwrap().queue_offset as u64)
            .log_offset(log_offset(&response))
            .unique_key(Some("T"))
    }

    fn end(&mut self, step: &str, half: EndTransactionRequest<'_>, decision: TransactionState) {
        self.session.ask(step, Code::END_TRANSACTION, &half.decision(decision), "");
    }

    fn send(&mut self, step: &str, header: SendRequest<'_>, body: impl Into<Bytes>) -> Frame {
        self.session.ask(step, Code::SEND_MESSAGE_V2, &ShortKeys(header), body)
    }

    fn update_topic(&mut self, topic: &str, permissions: Permissions, tagging: &str) {
        let (template, tagging) = (Some("TBW102"), Some(tagging));
        let header = UpdateTopicRequest::default()
            .topic(topic)
            .template(template)
            .read_count(1)
            .write_count(1)
            .permissions(permissions)
            .tagging(tagging);
        self.session.ask(&format!("create {topic}"), Code::UPDATE_AND_CREATE_TOPIC, &header, "");
    }

    /// Notes a queue's records once there are `count` of them. Apache fills its queues in the background.
    fn read(&mut self, step: &str, topic: &str, queue_id: u32, count: usize) -> Frame {
        let start = Instant::now();
        loop {
            let opaque = self.session.post(Code::PULL_MESSAGE, &self.pull.topic(topic).queue_id(queue_id), "");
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

fn subscription(expression_type: &str, expression: &str) -> Subscription {
    let mut subscription = Subscription::default();
    subscription.topic = TOPIC.into();
    subscription.expression = expression.into();
    subscription.expression_type = Some(expression_type.into());
    subscription
}
