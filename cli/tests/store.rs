//! The real binary on real files: killed and copied under load, and checked and repaired offline.

mod support;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Output;
use std::time::Duration;

use ogive_core::message::Record;
use ogive_core::wire::commands::{PullFlags, PullRequest};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};
use ogive_tests::ServerSetup;
use ogive_tests::apache::Process;
use ogive_tokio::producer::{RetryPolicy, SendStatus};
use ogive_tokio::{Message, Producer, ProducerConfig};

const TOPIC: &str = "orders";
const QUEUES: u32 = 4;
const IN_FLIGHT: usize = 256;
const LOG_FILE_SIZE: u64 = 1 << 16;

/// Each message's number, by its queue and offset.
type Places = BTreeMap<(u32, u64), u64>;

#[tokio::test]
async fn a_kill_under_load_loses_nothing_acknowledged_with_async_flush() {
    survives_kills("ASYNC_FLUSH").await;
}

#[tokio::test]
async fn a_kill_under_load_loses_nothing_acknowledged_with_sync_flush() {
    survives_kills("SYNC_FLUSH").await;
}

#[tokio::test]
async fn damage_is_named_and_cut_only_when_told() {
    let mut loaded = Loaded::new("ASYNC_FLUSH");
    loaded.load_until_killed(300).await;
    let setup = &loaded.setup;
    let mut server = setup.serve(&[]);
    assert_fails(&setup.store(&["verify"]), "another server");
    assert!(server.stop().success());

    let file = setup.config.data().join(format!("commitlog/{LOG_FILE_SIZE:020}"));
    fs::File::options().write(true).open(&file).unwrap().write_all_at(b"?", 90).unwrap();
    let verified = setup.store(&["verify", "--json"]);
    assert_fails(&verified, "--cut-at 65536");
    let report: serde_json::Value = serde_json::from_slice(&verified.stdout).unwrap();
    let reason = "the body does not match its checksum";
    assert_eq!(report["log_damage"], serde_json::json!({ "file": file, "position": 0, "reason": reason }));

    assert_fails(&setup.store(&["repair"]), "nothing was changed");
    let damaged = fs::read(&file).unwrap();
    assert!(setup.store(&["repair", "--cut-at", "65536"]).status.success());
    assert_eq!(
        fs::read(setup.config.data().join("ogive/cut-1-at-65536").join(file.file_name().unwrap())).unwrap(),
        damaged
    );
    assert!(setup.store(&["verify"]).status.success());
    let _server = setup.serve(&[]);
    assert_eq!(pull_all(setup).len(), report["records"]);
}

