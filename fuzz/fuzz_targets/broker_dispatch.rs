//! Whatever a broker is asked, it answers each request once, comes to rest, and starts again on what it has saved.
//!
//! The input is a script, which survives mutation better than frames do. Each line has parts between tabs:
//!
//! | Line | Meaning |
//! |---|---|
//! | `CODE`, any `key=value`, then `\|` and a body if it has one | A request |
//! | `wait`, `MILLISECONDS` | Time passes, and the store runs |
//! | `connect` | Further requests go on a new connection |
//! | `crash` | A new broker starts on what the store has |

#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use ogive_core::broker::{Broker, BrokerConfig, Event};
use ogive_core::storage::MemoryStore;
use ogive_core::wire::{Decoder, Encoding, FieldWriter, Frame, Head, RequestCode, WriteFields};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

/// Longer than a pull is parked, and than a client gets to answer the broker.
const LONGEST_WAIT: Duration = Duration::from_secs(61);

fuzz_target!(|input: &[u8]| {
    let now = Now::new(Duration::ZERO, Duration::from_secs(1_750_000_000));
    let mut rig = Rig::new(now, config().memory_store(1 << 20));
    for (opaque, line) in (0..).zip(input.split(|&byte| byte == b'\n')).take(200) {
        let body_at = line.windows(2).position(|pair| pair == b"\t|");
        let (header, body) = body_at.map_or((line, &[][..]), |at| (&line[..at], &line[at + 2..]));
        let header = String::from_utf8_lossy(header);
        match header.split_once('\t').unwrap_or((&header, "")) {
            ("wait", millis) => rig.wait(Duration::from_millis(millis.parse::<u16>().unwrap_or(0).into())),
            ("connect", _) => rig.client = connect(&mut rig.broker, rig.now),
            ("crash", _) => rig = Rig::new(rig.now, rig.store),
            (code, fields) => {
                let head = Head::request(Encoding::Binary, RequestCode(code.parse().unwrap_or(0)), opaque);
                rig.ask(&Frame::new(head, &Pairs(fields)).with_body(body.to_vec()));
            }
        }
    }
    rig.wait(LONGEST_WAIT);
    assert!(rig.unanswered.values().all(BTreeSet::is_empty), "no answer to {:?}", rig.unanswered);

    rig.broker.close(rig.now);
    rig.wait(Duration::from_secs(3));
    assert!(std::iter::from_fn(|| rig.broker.poll_event()).any(|event| event == Event::Closed));
    Rig::new(rig.now, rig.store).wait(Duration::ZERO);
});

struct Rig {
    broker: Broker,
    store: MemoryStore,
    now: Now,
    client: ConnectionId,
    unanswered: BTreeMap<ConnectionId, BTreeSet<i32>>,
}

impl Rig {
    fn new(now: Now, store: MemoryStore) -> Self {
        let mut broker = Broker::new(config(), store.recovered(), now, 1).expect("it can read what it has saved");
        Self { client: connect(&mut broker, now), broker, store, now, unanswered: BTreeMap::new() }
    }

    fn ask(&mut self, request: &Frame) {
        self.unanswered.entry(self.client).or_default().insert(request.head.opaque);
        self.broker.handle_bytes(self.now, self.client, request.encode());
    }

    fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.settle();
        while let Some(deadline) = self.broker.poll_timeout().filter(|&deadline| deadline <= end.monotonic) {
            self.now += deadline.duration_since(self.now.monotonic);
            self.broker.handle_timeout(self.now);
            self.settle();
        }
        self.now = end;
    }

    fn settle(&mut self) {
        loop {
            if let Some(action) = self.broker.poll_action() {
                match action {
                    Action::Transmit(connection) => while self.transmit(connection) {},
                    Action::Close(connection) => {
                        self.unanswered.remove(&connection);
                        if connection == self.client {
                            self.client = connect(&mut self.broker, self.now);
                        }
                    }
                    Action::Connect { address, .. } => panic!("a request made the broker dial {address:?}"),
                    Action::PauseReading(_) | Action::ResumeReading(_) => {}
                }
            } else if let Some(batch) = self.broker.poll_storage() {
                self.store.submit(batch).for_each(|completion| self.broker.handle_storage(self.now, completion));
            } else {
                return;
            }
        }
    }

    fn transmit(&mut self, connection: ConnectionId) -> bool {
        let mut chunks = Vec::new();
        self.broker.poll_transmit(self.now, connection, &mut chunks);
        let (mut bytes, mut decoder) = (Bytes::from(chunks.concat()), Decoder::default());
        self.broker.handle_written(self.now, connection, bytes.len());
        while !bytes.is_empty() {
            let Frame { head, .. } = decoder.decode(&mut bytes).unwrap().expect("the frame is whole");
            let was_open = |open: &mut BTreeSet<_>| open.remove(&head.opaque);
            assert!(!head.is_response() || self.unanswered.get_mut(&connection).is_some_and(was_open), "{head:?}");
        }
        !chunks.is_empty()
    }
}

struct Pairs<'a>(&'a str);

impl WriteFields for Pairs<'_> {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.0.split('\t').filter_map(|pair| pair.split_once('=')).for_each(|(key, value)| writer.text(key, value));
    }
}

fn config() -> BrokerConfig {
    BrokerConfig::default().with_sql_filters(true).with_max_transaction_checks(2)
}

fn connect(broker: &mut Broker, now: Now) -> ConnectionId {
    let (local, peer) = (([127, 0, 0, 1], 10_911).into(), ([127, 0, 0, 1], 50_000).into());
    broker.handle_accepted(now, Addresses { local, peer })
}
