//! Each feature of the producer against Apache's brokers, with Apache's client as the reader.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use ogive_tests::apache::{self, Cluster, Java, Stored, Version, unique_name};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::message::{Compression, Properties};
use ogive_tokio::producer::{
    Delivery, FaultTolerance, InterceptedRequest, RecallErrorKind, RequestHook, SendErrorKind, SendHook, TraceTopic,
};
use ogive_tokio::{Decision, Message, Producer, ProducerConfig};

/// One version's shared cluster, and a topic and a group on it that only this test uses.
struct Bench {
    version: Version,
    java: Java,
    topic: String,
    config: ProducerConfig,
}

fn on_each_version(test: impl AsyncFn(Bench)) {
    for version in Version::ALL {
        let namesrv = Cluster::shared(version).namesrv();
        // A cold JVM on a busy machine can take longer than the default 3 s.
        let time_limit = Duration::from_secs(60);
        let config = ProducerConfig::new(unique_name("rust")).send_timeout(time_limit).request_timeout(time_limit);
        let (java, topic) = (Java::new(version, namesrv), unique_name("feature"));
        println!("against {version:?}");
        block_on_tokio(test(Bench { version, java, topic, config: config.name_servers(namesrv) }));
    }
}

impl Bench {
    async fn producer(&self, adjust: impl FnOnce(ProducerConfig) -> ProducerConfig) -> Producer {
        Producer::start(adjust(self.config.clone())).await.unwrap()
    }

    fn message(&self, body: impl ToString) -> Message {
        Message::new(self.topic.as_str(), body.to_string())
    }

    fn read(&self, at_least: usize) -> Vec<Stored> {
        self.java.read(&self.topic, at_least)
    }
}

fn text(stored: &Stored) -> &str {
    str::from_utf8(&stored.body).unwrap()
}

#[test]
fn keys_pick_the_queues_that_java_picks() {
    on_each_version(async |bench| {
        bench.java.create_topic(&bench.topic, 7);
        let producer = bench.producer(|config| config).await;
        assert!(producer.queues(&bench.topic).await.unwrap().iter().map(|queue| queue.id).eq(0..7));
        let from_java = |key: serde_json::Value| {
            let sent = bench.java.send(apache::Mode::Sync, &[apache::Message::new(&bench.topic, "x").order_key(key)]);
            sent[0].receipt.as_ref().unwrap().queue
        };
        let from_rust = async |ordered: Producer| ordered.send(bench.message("x")).await.unwrap().queue().id;
        for key in ["order-17", "订单 🚀", "polygenelubricants", "a long key whose hash wraps around"] {
            assert_eq!(from_rust(producer.ordered_by(key)).await, from_java(key.into()), "{key}");
        }
        for key in [5, -12, i32::MIN] {
            assert_eq!(from_rust(producer.ordered_by(key)).await, from_java(key.into()), "{key}");
        }
        for key in [9_876_543_210_123_i64, -9_876_543_210_123] {
            assert_eq!(from_rust(producer.ordered_by(key)).await, from_java(key.into()), "{key}");
        }
    });
}

#[test]
fn pipelined_ordered_sends_are_stored_in_call_order() {
    on_each_version(async |bench| {
        let producer = bench.producer(|config| config).await;
        let queues = producer.queues(&bench.topic).await.unwrap();
        let senders = [producer.to_queue(queues[0].clone()), producer.ordered_by(1), producer.with_selector(|_, _| 2)];
        for number in 0..300 {
            drop(senders[number % 3].enqueue(bench.message(number)).await.unwrap());
        }
        producer.flush().await;
        for stored in bench.read(300) {
            assert_eq!(text(&stored), (3 * stored.offset + u64::from(stored.queue)).to_string());
        }
    });
}

#[test]
fn a_long_run_of_sends_on_one_key_is_stored_in_order() {
    const COUNT: usize = 10_000;
    on_each_version(async |bench| {
        let producer = bench.producer(|config| config).await.ordered_by("order-17".to_owned());
        let mut pending = Vec::new();
        for number in 0..COUNT {
            pending.push(producer.enqueue(bench.message(number).with_tag(&format!("tag{number}"))).await.unwrap());
        }
        let mut receipts = Vec::new();
        for send in pending {
            receipts.push(send.await.unwrap());
        }

        let stored = bench.read(COUNT);
        assert_eq!(stored.len(), COUNT);
        for stored in stored {
            let number = stored.offset;
            assert_eq!((text(&stored), stored.tag.clone()), (&*number.to_string(), Some(format!("tag{number}"))));
            let receipt = &receipts[number as usize];
            assert_eq!((receipt.queue_offset(), receipt.unique_key().to_string()), (number, stored.id));
        }
    });
}