#[tokio::test]
async fn a_repair_drops_only_the_damaged_record_and_says_so_first() {
    let mut loaded = Loaded::new("ASYNC_FLUSH");
    loaded.load_until_killed(300).await;
    let setup = &loaded.setup;
    let mut server = setup.serve(&[]);
    let mut expected = pull_all(setup);
    assert!(server.stop().success());

    let file = setup.config.data().join(format!("commitlog/{LOG_FILE_SIZE:020}"));
    let log = fs::read(&file).unwrap();
    let (damaged, _) = Record::parse(&log).unwrap();
    expected.remove(&(damaged.queue_id, damaged.queue_offset)).unwrap();
    fs::File::options().write(true).open(&file).unwrap().write_all_at(b"?", 90).unwrap();
    assert_fails(&setup.store(&["verify"]), "give up the damaged records (1) with `ogive store repair --drop-damaged`");

    let repaired = setup.store(&["repair", "--drop-damaged"]);
    let announcement = format!("dropping 1 damaged records, and keeping {}", expected.len());
    assert!(String::from_utf8_lossy(&repaired.stderr).contains(&announcement), "{repaired:?}");
    assert!(repaired.status.success() && setup.store(&["verify"]).status.success());
    let _server = setup.serve(&[]);
    assert_eq!(pull_all(setup), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_starts_and_holds_all_that_was_acknowledged_and_had_not_expired() {
    let mut setup = Loaded::new("ASYNC_FLUSH").setup;
    let every_hour = Vec::from_iter((0..24).map(|hour| format!("{hour:02}"))).join(";");
    setup.config =
        setup.config.set("fileReservedTime", 0).set("deleteWhen", every_hour).set("flushIntervalCommitLog", 50);
    let _server = setup.serve(&[]);
    let (acknowledged, mut seen) = tokio::sync::watch::channel(Places::new());
    let config = ProducerConfig::new("load").name_servers(setup.namesrv()).send_timeout(Duration::from_secs(60));
    let producer = Producer::start(config.request_timeout(Duration::from_secs(60))).await.unwrap();
    let load = tokio::spawn(async move {
        for number in 0.. {
            let receipt = producer.send(Message::new(TOPIC, body(number))).await.unwrap();
            acknowledged.send_modify(|places| places.extend([((receipt.queue().id, receipt.queue_offset()), number)]));
        }
    });

    let first_file = setup.config.data().join(format!("commitlog/{:020}", 0));
    for round in 1..=4 {
        let before = seen.wait_for(|it| it.len() >= round * 400 && !first_file.exists()).await.unwrap().clone();
        let copy = Loaded::new("ASYNC_FLUSH").setup;
        let mut command = support::ogive();
        let made = command.args(["store", "backup"]).arg(setup.config.data()).arg(copy.config.data()).output().unwrap();
        assert!(made.status.success() && String::from_utf8_lossy(&made.stderr).contains("copying the log"), "{made:?}");
        assert!(copy.store(&["verify"]).status.success());

        let _restored = copy.serve(&[]);
        let stored = pull_all(&copy);
        for queue in 0..QUEUES {
            let min = first_offset(&copy, queue);
            let kept = before.range((queue, min)..(queue + 1, 0));
            kept.for_each(|(place, number)| assert_eq!(stored.get(place), Some(number), "at {place:?}"));
            assert!(min <= first_offset(&setup, queue), "the copy lacks messages that the server still has");
        }
    }
    assert!(!load.is_finished());
    load.abort();
}

#[test]
fn a_second_server_with_another_directory_and_the_same_log_refuses_to_start() {
    let (first, mut second) = (ServerSetup::new(support::ogive), ServerSetup::new(support::ogive));
    let _running = first.serve(&[]);
    let log = first.config.data().join("commitlog");
    second.config = second.config.set("storePathCommitLog", log.display());
    let mut second = Process::spawn("second", &second.command());
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.output().contains(&format!("is using {log:?}")), "{}", second.output());
}

#[test]
fn a_second_server_on_the_directory_refuses_to_start() {
    let setup = ServerSetup::new(support::ogive);
    let _first = setup.serve(&[]);
    let mut second = Process::spawn(
        "second",
        support::ogive().args(["serve", "--port", "0", "--namesrv-port", "0"]).arg("--data").arg(setup.config.data()),
    );
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.output().contains("another server"), "{}", second.output());
}

async fn survives_kills(flush_mode: &str) {
    let mut loaded = Loaded::new(flush_mode);
    let mut acknowledged = Places::new();
    for round in 0..6 {
        for (place, number) in loaded.load_until_killed(fastrand::usize(500..2000)).await {
            assert_eq!(acknowledged.insert(place, number), None, "{place:?} was given out twice");
        }
        // So that later kills find a checkpoint, and entries both in files and in memory.
        if round == 2 {
            assert!(loaded.setup.serve(&[]).stop().success());
        }
    }
    let setup = &loaded.setup;
    assert!(fs::read_dir(setup.config.data().join("commitlog")).unwrap().count() > 20);

    let mut server = setup.serve(&[]);
    let stored = pull_all(setup);
    for (place, number) in &acknowledged {
        assert_eq!(stored.get(place), Some(number), "at {place:?}");
    }
    for queue in 0..QUEUES {
        let numbers = stored.range((queue, 0)..(queue + 1, 0)).map(|(_, number)| number);
        assert!(numbers.is_sorted_by(|one, next| one < next), "queue {queue} is out of order");
    }
    let mut numbers = Vec::from_iter(stored.values());
    numbers.sort_unstable();
    assert!(numbers.is_sorted_by(|one, next| one < next), "a message is stored twice");

    assert!(server.stop().success());
    let verified = setup.store(&["verify"]);
    assert!(verified.status.success(), "{verified:?}");
    assert!(verified.stdout.starts_with(format!("{} sound records", stored.len()).as_bytes()), "{verified:?}");
}

