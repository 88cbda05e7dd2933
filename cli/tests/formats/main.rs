//! The data directories of every format so far, each in a folder with its number, open whole.
//!
//! `OGIVE_SAVE_FORMAT=1 cargo test -p ogive --test formats` adds the folder of a new format.

#[path = "../support/mod.rs"]
mod support;
mod write;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, future};

use ogive_core::message::Record;
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::PopRequest;
use ogive_tests::ServerSetup;
use ogive_tests::apache::scratch_dir;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::admin::NewTopic;
use ogive_tokio::consumer::Sharing;
use ogive_tokio::{
    Admin, AdminConfig, Consumer, ConsumerConfig, Decision, Message, Position, Producer, ProducerConfig,
};

const WRITTEN_AT: Duration = Duration::from_secs(1_000_000_000);
const CURRENT_FORMAT: u32 = 2;
const LOG_FILE_SIZE: u64 = 4096;

/// What each topic holds once all that was pending has come. A message's body is its key too.
const MESSAGES: [(&str, &[&str]); 3] = [
    ("orders", &["consumed", "sent-back", "unread", "第二个队列", "synced", "unsynced"]),
    ("later", &["delay-delivered", "timer-delivered", "delay-pending", "timer-pending"]),
    ("payments", &["committed", "open"]),
];

#[test]
fn every_committed_directory_opens_whole() {
    let formats = Vec::from_iter((1..).map(committed).take_while(|folder| folder.exists()));
    assert!(formats.len() >= CURRENT_FORMAT as usize);
    formats.iter().for_each(|folder| assert_opens_whole(folder));
}

#[test]
fn a_directory_written_now_opens_whole_and_its_format_has_a_committed_one() {
    let data = scratch_dir();
    write::write_directory(&data);
    assert_opens_whole(&data);

    let format = format_of(&data);
    if !committed(format).exists() {
        assert!(
            env::var_os("OGIVE_SAVE_FORMAT").is_some(),
            "format {format} is new: run this with OGIVE_SAVE_FORMAT=1"
        );
        copy_files(&data, &committed(format));
    }
}

#[test]
fn a_later_format_stops_the_start() {
    let setup = setup(&scratch_dir());
    copy_files(&committed(1), setup.config.data());
    fs::write(setup.config.data().join("ogive/format"), "999\n").unwrap();
    let refused = setup.command().output().unwrap();
    let error = String::from_utf8_lossy(&refused.stderr);
    assert!(refused.status.code() == Some(1) && error.contains("is in format 999"), "{error}");
}

fn committed(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}"))
}

fn format_of(data: &Path) -> u32 {
    fs::read_to_string(data.join("ogive/format")).unwrap().trim().parse().unwrap()
}

fn pop_request() -> PopRequest<'static> {
    PopRequest::default().group("workers").topic("orders").max_count(32).invisible_ms(600_000)
}

/// Small files, which never expire.
fn setup(data: &Path) -> ServerSetup {
    let mut setup = ServerSetup::new(support::ogive);
    setup.config = setup
        .config
        .data_dir(data)
        .set("mappedFileSizeCommitLog", LOG_FILE_SIZE)
        .set("mappedFileSizeConsumeQueue", 40)
        .set("maxHashSlotNum", 7)
        .set("maxIndexNum", 24)
        .set("deleteWhen", "")
        .set("diskMaxUsedSpaceRatio", 100);
    setup
}

/// Leaves empty folders out, as git does.
fn copy_files(from: &Path, to: &Path) {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(to, fs::read(from).unwrap()).unwrap();
        return;
    }
    for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
        copy_files(&from.join(&name), &to.join(&name));
    }
}

fn assert_opens_whole(original: &Path) {
    let setup = setup(&scratch_dir());
    copy_files(original, setup.config.data());
    let verified = setup.store(&["verify"]);
    assert!(verified.status.success(), "{verified:?}");

    let mut server = setup.serve(&[]);
    let value =
        ogive_tests::call(&setup.namesrv(), RequestCode::GET_KV_CONFIG, &[("namespace", "shop"), ("key", "city")]);
    assert_eq!(value.fields.get("value"), Some("杭州"));
    block_on_tokio(async {
        let admin = Admin::start(AdminConfig::new(setup.namesrv())).await.unwrap();
        assert_settings(&admin).await;
        assert_messages(&admin, &setup.namesrv()).await;
        assert_group_goes_on(&setup.namesrv()).await;
    });
    if format_of(original) >= 2 {
        assert_unacknowledged_come_again(&setup.broker());
    }
    assert!(server.stop().success());
    assert_eq!(format_of(setup.config.data()), CURRENT_FORMAT);

    // Rebuilding the queues or the index would hide that their files can no longer be read.
    let output = server.output();
    let mut complaints = output.lines().filter(|line| !line.contains("INFO") && !line.contains("ignoring a setting"));
    assert!(complaints.next().unwrap().contains("cutting an unsynced tail") && complaints.next().is_none(), "{output}");
}

