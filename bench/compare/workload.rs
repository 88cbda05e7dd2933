//! What both `ogive bench` and Apache's Java clients can be told to do.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use ogive_tests::apache::Version;

use crate::client::Client;
use crate::runs::Sample;
use crate::server::{Vendor, java};
use crate::{BODY_BYTES, IN_FLIGHT, TOPIC, system};

/// How long a JVM runs under load before it is measured.
pub(crate) const JVM_WARM_SECONDS: u32 = 15;
pub(crate) const DELIVERY_RATE: usize = 10_000;
/// A topic that holds no backlog from other measures.
const DELIVERY_TOPIC: &str = "delivered";
/// Enough to fill several batches of small bodies, so that neither producer waits for its batch's timer.
const BATCHED_IN_FLIGHT: usize = 4096;
/// As many as Java's consumer has threads.
const HANDLERS: usize = 20;
/// The most that one of Java's pulls brings.
const MESSAGES_PER_CALL: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Workload {
    Pipelined,
    OneAtATime,
    /// On one order key.
    Ordered,
    Batched {
        body_bytes: usize,
    },
    /// Sends at [`DELIVERY_RATE`], beside a consumer.
    Delivery,
    /// Reads a backlog of this many messages as a stream. The nearest in Java is a listener that takes many in a call.
    Stream(usize),
    /// Reads such a backlog with a call of a handler for each message.
    Handlers(usize),
}

impl Workload {
    pub(crate) fn ogive_arguments(self, name_server: &str, seconds: u32) -> String {
        let send = |topic, in_flight, body_bytes, flags: &str| {
            format!("-t {topic} --in-flight {in_flight} --size {body_bytes} --seconds {seconds} {flags}")
        };
        // A backlog is always read to its end, by a new group.
        let read = format!("-t {TOPIC} --consume --group ogive-{} --seconds 600", fastrand::u64(..));
        let flags = match self {
            Self::Pipelined => send(TOPIC, IN_FLIGHT, BODY_BYTES, ""),
            Self::OneAtATime => send(TOPIC, 1, BODY_BYTES, ""),
            Self::Ordered => send(TOPIC, IN_FLIGHT, BODY_BYTES, "--ordered"),
            Self::Batched { body_bytes } => send(TOPIC, BATCHED_IN_FLIGHT, body_bytes, "--batch"),
            Self::Delivery => {
                let flags = format!("--rate {DELIVERY_RATE} --consume --group delivery --warm-seconds 1");
                send(DELIVERY_TOPIC, IN_FLIGHT, BODY_BYTES, &format!("{flags} --handlers {HANDLERS}"))
            }
            Self::Stream(_) => read,
            Self::Handlers(_) => format!("{read} --handlers {HANDLERS}"),
        };
        format!("bench -n {name_server} {flags}")
    }

    /// A program of `tests/apache/run`, and its arguments after the name server.
    fn java_program(self) -> (&'static str, String) {
        match self {
            Self::Pipelined => ("load", format!("{TOPIC} async {IN_FLIGHT} {BODY_BYTES}")),
            Self::OneAtATime => ("load", format!("{TOPIC} sync 1 {BODY_BYTES}")),
            Self::Ordered => ("load", format!("{TOPIC} ordered 1 {BODY_BYTES}")),
            Self::Batched { body_bytes } => ("load", format!("{TOPIC} batch {BATCHED_IN_FLIGHT} {body_bytes}")),
            Self::Delivery => ("delivery", format!("{DELIVERY_TOPIC} {DELIVERY_RATE} {IN_FLIGHT} {BODY_BYTES}")),
            Self::Stream(count) => ("backlog", format!("{TOPIC} {count} {MESSAGES_PER_CALL}")),
            Self::Handlers(count) => ("backlog", format!("{TOPIC} {count} 1")),
        }
    }
}

/// Runs workloads on each vendor's client. A JVM is warmed up before its first run, and kept for the later ones.
#[derive(Default)]
pub(crate) struct Clients {
    jvms: Vec<((Version, Workload), Jvm)>,
}

impl Clients {
    /// A JVM keeps the name server of its first run.
    pub(crate) fn run(&mut self, vendor: Vendor, workload: Workload, name_server: &str, seconds: u32) -> Sample {
        let Vendor::Apache(version) = vendor else {
            system::sync_disk();
            return Client::Bench(workload).run(name_server, seconds);
        };
        let index = self.jvms.iter().position(|(key, _)| *key == (version, workload)).unwrap_or_else(|| {
            let mut jvm = Jvm::start(version, workload, name_server);
            jvm.run(JVM_WARM_SECONDS);
            self.jvms.push(((version, workload), jvm));
            self.jvms.len() - 1
        });
        system::sync_disk();
        self.jvms[index].1.run(seconds)
    }
}

/// A Java program that makes a run for each line of its input, and ends when that input does.
struct Jvm {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Jvm {
    fn start(version: Version, workload: Workload, name_server: &str) -> Self {
        let (program, arguments) = workload.java_program();
        let mut command = java(version, program);
        command.arg(name_server).args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("start a JVM");
        Self { output: BufReader::new(child.stdout.take().expect("its output is piped")), child }
    }

    fn run(&mut self, seconds: u32) -> Sample {
        writeln!(self.child.stdin.as_ref().expect("its input is piped"), "{seconds}").expect("ask a JVM for a run");
        let mut samples = (&mut self.output).lines().map_while(Result::ok).map(|line| Sample::parse(&line));
        samples.find(|sample| sample.get("per_second").is_some()).expect("the JVM has ended without a result")
    }
}

impl Drop for Jvm {
    /// Waiting closes its input first.
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}
