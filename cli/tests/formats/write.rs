//! Writes a data directory that has some of everything.
//!
//! The broker and the store run here on a clock of 2001. So all that is pending in the directory is due on any day on
//! which it is opened.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use ogive_core::broker::{Broker, BrokerConfig, Event};
use ogive_core::message::OffsetId;
use ogive_core::wire::commands::{AckRequest, PopResponse, RecallRequest};
use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode, ResponseCode, WriteFields};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};
use ogive_store::{Options, Store};
use ogive_tests::apache::{Port, Process};

use crate::support::ogive;
use crate::{LOG_FILE_SIZE, WRITTEN_AT, pop_request, setup};

const HALF: &[(&str, &str)] = &[("TRAN_MSG", "true"), ("PGROUP", "shop")];
const COMMIT: &str = "8";
const ROLLBACK: &str = "12";

pub(crate) fn write_directory(data: &Path) {
    let mut rig = Rig::open(data, Now::new(Duration::ZERO, WRITTEN_AT));
    for (topic, count) in [("orders", "2"), ("later", "1"), ("payments", "1"), ("gone", "1")] {
        let fields = [("topic", topic), ("readQueueNums", count), ("writeQueueNums", count), ("perm", "6")];
        rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &fields, "");
    }
    rig.ask(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &(), r#"{"groupName":"billing","retryMaxTimes":5}"#);

    rig.send("orders", "0", "consumed", &[]);
    let failed = rig.send("orders", "0", "sent-back", &[]);
    rig.send("orders", "0", "unread", &[]);
    rig.send("orders", "1", "第二个队列", &[]);
    rig.send("gone", "0", "deleted", &[]);
    rig.send("later", "0", "delay-delivered", &[("DELAY", "1")]);
    rig.send("later", "0", "timer-delivered", &[("TIMER_DELAY_SEC", "1")]);
    for (body, decision) in [("committed", COMMIT), ("rolled-back", ROLLBACK)] {
        let Stored { queue_offset, log_offset, .. } = rig.send("payments", "0", body, HALF);
        let half = [("tranStateTableOffset", &*queue_offset), ("commitLogOffset", &*log_offset.to_string())];
        rig.ask(RequestCode::END_TRANSACTION, &(half, [("producerGroup", "shop"), ("commitOrRollback", decision)]), "");
    }
    rig.wait(Duration::from_secs(2));

    rig.send("payments", "0", "open", HALF);
    rig.send("later", "0", "delay-pending", &[("DELAY", "18")]);
    // It lies ahead of the pending timer in their queue, so it has had its turn when that one comes.
    let handle = rig.send("later", "0", "timer-cancelled", &[("TIMER_DELAY_SEC", "86400")]).recall_handle.unwrap();
    rig.ask(RequestCode::RECALL_MESSAGE, &RecallRequest::default().topic("later").handle(&handle), "");
    rig.send("later", "0", "timer-pending", &[("TIMER_DELAY_SEC", "86400")]);
    let back = [("group", "billing"), ("offset", &*failed.log_offset.to_string()), ("delayLevel", "17")];
    rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &back, "");
    for (queue, offset) in [("0", "2"), ("1", "0")] {
        let fields = [("consumerGroup", "billing"), ("topic", "orders"), ("queueId", queue), ("commitOffset", offset)];
        rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &fields, "");
    }
    pop_three_and_acknowledge_the_second(&mut rig);

    // No checkpoint covers the rest, and no sync what follows the deletion. Then the power fails within a write.
    let mut rig = Rig::open(data, rig.close());
    rig.send("orders", "1", "synced", &[]);
    rig.send("gone", "0", "deleted-too", &[]);
    rig.ask(RequestCode::DELETE_TOPIC_IN_BROKER, &[("topic", "gone")], "");
    rig.send("orders", "1", "unsynced", &[]);
    let torn = rig.send("orders", "1", "torn", &[]).log_offset;
    drop(rig);
    let file = File::options().write(true).open(data.join(format!("commitlog/{:020}", torn - torn % LOG_FILE_SIZE)));
    file.unwrap().write_all_at(&[0; 32], torn % LOG_FILE_SIZE + 88).unwrap();

    put_key_value(data);
}

fn pop_three_and_acknowledge_the_second(rig: &mut Rig) {
    let response = rig.ask(RequestCode::POP_MESSAGE, &pop_request().invisible_ms(1000), "");
    let PopResponse { pop_ms, invisible_ms, .. } = response.fields.parse().unwrap();
    let handle = format!("0 {pop_ms} {invisible_ms} 0 0 broker-a 0 1");
    rig.ask(
        RequestCode::ACK_MESSAGE,
        &AckRequest::default().group("workers").topic("orders").offset(1).handle(&handle),
        "",
    );
}

