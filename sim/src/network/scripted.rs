//! A node on which the test itself reads and writes frames.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use ogive_core::wire::{Decoder, Frame, MAX_FRAME_BYTES};

use super::tcp::Arrival;
use super::{Network, NodeId, SocketId};

/// Servers or clients that a test plays by hand, to give a machine what no real peer would.
///
/// It gets the connections to every address on which no node [listens](Network::listen).
#[derive(Debug)]
pub struct ScriptedPeer {
    node: NodeId,
    decoders: BTreeMap<SocketId, Decoder>,
    /// Decoded, and not yet polled.
    frames: VecDeque<(SocketId, Frame)>,
}

/// What has reached a [`ScriptedPeer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// A machine has dialled this address. It waits until the socket is accepted or closed.
    Dialled(SocketId, Arc<str>),
    /// A request or a response.
    Frame(SocketId, Frame),
    /// The other end has closed.
    Closed(SocketId),
}

impl ScriptedPeer {
    /// Adds its node to `network`.
    ///
    /// # Panics
    ///
    /// If the network has a scripted peer already.
    pub fn new(network: &mut Network, ip: impl Into<IpAddr>) -> Self {
        assert!(network.scripted_node.is_none(), "a network has at most one scripted peer");
        let node = network.add_node(ip);
        network.scripted_node = Some(node);
        Self { node, decoders: BTreeMap::new(), frames: VecDeque::new() }
    }

    /// Its node, for [`Network::next_turn`] and the faults.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The next thing that has arrived.
    ///
    /// # Panics
    ///
    /// If a machine has sent bytes that are no frame.
    pub fn poll(&mut self, network: &mut Network) -> Option<PeerEvent> {
        loop {
            if let Some((socket, frame)) = self.frames.pop_front() {
                return Some(PeerEvent::Frame(socket, frame));
            }
            match network.tcp.read(network.elapsed, self.node)? {
                (socket, Arrival::Dialled(address)) => return Some(PeerEvent::Dialled(socket, address)),
                (_, Arrival::Connected) => {}
                (socket, Arrival::Bytes(bytes)) => self.decode(socket, bytes),
                (socket, Arrival::Closed(_)) => {
                    self.decoders.remove(&socket);
                    return Some(PeerEvent::Closed(socket));
                }
            }
        }
    }

    /// Accepts a connection that was [dialled](PeerEvent::Dialled).
    pub fn accept(&mut self, network: &mut Network, socket: SocketId) {
        network.tcp.accept(network.elapsed, socket);
    }

    /// Connects to a node that listens on `address`.
    pub fn connect(&mut self, network: &mut Network, address: &str) -> SocketId {
        network.connect(self.node, address.into())
    }

    /// Sends bytes, such as those of [`Frame::encode`]. They never wait for room.
    pub fn send(&mut self, network: &mut Network, socket: SocketId, bytes: Bytes) {
        network.tcp.send(network.elapsed, socket, bytes);
    }

    /// Sets whether `socket` takes no bytes, as if its buffer were full.
    pub fn set_blocked(&mut self, network: &mut Network, socket: SocketId, is_blocked: bool) {
        network.tcp.set_blocked(network.elapsed, socket, is_blocked);
    }

    /// Closes a connection, or refuses one that is not yet accepted. Frames that have arrived on it are still polled.
    pub fn close(&mut self, network: &mut Network, socket: SocketId) {
        self.decoders.remove(&socket);
        network.tcp.close(network.elapsed, socket);
    }

    fn decode(&mut self, socket: SocketId, mut bytes: Bytes) {
        let decoder = self.decoders.entry(socket).or_insert_with(|| Decoder::new(MAX_FRAME_BYTES, MAX_FRAME_BYTES));
        while let Some(frame) = decoder.decode(&mut bytes).expect("a machine sends valid frames") {
            self.frames.push_back((socket, frame));
        }
    }
}