async fn assert_settings(admin: &Admin) {
    assert_eq!(queue_ends(admin, "orders").await, [3, 3]);
    assert_eq!(admin.describe_group("billing").await.unwrap().max_retries, 5);
    let lag = admin.lag("billing", Some("orders")).await.unwrap();
    assert_eq!(Vec::from_iter(lag.iter().map(|queue| queue.committed)), [2, 0]);

    assert!(admin.describe_topic("gone").await.is_err());
    admin.create_topic(NewTopic::new("gone").queue_count(1)).await.unwrap();
    assert_eq!(queue_ends(admin, "gone").await, [0]);
}

async fn assert_messages(admin: &Admin, name_server: &str) {
    let asked = Arc::new(Mutex::new(BTreeSet::new()));
    let note = asked.clone();
    let commit = move |half: Message| {
        note.lock().unwrap().insert(half.into_body());
        future::ready(Decision::Commit)
    };
    let config = ProducerConfig::new("shop").name_servers(name_server).topics(["payments"]);
    let producer = Producer::builder(config).checker(1, commit).start().await.unwrap();

    for (topic, bodies) in MESSAGES {
        let config = ConsumerConfig::new("all").name_servers(name_server).sharing(Sharing::Broadcasting);
        let expected = bodies.iter().map(|&body| (body.into(), 0)).collect();
        assert_eq!(
            receive(config.subscribe_tags(topic, "tag").start_at(Position::First), bodies.len()).await,
            expected
        );
    }
    producer.close().await;
    assert_eq!(Vec::from_iter(asked.lock().unwrap().clone()), ["open"]);

    for (topic, bodies) in MESSAGES {
        assert_eq!(queue_ends(admin, topic).await.iter().sum::<u64>(), bodies.len() as u64, "{topic} has copies");
        for &body in bodies {
            let found = admin.find_by_key(topic, body).await.unwrap();
            assert!(found.len() == 1 && found[0].body == body, "the key {body} gives {found:?}");
            let is_new = found[0].store_ms > (WRITTEN_AT + Duration::from_secs(60)).as_millis() as i64;
            assert_eq!(is_new, body.ends_with("-pending") || body == "open", "{found:?}");
        }
    }
}

async fn assert_group_goes_on(name_server: &str) {
    let expected = [("sent-back", 1), ("unread", 0), ("第二个队列", 0), ("synced", 0), ("unsynced", 0)];
    let config = ConsumerConfig::new("billing").name_servers(name_server).subscribe("orders");
    assert_eq!(receive(config, expected.len()).await, expected.map(|(body, retries)| (body.into(), retries)).into());
}

fn assert_unacknowledged_come_again(broker: &str) {
    let response = ogive_tests::call(broker, RequestCode::POP_MESSAGE, &pop_request().wait_ms(30_000));
    let popped = Record::parse_all(&response.body).map(Result::unwrap).map(|it| (it.body, it.reconsume_times));
    assert_eq!(Vec::from_iter(popped), [(&b"consumed"[..], 1), (&b"unread"[..], 1)]);
}

/// The body and the count of retries of so many messages.
async fn receive(config: ConsumerConfig, count: usize) -> BTreeSet<(String, u32)> {
    let (consumer, mut received) = (Consumer::start(config).await.unwrap(), BTreeSet::new());
    for _ in 0..count {
        let message = consumer.receive().await.unwrap().unwrap();
        received.insert((String::from_utf8(message.body().to_vec()).unwrap(), message.retries()));
        message.acknowledge();
    }
    consumer.close().await.unwrap();
    received
}

async fn queue_ends(admin: &Admin, topic: &str) -> Vec<u64> {
    admin.describe_topic(topic).await.unwrap().queues.iter().map(|queue| queue.end).collect()
}
