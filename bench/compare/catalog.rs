//! What many topics and many consumer offsets cost the broker, and how long a send waits for either.

use std::time::{Duration, Instant};
use std::{fs, thread};

use bytes::Bytes;
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::CommitOffsetRequest;
use ogive_tests::apache::eventually;

use crate::connection::{Connection, request};
use crate::growth::{LINEAR, at_sizes};
use crate::runs::{Plan, Runs, Sample};
use crate::server::{Server, Vendor};
use crate::system::CpuWatch;
use crate::table::{Bar, Row};
use crate::{TOPIC, probe, system};

const MAX_WAIT: Bar = Bar::Ceiling(10.0);
/// The topics that are not made by then count as failed. Time that grows with the square would take many minutes.
const MAKING_LIMIT: Duration = Duration::from_secs(60);
const QUEUES_PER_TOPIC: usize = 10;
/// Each group has an offset in every queue of these topics.
const TOPICS_WITH_OFFSETS: usize = 100;
/// A fifth of the default, only so that a run need not wait as long for its save.
const SAVE_SETTING: &str = "flushConsumerOffsetInterval=1000";
/// How long after its file has changed a save is taken to be over, with the second copy.
const SAVE_TAIL: Duration = Duration::from_millis(500);

pub(crate) fn topics(plan: Plan) -> Vec<Row> {
    let sizes = [10_000, 1_000].map(|count| plan.scaled(count));
    let runs = at_sizes(Plan { rounds: 3, ..plan }, &sizes, "topics", |count| {
        let server = Server::ogive();
        probe::sends_during(&server, || make_topics(&server, count))
    });
    let subject = format!("Making {} one by one", runs[0].name);
    vec![Row::new(&format!("{subject}, µs per topic"), "each_us", LINEAR, &runs), wait_row(&subject, &runs)]
}

pub(crate) fn offsets(plan: Plan) -> Vec<Row> {
    let sizes = [1_000_000, 100_000].map(|count| plan.scaled(count));
    let servers = sizes.map(server_with_offsets);
    let mut offset = 0;
    let runs = at_sizes(plan, &sizes, "offsets", |count| {
        let server = &servers[usize::from(count == sizes[1])];
        system::sync_disk();
        offset += 2;
        // The first save has no sends beside it, since they would add to the CPU time.
        let watch = CpuWatch::start(&server.processes[0]);
        commit_and_await_save(server, offset);
        let sample = Sample::default().with("each_ns", watch.elapsed().as_nanos() as f64 / count as f64);
        probe::sends_during(server, || {
            commit_and_await_save(server, offset + 1);
            sample
        })
    });
    let subject = format!("Saving {}", runs[0].name);
    vec![Row::new(&format!("{subject}, ns of CPU per offset"), "each_ns", LINEAR, &runs), wait_row(&subject, &runs)]
}

fn wait_row(subject: &str, runs: &[Runs]) -> Row {
    Row::new(&format!("{subject}, longest wait of a send, ms"), "max_ms", MAX_WAIT, runs)
}

fn make_topics(server: &Server, count: usize) -> Sample {
    let (mut connection, started, mut made) = (Connection::open(server), Instant::now(), 0);
    while made < count && started.elapsed() < MAKING_LIMIT {
        connection.make_topic(&format!("{TOPIC}-{made}"), QUEUES_PER_TOPIC);
        made += 1;
    }
    let each_us = 1e6 * started.elapsed().as_secs_f64() / made as f64;
    Sample::default().with("each_us", each_us).with("failed", (count - made) as f64)
}

fn server_with_offsets(count: usize) -> Server {
    let server = Server::start_with(Vendor::Ogive, SAVE_SETTING);
    make_topics(&server, TOPICS_WITH_OFFSETS);
    let mut connection = Connection::open(&server);
    let queues = || (0..TOPICS_WITH_OFFSETS).flat_map(|topic| (0..QUEUES_PER_TOPIC).map(move |queue| (topic, queue)));
    for group in 0..count / queues().count() {
        let commits = Vec::from_iter(queues().map(|(topic, queue)| commit(group, topic, queue, 123_456_789)));
        connection.send(&commits.concat());
        commits.iter().for_each(|_| drop(connection.receive()));
    }
    // The first change of the file may come from a save that began before the last commit.
    (0..2).for_each(|offset| commit_and_await_save(&server, offset));
    server
}

fn commit_and_await_save(server: &Server, offset: u64) {
    let file = server.store_path().join("config/consumerOffset.json");
    let modified = || fs::metadata(&file).and_then(|metadata| metadata.modified()).ok();
    let before = modified();
    Connection::open(server).call(&commit(0, 0, 0, offset));
    eventually("the offsets to be saved", || modified().filter(|&time| Some(time) != before));
    thread::sleep(SAVE_TAIL);
}

fn commit(group: usize, topic: usize, queue_id: usize, offset: u64) -> Bytes {
    let (group, topic) = (format!("group-{group}"), format!("{TOPIC}-{topic}"));
    let header = CommitOffsetRequest::default().group(&group).topic(&topic).queue_id(queue_id as u32).offset(offset);
    request(RequestCode::UPDATE_CONSUMER_OFFSET, &header, Bytes::new())
}
