//! What a name server reports.

use alloc::string::String;

use bytes::Bytes;

use crate::remoting::Closed;

/// What a [`NameServer`](super::NameServer) reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A broker process is in the routes from now on.
    BrokerJoined(BrokerProcess),
    /// A broker process is no longer in the routes.
    BrokerLeft(BrokerProcess, Departure),
    /// The key-value store has changed. This is all of it, as Apache's `kvConfig.json`, to be saved for
    /// [`NameServer::load_key_values`](super::NameServer::load_key_values). The answer to the change waits for that only with
    /// [`NameServerConfig::confirm_saves`](super::NameServerConfig::confirm_saves).
    KeyValuesChanged(Bytes),
    /// A connection has ended.
    Disconnected(Closed),
}

/// A master or a slave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerProcess {
    /// The name that a master and its slaves share.
    pub name: String,
    /// 0 for the master.
    pub id: i64,
    /// The `host:port` that it advertises.
    pub address: String,
}

/// Why a broker process left the routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Departure {
    /// It said so.
    Unregistered,
    /// The connection that it last registered on has ended.
    Disconnected,
    /// It stayed silent for too long.
    Expired,
    /// Another address registered under its name and id, or its address under another id.
    Replaced,
}
