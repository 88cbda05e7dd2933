//! The broker's operations as typed calls, for a server that speaks another protocol than remoting, such as gRPC.
//!
//! The server tells the broker of each connection as usual, and keeps its bytes to itself. It turns each request into a
//! [`Call`] for [`Broker::call`](super::Broker::call), and takes the [`Reply`] from
//! [`Broker::poll_reply`](super::Broker::poll_reply). A call passes the same access control, hooks and limits as a
//! remoting request. It does not reach a [`Processor`](super::Processor).
//!
//! ```
//! use std::time::Duration;
//!
//! use ogive_core::broker::call::{Call, Client, Reply};
//! use ogive_core::broker::{Broker, BrokerConfig};
//! use ogive_core::{Addresses, Machine, Now};
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_700_000_000));
//! let config = BrokerConfig::default();
//! let store = config.memory_store(64 << 20);
//! let mut broker = Broker::new(config, store.recovered(), now, 7)?;
//! let addresses = Addresses { local: "127.0.0.1:8081".parse()?, peer: "127.0.0.1:40000".parse()? };
//! let connection = broker.handle_accepted(now, addresses);
//!
//! let ticket = broker.call(now, connection, Client::new("shop"), Call::Route { topic: "DefaultCluster".into() });
//! let Some((ended, Ok(Reply::Route(route)))) = broker.poll_reply() else { panic!("it has no name server to wait for") };
//! assert_eq!((ended, &*route.brokers[0].name), (ticket, "broker-a"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod as_request;
mod error;
mod group_settings;
mod ids;
mod leases;
mod open;
mod reply;
mod request;
mod serve;
mod sessions;
mod turns;

pub use error::{CallError, CallErrorKind};
pub(super) use open::Calls;
pub use reply::{CheckBack, GroupSettings, Receipt, Received, Reply, Route, RoutedBroker, Settings};
pub use request::{Call, Client, Filter, Invisibility, MessageKind, NewRecord, Role, Ticket};
pub(super) use serve::Serve;
pub(super) use sessions::Sessions;
