//! The requests of Apache's SDKs, encoded. The numbers are those of the fields in `apache.rocketmq.v2`.

use std::net::SocketAddr;
use std::process;
use std::time::UNIX_EPOCH;

use crate::protobuf::Writer;

pub(crate) const MESSAGES_PER_RECEIVE: usize = 32;
/// Apache's proxy takes no shorter wait.
const WAIT_SECONDS: u64 = 5;
const INVISIBLE_SECONDS: u64 = 60;

pub(crate) fn query_route(address: SocketAddr, topic: &str) -> Writer {
    new().bytes(1, resource(topic)).bytes(2, endpoints(address))
}

pub(crate) fn producer_settings(address: SocketAddr, topic: &str) -> Writer {
    let publishing = new().bytes(1, resource(topic));
    new().bytes(2, settings(address).number(1, 1).bytes(5, publishing))
}

pub(crate) fn consumer_settings(address: SocketAddr, topic: &str, group: &str) -> Writer {
    let entry = new().bytes(1, resource(topic)).bytes(2, any_tag());
    let subscription = new().bytes(1, resource(group)).bytes(2, entry).bytes(5, seconds(WAIT_SECONDS));
    new().bytes(2, settings(address).number(1, 3).bytes(6, subscription))
}

/// `queue` is an encoded queue of the route.
pub(crate) fn receive(group: &str, queue: &[u8]) -> Writer {
    let source = new().bytes(1, resource(group)).bytes(2, queue).bytes(3, any_tag());
    source.number(4, MESSAGES_PER_RECEIVE as u64).bytes(5, seconds(INVISIBLE_SECONDS)).bytes(7, seconds(WAIT_SECONDS))
}

/// What every acknowledgement of one consumer starts with.
pub(crate) struct Acks(Writer);

impl Acks {
    pub(crate) fn new(topic: &str, group: &str) -> Self {
        Self(new().bytes(1, resource(group)).bytes(2, resource(topic)))
    }

    pub(crate) fn of(&self, message_id: &[u8], handle: &[u8]) -> Writer {
        let with_room = || Writer(Vec::with_capacity(256));
        let mut request = with_room();
        request.0.extend(&self.0.0);
        request.bytes(3, with_room().bytes(1, message_id).bytes(2, handle))
    }
}

/// One send, in which only the message's id changes.
pub(crate) struct Sends {
    request: Writer,
    serial: u32,
}

impl Sends {
    pub(crate) fn new(topic: &str, body_bytes: usize) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let id = format!("01{:016X}{:08X}00000000", process::id(), now as u32);
        let body = Vec::from_iter((0..body_bytes).map(|index| index as u8));
        // The encoding is the identity, and the type is normal.
        let properties = new().bytes(1, "tag").number(5, 1).number(6, 1).bytes(7, seconds(now)).bytes(8, "localhost");
        // The id goes last, so that its serial number is the end of the request.
        let message = new().bytes(1, resource(topic)).bytes(4, body).bytes(3, properties.bytes(3, id));
        Self { request: new().bytes(1, message), serial: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.request.0.len()
    }

    pub(crate) fn next(&mut self) -> &[u8] {
        self.serial += 1;
        *self.request.0.last_chunk_mut().expect("it ends in an id") = hex(self.serial);
        &self.request.0
    }
}

pub(crate) fn hex(number: u32) -> [u8; 8] {
    std::array::from_fn(|index| b"0123456789ABCDEF"[(number >> (28 - 4 * index)) as usize & 15])
}

fn settings(address: SocketAddr) -> Writer {
    let user_agent = new().number(1, 1).bytes(2, "5.2.2").bytes(3, "load").bytes(4, "localhost");
    new().bytes(2, endpoints(address)).bytes(4, seconds(3)).bytes(7, user_agent)
}

fn endpoints(address: SocketAddr) -> Writer {
    let host_and_port = new().bytes(1, address.ip().to_string()).number(2, address.port().into());
    new().number(1, if address.is_ipv4() { 1 } else { 2 }).bytes(2, host_and_port)
}

fn resource(name: &str) -> Writer {
    new().bytes(2, name)
}

fn any_tag() -> Writer {
    new().number(1, 1).bytes(2, "*")
}

/// A duration or a timestamp.
fn seconds(seconds: u64) -> Writer {
    new().number(1, seconds)
}

fn new() -> Writer {
    Writer::default()
}
