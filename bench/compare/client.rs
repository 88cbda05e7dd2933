//! The programs that send or consume.

use std::fmt;
use std::process::Command;

use ogive_tests::system::{ogive, sibling};

use crate::grpc::SEND_TOPIC;
use crate::load::Load;
use crate::runs::Sample;
use crate::workload::Workload;
use crate::{BODY_BYTES, IN_FLIGHT, TOPIC};

const CRATE_WARM_SECONDS: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) enum Client {
    /// `ogive bench`.
    Bench(Workload),
    /// The crate `rocketmq-client-rust`, in one of the modes of `bench/peer`.
    Crate(&'static str),
    Load(Load),
    Blast(Blast),
    /// `wire pop`, in the group with this number, until `count` messages are acknowledged.
    Pop {
        group: u32,
        count: usize,
        is_batched: bool,
    },
    /// `grpc-load send`.
    GrpcSend,
    /// `grpc-load receive`, in the group with this number, until `count` messages are acknowledged.
    GrpcReceive {
        group: u32,
        count: usize,
    },
}

impl Client {
    /// `address` is a name server's, or for a blast or a POP the broker's, or that of gRPC.
    pub(crate) fn run(self, address: &str, seconds: u32) -> Sample {
        let (mut command, arguments) = self.command(address, seconds);
        let output = command.args(arguments.split_whitespace()).output();
        let output = output.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        // Sends that failed are a result, which `ogive bench` also gives in its exit status.
        let sample = Sample::parse(&String::from_utf8_lossy(&output.stdout));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(sample.get("per_second").is_some(), "{command:?} failed: {errors}");
        if sample.get("failed") > Some(0.0) {
            eprint!("{errors}");
        } else {
            assert!(output.status.success(), "{command:?} failed: {errors}");
        }
        sample
    }

    fn command(self, address: &str, seconds: u32) -> (Command, String) {
        match self {
            Self::Bench(workload) => (ogive(), workload.ogive_arguments(address, seconds)),
            Self::Crate(mode) => (
                sibling("../peer/release/peer"),
                format!("{address} {TOPIC} {mode} {IN_FLIGHT} {BODY_BYTES} {CRATE_WARM_SECONDS} {seconds}"),
            ),
            Self::Load(load) => load.command(address, seconds),
            Self::Blast(blast) => (sibling("wire"), blast.arguments(address, seconds)),
            Self::Pop { group, count, is_batched } => {
                let acks = if is_batched { "batch" } else { "single" };
                (sibling("wire"), format!("pop {address} {TOPIC} load-{group} {count} {seconds} {acks}"))
            }
            Self::GrpcSend => (
                sibling("grpc-load"),
                format!("send {address} {SEND_TOPIC} {IN_FLIGHT} {BODY_BYTES} {} {seconds}", usize::MAX),
            ),
            Self::GrpcReceive { group, count } => {
                (sibling("grpc-load"), format!("receive {address} {TOPIC} {TOPIC}-{group} {count} {seconds}"))
            }
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bench(_) => f.write_str("Ogive"),
            Self::Crate(mode) => write!(f, "rocketmq-client-rust with {mode}"),
            Self::Load(load) => load.fmt(f),
            Self::Blast(_) | Self::Pop { .. } | Self::GrpcSend | Self::GrpcReceive { .. } => {
                f.write_str("Pre-encoded frames")
            }
        }
    }
}

/// The settings of `wire blast`.
#[derive(Clone, Copy)]
pub(crate) struct Blast {
    pub(crate) in_flight: usize,
    pub(crate) body_bytes: usize,
    pub(crate) connections: usize,
    /// How many numbered topics to use, and how many queues of each.
    pub(crate) topics: Option<(usize, usize)>,
    /// `NAME=VALUE`.
    pub(crate) property: Option<&'static str>,
    pub(crate) count: Option<usize>,
}

impl Blast {
    pub(crate) const USUAL: Self = Self {
        in_flight: IN_FLIGHT,
        body_bytes: BODY_BYTES,
        connections: 1,
        topics: None,
        property: None,
        count: None,
    };

    fn arguments(self, address: &str, seconds: u32) -> String {
        let Self { in_flight, body_bytes, connections, topics, property, count } = self;
        let options = [
            topics.map(|(topics, queues)| format!(" topics={topics} queues={queues}")),
            property.map(|property| format!(" property={property}")),
            count.map(|count| format!(" count={count}")),
        ];
        let options: String = options.into_iter().flatten().collect();
        format!("blast {address} {TOPIC} {in_flight} {body_bytes} 0 {seconds} connections={connections}{options}")
    }
}
