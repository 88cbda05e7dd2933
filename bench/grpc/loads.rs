//! The loads. Each starts as an SDK does, with a route and its settings, and counts only what the server confirms.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::Result;
use crate::connection::{Call, Connection, Method};
use crate::protobuf::{Writer, field, number};
use crate::requests::{self, Acks, MESSAGES_PER_RECEIVE, Sends};

const OK: u64 = 20_000;
const NOTHING_FOUND: u64 = 40_401;
/// One for each queue, since Apache's broker passes over a queue that another receive is reading.
const MAX_RECEIVES: usize = 4;
/// The most messages that are asked for, or whose acknowledgements are not answered.
const WINDOW: usize = 256;

/// A load ends at whichever of these comes first.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) count: usize,
    pub(crate) time: Duration,
}

pub(crate) fn route(address: &str, topic: &str) -> Result<()> {
    let address = address.parse()?;
    let answer = Connection::open(address)?.call(Method::QueryRoute, &requests::query_route(address, topic).0)?;
    println!("status={}", status(&answer).ok_or("the call has ended without a status")?.0);
    Ok(())
}

pub(crate) fn send(address: &str, topic: &str, in_flight: usize, body_bytes: usize, limit: Limit) -> Result<()> {
    let address = address.parse()?;
    let (mut connection, _) = connect(address, topic, &requests::producer_settings(address, topic))?;
    let (mut sends, mut counts, mut sent_count) = (Sends::new(topic, body_bytes), Counts::start(), 0);
    loop {
        let wanted = if counts.started.elapsed() < limit.time { limit.count } else { sent_count };
        if counts.answered() == wanted {
            counts.print();
            return Ok(());
        }
        while sent_count < wanted.min(counts.answered() + in_flight) && connection.has_room(sends.len()) {
            connection.start(Method::SendMessage, sends.next());
            sent_count += 1;
        }
        connection.exchange()?.iter().for_each(|call| counts.add(call));
    }
}

pub(crate) fn receive(address: &str, topic: &str, group: &str, limit: Limit) -> Result<()> {
    let address = address.parse()?;
    let (mut connection, queue) = connect(address, topic, &requests::consumer_settings(address, topic, group))?;
    let (receive, acks) = (requests::receive(group, &queue).0, Acks::new(topic, group));
    let (mut unsent_acks, mut counts) = (VecDeque::<Writer>::new(), Counts::start());
    let (mut receive_count, mut message_count) = (0, 0);
    while counts.answered() < limit.count && counts.started.elapsed() < limit.time {
        while let Some(ack) = unsent_acks.front().filter(|ack| connection.has_room(ack.0.len())) {
            connection.start(Method::AckMessage, &ack.0);
            unsent_acks.pop_front();
        }
        while receive_count < MAX_RECEIVES
            && (receive_count + 1) * MESSAGES_PER_RECEIVE + message_count - counts.answered() <= WINDOW
            && connection.has_room(receive.len())
        {
            connection.start(Method::ReceiveMessage, &receive);
            receive_count += 1;
        }
        for call in connection.exchange()? {
            if call.method == Method::AckMessage {
                counts.add(&call);
                continue;
            }
            receive_count -= 1;
            if !matches!(status(&call), Some((NOTHING_FOUND, _))) {
                check(&call).map_err(|failure| format!("a receive has failed: {failure}"))?;
            }
            for message in call.responses().filter_map(|response| field(response, 2)) {
                let property = |number| field(field(message, 3)?, number);
                let (id, handle) = property(3).zip(property(12)).ok_or("a message has no id or no handle")?;
                unsent_acks.push_back(acks.of(id, handle));
                message_count += 1;
            }
        }
    }
    counts.print();
    Ok(())
}

/// Also returns the first queue of the topic's route, encoded.
fn connect(address: SocketAddr, topic: &str, settings: &Writer) -> Result<(Connection, Vec<u8>)> {
    let mut connection = Connection::open(address)?;
    let route = connection.call(Method::QueryRoute, &requests::query_route(address, topic).0)?;
    check(&route).map_err(|failure| format!("{topic} has no route: {failure}"))?;
    let queue = route.responses().find_map(|response| field(response, 2)).ok_or("the route has no queue")?;
    check(&connection.call(Method::Telemetry, &settings.0)?)
        .map_err(|failure| format!("the settings were refused: {failure}"))?;
    Ok((connection, queue.to_vec()))
}

/// The code and the text of a call's status.
fn status(call: &Call) -> Option<(u64, &[u8])> {
    let status = call.responses().find_map(|response| field(response, 1))?;
    Some((number(status, 1)?, field(status, 2).unwrap_or_default()))
}

fn check(call: &Call) -> Result<()> {
    match status(call) {
        Some((OK, _)) => Ok(()),
        Some((code, text)) => Err(format!("{code} {}", text.escape_ascii()).into()),
        None => Err("the call has ended without a status".into()),
    }
}

struct Counts {
    started: Instant,
    ok: usize,
    failed: usize,
}

impl Counts {
    fn start() -> Self {
        Self { started: Instant::now(), ok: 0, failed: 0 }
    }

    fn add(&mut self, call: &Call) {
        match check(call) {
            Ok(()) => self.ok += 1,
            Err(failure) => {
                if self.failed == 0 {
                    eprintln!("the first failure: {failure}");
                }
                self.failed += 1;
            }
        }
    }

    fn answered(&self) -> usize {
        self.ok + self.failed
    }

    fn print(&self) {
        let Self { started, ok, failed } = *self;
        println!("ok={ok} failed={failed} per_second={}", ok as f64 / started.elapsed().as_secs_f64());
    }
}