fn put_key_value(data: &Path) {
    let (port, mut command) = (Port::reserve(), ogive());
    command
        .args(["namesrv", "--port", &port.number().to_string(), "--kv-file"])
        .arg(data.join("namesrv/kvConfig.json"));
    let mut name_server = Process::spawn("ogive namesrv", &command);
    name_server.wait_for_output("ready");
    let fields = [("namespace", "shop"), ("key", "city"), ("value", "杭州")];
    let response = ogive_tests::call(&port.address(), RequestCode::PUT_KV_CONFIG, &fields);
    assert!(response.response_code() == ResponseCode::SUCCESS && name_server.stop().success());
}

struct Rig {
    broker: Broker,
    store: Store,
    now: Now,
    client: ConnectionId,
}

struct Stored {
    queue_offset: String,
    log_offset: u64,
    recall_handle: Option<String>,
}

impl Rig {
    fn open(data: &Path, now: Now) -> Self {
        let settings = setup(data).config;
        let (config, _) =
            BrokerConfig::from_pairs(settings.text().lines().filter_map(|it| it.split_once('='))).unwrap();
        let (store, recovered) = Store::open(Options::new(data, &config)).unwrap();
        let mut broker = Broker::new(config, recovered, now, 1).unwrap();
        let (local, peer) = (([127, 0, 0, 1], 10_911).into(), ([127, 0, 0, 1], 50_000).into());
        Self { client: broker.handle_accepted(now, Addresses { local, peer }), broker, store, now }
    }

    /// The body is the message's key too. Its padding has a few messages fill a log file.
    fn send(&mut self, topic: &str, queue_id: &str, body: &str, properties: &[(&str, &str)]) -> Stored {
        let (unique_key, padding) = (format!("{:032X}", ogive_core::message::java_hash(body)), "-".repeat(100));
        let all = [&[("UNIQ_KEY", &*unique_key), ("KEYS", body), ("TAGS", "tag"), ("padding", &*padding)], properties];
        let encoded = Vec::from_iter(all.concat().iter().map(|(name, value)| format!("{name}\x01{value}")));
        let fields = [
            ("producerGroup", "shop"),
            ("topic", topic),
            ("defaultTopicQueueNums", "4"),
            ("queueId", queue_id),
            ("sysFlag", if properties == HALF { "4" } else { "0" }),
            ("bornTimestamp", &self.now.unix_ms.to_string()),
            ("flag", "0"),
            ("properties", &encoded.join("\x02")),
        ];
        let response = self.ask(RequestCode::SEND_MESSAGE, &fields, body);
        let id: OffsetId = response.fields.get("msgId").unwrap().parse().unwrap();
        Stored {
            queue_offset: response.fields.get("queueOffset").unwrap().into(),
            log_offset: id.log_offset,
            recall_handle: response.fields.get("recallHandle").map(String::from),
        }
    }

    fn ask(&mut self, code: RequestCode, fields: &dyn WriteFields, body: &str) -> Frame {
        let request = Frame::new(Head::request(Encoding::Json, code, 1), fields).with_body(body.to_owned());
        self.broker.handle_bytes(self.now, self.client, request.encode());
        let response = Decoder::default().decode(&mut self.settle().into()).unwrap().expect("a response");
        assert_eq!(response.response_code(), ResponseCode::SUCCESS, "{code}: {}", response.remark());
        response
    }

    fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.broker.handle_timeout(self.now);
        self.settle();
    }

    fn close(mut self) -> Now {
        self.broker.close(self.now);
        self.settle();
        assert!(std::iter::from_fn(|| self.broker.poll_event()).any(|event| event == Event::Closed));
        self.store.close().unwrap();
        self.now
    }

    /// Runs the store until the broker has no more for it, and gives what the broker has written meanwhile.
    fn settle(&mut self) -> Vec<u8> {
        let mut written = Vec::new();
        loop {
            if let Some(completion) = self.store.poll_completion() {
                self.broker.handle_storage(self.now, completion);
            } else if let Some(batch) = self.broker.poll_storage() {
                self.store.submit(batch);
                self.store.run_jobs();
            } else if let Some(action) = self.broker.poll_action() {
                let Action::Transmit(connection) = action else { continue };
                loop {
                    let mut chunks = Vec::new();
                    self.broker.poll_transmit(self.now, connection, &mut chunks);
                    let bytes @ [_, ..] = &chunks.concat()[..] else { break };
                    self.broker.handle_written(self.now, connection, bytes.len());
                    written.extend_from_slice(bytes);
                }
            } else {
                return written;
            }
        }
    }
}
