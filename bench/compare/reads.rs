//! The latency of sends while the broker reads for others, beside that of the same sends alone.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::{PullFlags, PullRequest, PullResponse, QueryMessageRequest};

use crate::client::Blast;
use crate::connection::{Connection, request};
use crate::runs::{Plan, Sample};
use crate::server::Server;
use crate::table::{Bar, Row};
use crate::{TOPIC, probe, system};

const BACKLOG: usize = 2_000_000;
/// As many as a blast fills.
const QUEUES: usize = 4;
const READERS: usize = 8;
const SEARCHES: usize = 64;
/// What Java's consumer asks for.
const MESSAGES_PER_PULL: u64 = 32;
/// What `mqadmin` asks for.
const MESSAGES_PER_SEARCH: i32 = 64;
/// Every message of the backlog has this key, so each search has as much to read as it may.
const KEY: &str = "order-17";
const KEY_PROPERTY: &str = "KEYS=order-17";
const DURATION: Duration = Duration::from_secs(3);

const ALONE: &str = "Alone";
const COLD: &str = "Beside readers";
const SEARCHED: &str = "Beside searches";

pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let (server, backlog) = (Server::ogive(), plan.scaled(BACKLOG));
    server.fill(Blast { property: Some(KEY_PROPERTY), ..Blast::USUAL }, backlog);
    let runs = plan.interleave(&[ALONE, COLD, SEARCHED], |&name| {
        system::sync_disk();
        if name == COLD {
            system::drop_cached_pages(&server.store_path().join("commitlog"));
        }
        probe::sends_during(&server, || match name {
            COLD => read_backlog(&server, backlog),
            SEARCHED => search(&server),
            _ => {
                thread::sleep(DURATION);
                Sample::default()
            }
        })
    });
    let [alone, cold, searched] = &runs[..] else { unreachable!("there are three contestants") };
    let readers = format!("{READERS} readers of a cold backlog");
    let searches = format!("{SEARCHES} searches by key");
    let mut rows = Vec::new();
    for (work, unit, runs) in [(readers, "messages", cold), (searches, "searches", searched)] {
        rows.extend([
            Row::new(&format!("Sends beside {work}, median, µs"), "p50_us", Bar::None, [runs, alone]),
            Row::new(&format!("Sends beside {work}, p99, µs"), "p99_us", Bar::Within(2.0), [runs, alone]),
            // Sends must not be quick merely because the reads are held back.
            Row::new(&format!("Those {work}, {unit} per second"), "per_second", Bar::None, [runs]),
        ]);
    }
    rows
}

/// Each reader has its own stretch of the log, so that none brings pages into the cache for another.
fn read_backlog(server: &Server, backlog: usize) -> Sample {
    let stretch = (backlog / QUEUES / READERS) as u64;
    let started = Instant::now();
    let read = |reader: usize| {
        let (mut connection, first) = (Connection::open(server), reader as u64 * stretch);
        let mut offset = first;
        while offset + MESSAGES_PER_PULL <= first + stretch && started.elapsed() < DURATION {
            let response = connection.call(&pull((reader % QUEUES) as u32, offset));
            offset = response.fields.parse::<PullResponse>().expect("the response to a pull").next_offset;
        }
        offset - first
    };
    let count: u64 = thread::scope(|scope| {
        let readers = Vec::from_iter((0..READERS).map(|reader| scope.spawn(move || read(reader))));
        readers.into_iter().map(|reader| reader.join().expect("a reader ends well")).sum()
    });
    Sample::default().with("per_second", count as f64 / started.elapsed().as_secs_f64())
}

fn pull(queue_id: u32, offset: u64) -> Bytes {
    let header = PullRequest::default()
        .group("cold")
        .topic(TOPIC)
        .queue_id(queue_id)
        .queue_offset(offset.cast_signed())
        .max_count(MESSAGES_PER_PULL as i32)
        .flags(PullFlags::EXPRESSION)
        .expression(Some("*"));
    request(RequestCode::PULL_MESSAGE, &header, Bytes::new())
}

/// One thread keeps a search in flight on each connection.
fn search(server: &Server) -> Sample {
    let header = QueryMessageRequest::default().topic(TOPIC).key(KEY).max_count(MESSAGES_PER_SEARCH).end_ms(i64::MAX);
    let query = request(RequestCode::QUERY_MESSAGE, &header, Bytes::new());
    let mut connections = Vec::from_iter((0..SEARCHES).map(|_| Connection::open(server)));
    let (started, mut count) = (Instant::now(), 0);
    connections.iter_mut().for_each(|connection| connection.send(&query));
    while started.elapsed() < DURATION {
        for connection in &mut connections {
            connection.receive();
            connection.send(&query);
        }
        count += SEARCHES;
    }
    let per_second = count as f64 / started.elapsed().as_secs_f64();
    connections.iter_mut().for_each(|connection| drop(connection.receive()));
    Sample::default().with("per_second", per_second)
}
