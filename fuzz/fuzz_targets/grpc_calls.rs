//! Whatever a gRPC client asks, the translation makes calls that each end once, and responses from their replies.
//!
//! The input is first given to every method as it is. It is then read as a script, which survives mutation better than
//! protobuf does:
//!
//! | Line | Meaning |
//! |---|---|
//! | A method, a space, and its fields | A request. A field is its tag and then `=NUMBER,` or `"TEXT"` or `{FIELDS}` |
//! | `wait MILLISECONDS` | Time passes, and the store runs |
//! | `cancel` | The oldest open call is cancelled |
//! | `connect` | Further requests go on a new connection |
//!
//! The texts `H` and `X` stand for the last handle and the last transaction id that the broker has given out.

#![no_main]

use std::collections::BTreeMap;
use std::iter;
use std::slice::Iter;
use std::time::Duration;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use ogive_core::broker::call::{CallError, Reply, Ticket};
use ogive_fuzz::TestBroker;
use ogive_grpc::translate::{Metadata, Method, Responder, translate};

/// Longer than a receive waits.
const LONGEST_WAIT: Duration = Duration::from_secs(61);

#[derive(Default)]
struct Client {
    broker: TestBroker,
    /// The result of each call, once it has ended.
    results: BTreeMap<Ticket, Option<Result<Reply, CallError>>>,
    requests: Vec<(Vec<Ticket>, Responder)>,
    handle: String,
    transaction_id: String,
}

fuzz_target!(|input: &[u8]| {
    let mut client = Client::default();
    for &(method, _) in Method::ALL {
        client.request(method, Bytes::copy_from_slice(input));
    }
    for line in input.split(|&byte| byte == b'\n').take(100) {
        let mut bytes = line.iter();
        match &*take_until(&mut bytes, b' ') {
            b"wait" => client.wait(Duration::from_millis(number(bytes.as_slice()) % 100_000)),
            b"cancel" => client.cancel(),
            b"connect" => client.broker.reconnect(),
            word => {
                if let Some(&(method, _)) = Method::ALL.iter().find(|(_, name)| name.as_bytes() == word) {
                    client.request(method, client.encode(&mut bytes, 0).into());
                }
            }
        }
    }
    client.wait(LONGEST_WAIT);
    assert!(client.requests.is_empty(), "no reply to {:?}", client.requests);
    client.broker.finish();
});

impl Client {
    fn request(&mut self, method: Method, request: Bytes) {
        let metadata = Metadata::read(|key| (key == "x-mq-client-id").then_some("fuzz"));
        let (calls, responder) = translate(method, &metadata, request);
        let (broker, now, connection) = self.broker.parts();
        let tickets =
            Vec::from_iter(calls.into_iter().map(|call| broker.call(now, connection, metadata.client(), call)));
        self.results.extend(tickets.iter().map(|&ticket| (ticket, None)));
        self.requests.push((tickets, responder));
        self.wait(Duration::ZERO);
    }

    fn cancel(&mut self) {
        let (broker, now, _) = self.broker.parts();
        for ticket in self.requests.drain(..self.requests.len().min(1)).flat_map(|(tickets, _)| tickets) {
            self.results.remove(&ticket);
            broker.cancel_call(now, ticket);
        }
    }

    fn wait(&mut self, duration: Duration) {
        self.broker.wait(duration);
        while let Some((ticket, result)) = self.broker.parts().0.poll_reply() {
            match &result {
                Ok(Reply::Received(received)) => self.handle = received.get(0).map(|it| it.1).unwrap_or_default(),
                Ok(Reply::Handle(handle)) => self.handle.clone_from(handle),
                Ok(Reply::Stored(receipts)) => {
                    self.transaction_id = receipts[0].transaction_id.clone().unwrap_or_default()
                }
                _ => {}
            }
            let slot = self.results.get_mut(&ticket).expect("a cancelled call has no reply");
            assert!(slot.replace(result).is_none(), "a call has ended twice");
        }
        let has_ended = |(tickets, _): &mut (Vec<Ticket>, _)| tickets.iter().all(|it| self.results[it].is_some());
        for (tickets, responder) in Vec::from_iter(self.requests.extract_if(.., has_ended)) {
            let results = tickets.iter().filter_map(|ticket| self.results.remove(ticket)?).collect();
            // A status, 32 messages and the time.
            assert!(responder.respond(results, Duration::ZERO).count() <= 34);
        }
    }

    /// Encodes fields as protobuf, up to the `}` that ends them.
    fn encode(&self, text: &mut Iter<'_, u8>, depth: u32) -> Vec<u8> {
        let mut encoded = Vec::new();
        loop {
            let (digits, rest) = text.as_slice().split_at(text.clone().take_while(|it| it.is_ascii_digit()).count());
            let key = (number(digits) % 32) << 3;
            *text = rest.iter();
            let value = match text.next() {
                Some(b'=') => {
                    encoded.extend(varint(key).chain(varint(number(&take_until(text, b',')))));
                    continue;
                }
                Some(b'"') => match &*take_until(text, b'"') {
                    b"H" => self.handle.clone().into(),
                    b"X" => self.transaction_id.clone().into(),
                    other => other.to_vec(),
                },
                Some(b'{') if depth < 8 => self.encode(text, depth + 1),
                _ => return encoded,
            };
            encoded.extend(varint(key | 2).chain(varint(value.len() as u64)).chain(value));
        }
    }
}

fn take_until(bytes: &mut Iter<'_, u8>, end: u8) -> Vec<u8> {
    bytes.copied().take_while(|&byte| byte != end).collect()
}

fn number(digits: &[u8]) -> u64 {
    String::from_utf8_lossy(digits).parse().map_or(0, i64::cast_unsigned)
}

fn varint(number: u64) -> impl Iterator<Item = u8> {
    let parts = iter::successors(Some(number), |&rest| (rest >= 0x80).then_some(rest >> 7));
    parts.map(|rest| rest as u8 & 0x7F | u8::from(rest >= 0x80) << 7)
}