#[test]
fn each_message_of_a_split_or_automatic_batch_keeps_its_own_identity() {
    on_each_version(async |bench| {
        let producer = bench.producer(|config| config.auto_batch(32 * 1024, Duration::from_secs(1))).await;
        let message = |number: usize, bytes| {
            let message = bench.message(number.to_string() + &" ".repeat(bytes));
            message.with_tag(&format!("标签{number}")).with_flag(number as i32)
        };
        // Together they pass the broker's 4 MiB.
        let mut receipts = producer.send_batch((0..6).map(|number| message(number, 1_000_000))).await.unwrap();
        let mut pending = Vec::new();
        for number in 6..12 {
            pending.push(producer.enqueue(message(number, 10)).await.unwrap());
        }
        for send in pending {
            receipts.push(send.await.unwrap());
        }
        assert_eq!(receipts.iter().map(|receipt| receipt.queue().id).collect::<BTreeSet<_>>().len(), 3);

        let stored = bench.read(12);
        assert_eq!(stored.iter().map(|stored| &stored.id).collect::<BTreeSet<_>>().len(), 12);
        for stored in stored {
            let (number, receipt) = (stored.flag, &receipts[stored.flag as usize]);
            assert_eq!(
                (text(&stored).trim(), stored.tag.clone()),
                (&*number.to_string(), Some(format!("标签{number}")))
            );
            assert_eq!(
                (stored.id, stored.offset_id),
                (receipt.unique_key().to_string(), receipt.offset_id().unwrap().to_string())
            );
            assert_eq!((stored.queue, stored.offset), (receipt.queue().id, receipt.queue_offset()));
        }
    });
}

#[test]
fn a_timer_is_recalled_on_5_and_other_brokers_say_why_not() {
    let topic = unique_name("recall");
    let start = async |version| {
        let config = ProducerConfig::new(unique_name("rust")).name_servers(Cluster::shared(version).namesrv());
        let time_limit = Duration::from_secs(60);
        let producer = Producer::start(config.send_timeout(time_limit).request_timeout(time_limit)).await.unwrap();
        producer.send(Message::new(topic.as_str(), "first")).await.unwrap();
        producer
    };
    block_on_tokio(async {
        let producer = start(Version::V5).await;
        let timer = |body, seconds| Message::new(topic.as_str(), body).with_delay(Duration::from_secs(seconds));
        let recalled = producer.send(timer("recalled", 8)).await.unwrap();
        let handle = recalled.recall_handle().unwrap();
        producer.recall(handle).await.unwrap();
        producer.send(timer("kept", 9)).await.unwrap();

        let stored = Java::new(Version::V5, Cluster::shared(Version::V5).namesrv()).read(&topic, 2);
        assert_eq!(BTreeSet::from_iter(stored.iter().map(text)), ["first", "kept"].into());
        assert_eq!(producer.recall(handle).await.unwrap_err().kind(), RecallErrorKind::TooLate);
        // The newest broker has its default settings.
        for (version, kind) in
            [(Version::V4, RecallErrorKind::Unsupported), (Version::Newest, RecallErrorKind::Forbidden)]
        {
            let error = start(version).await.recall(handle).await.unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
        }
    });
}

#[test]
fn delay_levels_work_everywhere_and_timers_on_5_only() {
    on_each_version(async |bench| {
        let (producer, delay) = (bench.producer(|config| config).await, Duration::from_secs(4));
        let due = SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(6);
        let mut expected = 1;
        for timer in [bench.message("until").with_delivery_time(due), bench.message("after").with_delay(delay)] {
            match (bench.version, producer.send(timer).await) {
                (Version::V5, Ok(_)) => expected += 1,
                (Version::V4, Err(error)) if error.kind() == SendErrorKind::TimersUnsupported => {}
                (_, other) => panic!("{other:?}"),
            }
        }
        producer.send(bench.message("level").with_delay_level(2)).await.unwrap();

        let stored = bench.read(expected);
        assert_eq!(stored.len(), expected);
        for stored in stored {
            // Timers fire in steps of a second.
            let earliest = match text(&stored) {
                "until" => due.as_millis() as u64 - 1_000,
                _ => stored.born_millis + 3_000,
            };
            assert!(stored.stored_millis >= earliest, "{stored:?}");
        }
    });
}

#[test]
fn transactions_are_decided_at_once_or_by_a_check_back_after_a_restart() {
    on_each_version(async |bench| {
        bench.java.create_topic(&bench.topic, 1);
        let start = async |decide: fn(&Message) -> Decision| {
            let builder = Producer::builder(bench.config.clone().topics([&bench.topic]));
            builder.checker(2, move |message| std::future::ready(decide(&message))).start().await.unwrap()
        };
        let large = "compressed, then checked ".repeat(400);
        let first = start(|_| Decision::Unknown).await;
        let begin = async |body: &str| first.begin_transaction(bench.message(body)).await.unwrap();
        begin("rolled back").await.rollback().await.unwrap();
        begin("committed").await.commit().await.unwrap();
        drop(begin("left open, then rolled back").await);
        let left_open = begin(&large).await.receipt().unique_key();
        first.close().await;

        let _restarted = start(|message| match message.body() {
            body if body.starts_with(b"left open") => Decision::Rollback,
            body if body.starts_with(b"compressed, then") || body.starts_with(b"rolled") => Decision::Commit,
            _ => Decision::Unknown,
        })
        .await;
        let stored = bench.read(2);
        assert_eq!(stored.iter().map(text).collect::<Vec<_>>(), ["committed", &large]);
        assert_eq!(stored[1].id, left_open.as_str());
    });
}

