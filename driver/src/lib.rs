//! Runs Ogive's state machines on any async runtime.
//!
//! An application depends on `ogive-tokio`, `ogive-async-std`, `ogive-smol` or `ogive-compio`, which bind these handles
//! to a runtime. A library that leaves that choice to its users depends on this crate, and is generic over [`Runtime`].
//! To support another runtime, implement that trait, or [`LocalRuntime`] if its tasks are not `Send`, and call
//! [`export!`].
//!
//! | Handle | Use |
//! |---|---|
//! | [`Producer`](producer::Producer) | Sends messages, transactions and requests |
//! | [`Consumer`](consumer::Consumer) | Receives messages as a member of a group |
//! | [`Admin`](admin::Admin) | Manages topics, groups and offsets |
//! | [`Server`](server::Server) | Runs a broker and a name server in the process |
//! | [`TestCluster`](testing::TestCluster) | Runs them for a test, with faults and a clock that jumps |
//!
//! # Features
//!
//! Each adapter has the same. None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS for clients and servers |
//! | `lz4`, `zstd` | Those compression formats; zlib is always there |
//! | `serde` | `Serialize` and `Deserialize` for messages, receipts, settings and statistics |
//! | `store` | A data directory for the server |
//! | `acl` | Access control for the server. A client needs no feature to sign its requests |
//! | `grpc` | The adapter's `Grpc`, with which a server or a test cluster serves the gRPC clients of RocketMQ 5 |

pub mod admin;
pub mod consumer;
mod engine;
#[cfg(feature = "grpc")]
pub mod grpc;
mod name_server_url;
mod panic;
pub mod producer;
mod runtime;
pub mod server;
pub mod testing;
#[cfg(feature = "tls")]
pub mod tls;

pub use engine::SocketOptions;
/// The state machines, in the version that the handles use. A broker's processors and hooks are written against it.
pub use ogive_core;
pub use ogive_core::message::{self, Message};
pub use ogive_core::remoting::Credentials;
pub use runtime::{Clock, LocalListener, LocalRuntime, LocalStream, Runtime};

/// Declares everything that an adapter crate offers its users, with each handle bound to `$runtime`, which is a
/// path from the crate's root. The adapter must have this crate's features, and pass each on to it.
#[macro_export]
macro_rules! export {
    ($runtime:ty) => {
        #[cfg(feature = "tls")]
        pub use $crate::tls;
        pub use $crate::{Credentials, Message, SocketOptions, message, ogive_core};

        pub use self::admin::{Admin, AdminConfig};
        pub use self::consumer::{Consumer, ConsumerConfig, Position};
        pub use self::producer::{Decision, Producer, ProducerConfig, Receipt, SendError};
        pub use self::server::{NameServer, Server, ServerConfig};
        pub use self::testing::TestCluster;

        /// Administration: topics, groups, offsets, the cluster's state and single messages.
        pub mod admin {
            pub use $crate::admin::*;

            /// An administration client. Clones are cheap and share one set of connections.
            pub type Admin = $crate::admin::Admin<$runtime>;
        }

        /// A name server and a broker inside this process.
        pub mod server {
            pub use $crate::server::*;

            /// A broker, and unless told otherwise a name server, that stock RocketMQ clients can use.
            pub type Server = $crate::server::Server<$runtime>;
            /// A name server on its own.
            pub type NameServer = $crate::server::NameServer<$runtime>;
        }

        /// A cluster for tests: in memory, on free ports, with faults and a clock that the test controls.
        pub mod testing {
            pub use $crate::testing::*;

            /// A name server and brokers inside a test.
            pub type TestCluster = $crate::testing::TestCluster<$runtime>;
            /// One broker of a [`TestCluster`].
            pub type TestBroker = $crate::testing::TestBroker<$runtime>;
        }

        /// Receiving messages: the consumer, its settings and what it hands out.
        pub mod consumer {
            pub use $crate::consumer::*;

            /// One member of a consumer group, and a stream of its messages.
            pub type Consumer = $crate::consumer::Consumer<$runtime>;
            /// Adds hooks to a [`Consumer`].
            pub type ConsumerBuilder = $crate::consumer::ConsumerBuilder<$runtime>;
        }

        /// Sending messages: the producer, its settings, results and hooks.
        pub mod producer {
            pub use $crate::producer::*;

            /// Sends messages. Clones are cheap and share one set of connections.
            pub type Producer = $crate::producer::Producer<$runtime>;
            /// Adds hooks and a transaction checker to a [`Producer`].
            pub type ProducerBuilder = $crate::producer::ProducerBuilder<$runtime>;
        }
    };
}