/// A setup with small files, and how many messages were sent to it.
struct Loaded {
    setup: ServerSetup,
    next_number: u64,
}

impl Loaded {
    fn new(flush_mode: &str) -> Self {
        let mut setup = ServerSetup::new(support::ogive);
        setup.config = setup.config.set("flushDiskType", flush_mode).set("syncFlushTimeout", 60_000);
        setup.config =
            setup.config.set("mappedFileSizeCommitLog", LOG_FILE_SIZE).set("mappedFileSizeConsumeQueue", 2000);
        setup.config = setup.config.set("maxHashSlotNum", 100).set("maxIndexNum", 2000);
        Self { setup, next_number: 0 }
    }

    /// Starts a server and keeps sends in flight. Kills it once `count` are acknowledged, and gives all that were.
    async fn load_until_killed(&mut self, count: usize) -> Vec<((u32, u64), u64)> {
        let mut server = self.setup.serve(&[]);
        let config = ProducerConfig::new("load").name_servers(self.setup.namesrv());
        let config = config.retry(RetryPolicy::default().retries(0)).send_timeout(Duration::from_secs(60));
        let producer = Producer::start(config.close_timeout(Duration::ZERO)).await.unwrap();
        let (mut in_flight, mut acknowledged) = (VecDeque::new(), Vec::new());
        loop {
            while acknowledged.len() < count && in_flight.len() < IN_FLIGHT {
                self.next_number += 1;
                let send = producer.enqueue(Message::new(TOPIC, body(self.next_number))).await.unwrap();
                in_flight.push_back((self.next_number, send));
            }
            let Some((number, send)) = in_flight.pop_front() else { break };
            match send.await {
                Ok(receipt) => {
                    assert_eq!(receipt.status(), SendStatus::Ok);
                    acknowledged.push(((receipt.queue().id, receipt.queue_offset()), number));
                    if acknowledged.len() == count {
                        server.kill();
                    }
                }
                Err(error) => assert!(acknowledged.len() >= count, "{error}"),
            }
        }
        producer.close().await;
        acknowledged
    }
}

fn pull_all(setup: &ServerSetup) -> Places {
    let mut places = Places::new();
    for queue_id in 0..QUEUES {
        let mut offset = first_offset(setup, queue_id);
        loop {
            let response = pull(setup, queue_id, offset);
            match response.response_code() {
                ResponseCode::SUCCESS | ResponseCode::PULL_RETRY_IMMEDIATELY => {}
                ResponseCode::PULL_NOT_FOUND => break,
                _ => panic!("a pull gave {response:?}"),
            }
            for record in Record::parse_all(&response.body).map(Result::unwrap) {
                let number = u64::from_be_bytes(*record.body.first_chunk().unwrap());
                assert!(record.queue_offset >= offset && record.body == body(number));
                places.insert((queue_id, record.queue_offset), number);
            }
            offset = response.fields.get("nextBeginOffset").unwrap().parse().unwrap();
        }
    }
    places
}

fn first_offset(setup: &ServerSetup, queue_id: u32) -> u64 {
    pull(setup, queue_id, 0).fields.get("minOffset").unwrap().parse().unwrap()
}

fn pull(setup: &ServerSetup, queue_id: u32, offset: u64) -> Frame {
    let pull = PullRequest::default()
        .group("reader")
        .topic(TOPIC)
        .queue_id(queue_id)
        .queue_offset(offset as i64)
        .max_count(32)
        .flags(PullFlags::EXPRESSION)
        .expression(Some("*"));
    ogive_tests::call(&setup.broker(), RequestCode::PULL_MESSAGE, &pull)
}

/// Sizes differ, so that files end at every kind of place.
fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(1 + (number * 37 % 200) as usize)
}

#[track_caller]
fn assert_fails(output: &Output, hint: &str) {
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(hint), "{output:?}");
}
