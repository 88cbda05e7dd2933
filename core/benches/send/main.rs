//! Each stage of a send of 1 KiB, without sockets or a disk: `cargo bench -p ogive-core`.

mod broker;
mod codec;
mod producer;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use bytes::Bytes;
use ogive_core::wire::commands::{SendRequest, SendResponse};
use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode, ShortKeys};
use ogive_core::{Action, Addresses, ConnectionId, Instant, Machine, Now};

/// How many sends a step of a machine handles.
const IN_FLIGHT: usize = 256;
/// The steps that grow a machine's buffers and tables before one is timed.
const WARM_STEPS: usize = 8;
const NOW: Now = Now { monotonic: Instant::START, unix_ms: 1_700_000_000_000 };
const HOST: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10_911));
const ADDRESSES: Addresses = Addresses { local: HOST, peer: HOST };
const BODY: &[u8] = &[7; 1024];

fn send_request() -> SendRequest<'static> {
    SendRequest::default()
        .producer_group("load")
        .topic("load")
        .template_topic(Some("TBW102"))
        .template_queue_count(4)
        .born_ms(NOW.unix_ms)
        .properties(Some("UNIQ_KEY\u{1}7F000001FC76CFC931074B5720840001\u{2}WAIT\u{1}true\u{2}TAGS\u{1}tag"))
        .reconsume_times(Some(0))
        .unit_mode(Some(false))
        .batch(Some(false))
}

fn send_response() -> SendResponse<'static> {
    SendResponse::default()
        .offset_ids("7F00000100002A9F0000000012345678")
        .queue_offset(123_456)
        .region(Some("DefaultRegion"))
        .trace_on(Some(true))
}

fn main() {
    divan::main();
}

fn request_head(encoding: Encoding, opaque: i32) -> Head {
    Head::request(encoding, RequestCode::SEND_MESSAGE_V2, opaque)
}

fn encode_request(head: Head, request: SendRequest<'_>) -> Bytes {
    Frame::new(head, &ShortKeys(request)).with_body(BODY).encode()
}

/// Sockets that connect at once and take every byte.
#[derive(Default)]
struct Sockets(BTreeMap<ConnectionId, Vec<Bytes>>);

impl Sockets {
    fn serve(&mut self, machine: &mut impl Machine) {
        while let Some(action) = machine.poll_action() {
            match action {
                Action::Connect { connection, .. } => machine.handle_connected(NOW, connection, ADDRESSES),
                Action::Transmit(connection) => loop {
                    let chunks = self.0.entry(connection).or_default();
                    let before = chunks.len();
                    machine.poll_transmit(NOW, connection, chunks);
                    match chunks[before..].iter().map(Bytes::len).sum() {
                        0 => break,
                        count => machine.handle_written(NOW, connection, count),
                    }
                },
                Action::PauseReading(_) | Action::ResumeReading(_) => {}
                Action::Close(_) => panic!("the machine closed a connection"),
            }
        }
    }

    /// Takes what was written to each connection.
    fn take_frames(&mut self) -> impl Iterator<Item = (ConnectionId, Vec<Frame>)> {
        self.0.iter_mut().map(|(&connection, chunks)| {
            let (mut bytes, mut decoder) = (chunks.concat().into(), Decoder::default());
            chunks.clear();
            (connection, std::iter::from_fn(|| decoder.decode(&mut bytes).expect("valid frames")).collect())
        })
    }
}
