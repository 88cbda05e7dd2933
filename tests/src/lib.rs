//! What Ogive's tests and benchmarks share: child processes, Apache's programs, runtimes and certificates.

pub mod admin;
pub mod apache;
mod call;
pub mod certificates;
pub mod failover;
pub mod messages;
pub mod replicas;
pub mod runtimes;
mod server_setup;
pub mod system;
pub mod troubled_group;

pub use call::{call, exchange};
pub use server_setup::ServerSetup;

/// The code in the manual is compiled and run.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../README.zh-CN.md")]
    struct ReadmeInChinese;
    #[doc = include_str!("../../docs/administration.md")]
    struct Administration;
    #[doc = include_str!("../../docs/consuming.md")]
    struct Consuming;
    #[doc = include_str!("../../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../../docs/fuzzing.md")]
    struct Fuzzing;
    #[doc = include_str!("../../docs/grpc.md")]
    struct Grpc;
    #[doc = include_str!("../../docs/messages.md")]
    struct Messages;
    #[doc = include_str!("../../docs/producing.md")]
    struct Producing;
    #[doc = include_str!("../../docs/security.md")]
    struct Security;
    #[doc = include_str!("../../docs/server.md")]
    struct Server;
    #[doc = include_str!("../../docs/test-cluster.md")]
    struct TestCluster;
    #[doc = include_str!("../../docs/testing-retries.md")]
    struct TestingRetries;
}
