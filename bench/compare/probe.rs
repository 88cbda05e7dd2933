//! Light sends at a fixed rate, which show how long other work keeps a broker from answering.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_core::wire::commands::SendRequest;
use ogive_core::wire::{RequestCode, ShortKeys};

use crate::BODY_BYTES;
use crate::connection::{Connection, request};
use crate::runs::Sample;
use crate::server::Server;

const TOPIC: &str = "probe";
const INTERVAL: Duration = Duration::from_millis(1);

/// Sends pre-encoded messages for as long as `work` runs, and adds `p50_us`, `p99_us` and `max_ms` to its figures. No
/// send waits for an answer, and a latency counts from when the send was due. So a stall shows in all that it holds up.
pub(crate) fn sends_during(server: &Server, work: impl FnOnce() -> Sample + Send) -> Sample {
    let header = SendRequest::default().producer_group(TOPIC).topic(TOPIC).properties(Some("WAIT\u{1}true"));
    let send = request(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header), Bytes::from(vec![7; BODY_BYTES]));
    let mut connection = Connection::open(server);
    connection.make_topic(TOPIC, 1);
    connection.call(&send);

    let (sample, mut latencies) = thread::scope(|scope| {
        let (sent, due_times) = mpsc::channel::<Instant>();
        let mut answers = connection.second_handle();
        // The broker answers one connection's sends in their order.
        let timer = scope.spawn(move || {
            let latency = |due: Instant| {
                answers.receive();
                due.elapsed()
            };
            Vec::from_iter(due_times.into_iter().map(latency))
        });

        let (work, mut due) = (scope.spawn(work), Instant::now());
        // The sends that are overdue when the work ends count too.
        while !work.is_finished() || due.elapsed() > INTERVAL {
            due += INTERVAL;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            connection.send(&send);
            sent.send(due).expect("every send so far has succeeded");
        }
        drop(sent);
        (work.join().expect("the work ends well"), timer.join().expect("every send succeeds"))
    });

    latencies.sort();
    let seconds = |share: f64| latencies[((latencies.len() - 1) as f64 * share) as usize].as_secs_f64();
    sample.with("p50_us", 1e6 * seconds(0.5)).with("p99_us", 1e6 * seconds(0.99)).with("max_ms", 1e3 * seconds(1.0))
}
