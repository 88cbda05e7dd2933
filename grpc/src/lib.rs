//! Serves the gRPC clients of RocketMQ 5 from Ogive's broker, with no proxy.
//!
//! An application turns on the feature `grpc` of its adapter, such as `ogive-tokio`, and gives that crate's `Grpc` to a
//! server or a test cluster. `docs/grpc.md` in the repository is the manual.
//!
//! | Part | Its job |
//! |---|---|
//! | [`translate`] | Turns a request into the broker's typed calls, and their replies into responses. It does no I/O |
//! | `Grpc` | HTTP/2 on any runtime. It is behind the default feature `server` |

#[cfg(feature = "server")]
mod http2;
mod messages;
#[cfg(feature = "server")]
mod server;
#[cfg(all(test, feature = "server"))]
mod tests;
pub mod translate;

#[cfg(feature = "server")]
pub use server::Grpc;