#[test]
fn a_request_gets_javas_reply_or_times_out() {
    on_each_version(async |bench| {
        let _responder = bench.java.respond(&bench.topic);
        let producer = bench.producer(|config| config).await;
        for body in ["ping".to_owned(), "compressed both ways ".repeat(400)] {
            assert_eq!(producer.request(bench.message(&body)).await.unwrap().body(), &format!("re: {body}"));
        }
        let unheard = Message::new(unique_name("unheard"), "ping");
        let error = producer.with_timeout(Duration::from_secs(5)).request(unheard).await.unwrap_err();
        assert_eq!(error.kind(), SendErrorKind::NoReply, "{error}");
    });
}

#[test]
fn java_gets_the_reply_to_its_request() {
    for short_header in [true, false] {
        on_each_version(async |bench| {
            bench.java.create_topic(&bench.topic, 1);
            let (java, request) = (
                Java::new(bench.version, Cluster::shared(bench.version).namesrv()),
                apache::Message::new(&bench.topic, "ping"),
            );
            let requester = std::thread::spawn(move || java.request(&request));
            let request = bench.read(1).remove(0);
            let properties: String =
                request.properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect();
            let producer = bench.producer(|config| config.short_header(short_header)).await;
            producer.send(Message::reply_to(Properties::new(&properties), "pong")).await.unwrap();
            assert_eq!(requester.join().unwrap(), b"pong");
        });
    }
}

#[test]
fn java_reads_every_compression_format() {
    on_each_version(async |bench| {
        let body = "a line of a log 日志\n".repeat(1_000);
        let formats = [Compression::Lz4, Compression::Zstd { level: 19 }, Compression::Zlib { level: 1 }];
        for format in formats {
            bench.producer(|config| config.compression(format)).await.send(bench.message(&body)).await.unwrap();
        }
        let stored = bench.read(3);
        assert!(stored.iter().all(|stored| text(stored) == body && stored.stored_size < 2_000));
        assert_eq!(stored.iter().map(|stored| stored.sys_flag >> 8).collect::<BTreeSet<_>>(), [1, 2, 3].into());
    });
}

struct Stamp;

impl SendHook for Stamp {
    fn before_send(&self, message: Message) -> Message {
        message.with_property("stamp", "yes")
    }
}

impl RequestHook for Stamp {
    fn before_request(&self, request: &mut InterceptedRequest) {
        request.add_field("stamp", "yes");
    }
}

#[test]
fn unusual_settings_and_hooks_work_together() {
    on_each_version(async |bench| {
        let config = bench.config.clone().namespace("shop").instance_name("till").unit_name("east").unit_mode(true);
        let config = config.client_ip("fd00::7".parse().unwrap()).short_header(false).vip_channel(true);
        let config = config.template("TBW102", 2).fault_tolerance(FaultTolerance::default());
        let producer = Producer::builder(config).send_hook(Stamp).request_hook(Stamp).start().await.unwrap();
        for number in 0..4 {
            let receipt = producer.send(bench.message(number).without_waiting_for_store()).await.unwrap();
            assert_eq!(*receipt.queue().topic, bench.topic);
        }

        let stored = bench.java.read(&format!("shop%{}", bench.topic), 4);
        assert_eq!(stored.iter().map(|stored| stored.queue).collect::<Vec<_>>(), [0, 0, 1, 1]);
        let Stored { id, properties, .. } = &stored[0];
        assert_eq!((id.len(), &*properties["INSTANCE_ID"], &*properties["stamp"]), (56, "shop", "yes"));
    });
}

#[test]
fn a_brokers_refusal_is_final_and_quoted() {
    on_each_version(async |bench| {
        let producer = bench.producer(|config| config.max_message_bytes(8 << 20).compression(None)).await;
        let error = producer.send(bench.message("x".repeat(5 << 20))).await.unwrap_err();
        let codes: Vec<_> = error.attempts().iter().map(|attempt| attempt.response_code().map(|code| code.0)).collect();
        assert_eq!((error.delivery(), codes), (Delivery::Refused, vec![Some(13)]), "{error}");
    });
}

#[test]
fn mqadmin_finds_and_reads_the_trace_of_a_send() {
    on_each_version(async |bench| {
        let config = bench.config.clone().trace(TraceTopic::System);
        let producer = Producer::builder(config).checker(1, async |_| Decision::Unknown).start().await.unwrap();
        let transaction = producer.begin_transaction(bench.message("traced").with_key("k")).await.unwrap();
        let id = transaction.receipt().unique_key();
        transaction.commit().await.unwrap();
        producer.close().await;
        assert_eq!(producer.stats().traces_dropped, 0);

        // The index is built a moment after the append, and before the queue's next entry can be read.
        bench.java.send(apache::Mode::Sync, &[apache::Message::new(&bench.topic, "later")]);
        bench.read(2);
        let printed = bench.java.mqadmin(&format!("queryMsgTraceById -i {id}"));
        assert!(
            printed.lines().any(|line| line.starts_with("Pub") && line.contains("rust-") && line.contains("success")),
            "{printed}"
        );
    });
}
