//! Each stage of a send of 1 KiB, on an in-memory network and without a disk: `cargo bench -p ogive-core`.

mod broker;
mod codec;
mod producer;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::wire::commands::{SendRequest, SendResponse};
use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ShortKeys};
use ogive_core::{Instant, Now};
use ogive_sim::network::{Network, NodeId, PeerEvent, ScriptedPeer, SocketId};

/// How many sends a step of a machine handles.
const IN_FLIGHT: usize = 256;
/// The steps that grow a machine's buffers and tables before one is timed.
const WARM_STEPS: usize = 8;
const NOW: Now = Now { monotonic: Instant::START, unix_ms: 1_700_000_000_000 };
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

/// A network on which `node` runs the machine under test, and the benchmark plays its peers.
struct Link {
    network: Network,
    node: NodeId,
    peer: ScriptedPeer,
}

impl Link {
    fn new() -> Self {
        let mut network = Network::new(1).with_unix_start(Duration::from_millis(NOW.unix_ms as u64));
        let node = network.add_node(Ipv4Addr::LOCALHOST);
        let peer = ScriptedPeer::new(&mut network, Ipv4Addr::LOCALHOST);
        Self { network, node, peer }
    }

    /// Accepts the machine's connections, and takes the frames that it has written to each.
    fn take_frames(&mut self) -> BTreeMap<SocketId, Vec<Frame>> {
        let mut frames = BTreeMap::<_, Vec<_>>::new();
        while let Some(event) = self.peer.poll(&mut self.network) {
            match event {
                PeerEvent::Dialled(socket, _) => self.peer.accept(&mut self.network, socket),
                PeerEvent::Frame(socket, frame) => frames.entry(socket).or_default().push(frame),
                other => panic!("{other:?}"),
            }
        }
        frames
    }
}
