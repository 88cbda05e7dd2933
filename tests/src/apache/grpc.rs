//! Runs the check programs on Apache's gRPC SDKs. `tests/apache/README.md` has their calling convention.

use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode};
use serde_json::json;

use super::{Process, eventually, run_script, unique_name};
use crate::{call, exchange};

/// A server of the gRPC protocol, Ogive's or Apache's, with the remoting addresses behind it.
#[derive(Clone, Debug)]
pub struct GrpcServer {
    /// The `ip:port` that an SDK is given.
    pub endpoint: String,
    /// The address of its name server.
    pub namesrv: String,
    /// The remoting address of each broker.
    pub brokers: Vec<String>,
    /// Whether it is Apache's proxy.
    pub is_proxy: bool,
}

impl GrpcServer {
    /// Creates the topics and groups of these checks on every broker, and waits for their routes.
    pub fn prepare(&self, program: &str, names: &[&str]) -> Checks {
        let server = if self.is_proxy { "proxy" } else { "ogive" };
        let checks = Checks::new(&self.endpoint, program, names).variable("SERVER", server);
        for name in names {
            let topic = checks.topic(name);
            let message_type = match name.split('_').next() {
                Some("fifo") => "FIFO",
                Some("delay") => "DELAY",
                Some("transaction") => "TRANSACTION",
                _ => "NORMAL",
            };
            self.create_topic(&topic, message_type);
            self.create_group(&topic, message_type == "FIFO", 1);
            if name.ends_with("dead_letter") {
                self.create_topic(&format!("%DLQ%{topic}"), "NORMAL");
                self.create_group(&format!("{topic}-reader"), false, 16);
            }
        }
        checks
    }

    /// Creates a topic of that `message.type` with four queues on every broker, and waits for its route.
    pub fn create_topic(&self, topic: &str, message_type: &str) {
        let fields = [
            ("topic", topic),
            ("defaultTopic", "TBW102"),
            ("readQueueNums", "4"),
            ("writeQueueNums", "4"),
            ("perm", "6"),
            ("topicFilterType", "SINGLE_TAG"),
            ("order", "false"),
            ("attributes", &format!("+message.type={message_type}")),
        ];
        self.ask_brokers(&Frame::new(Head::request(Encoding::Json, RequestCode::UPDATE_AND_CREATE_TOPIC, 1), &fields));
        eventually("the topic's route", || {
            let route = call(&self.namesrv, RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", topic)]);
            let route = String::from_utf8_lossy(&route.body);
            self.brokers.iter().all(|broker| route.contains(broker)).then_some(())
        });
    }

    /// Creates a consumer group on every broker.
    pub fn create_group(&self, group: &str, orderly: bool, max_retries: u32) {
        let body = json!({ "groupName": group, "consumeMessageOrderly": orderly, "retryMaxTimes": max_retries });
        let head = Head::request(Encoding::Json, RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, 1);
        self.ask_brokers(&Frame::new(head, &()).with_body(body.to_string()));
    }

    fn ask_brokers(&self, request: &Frame) {
        for broker in &self.brokers {
            let response = exchange(broker, request);
            assert_eq!(response.response_code(), ResponseCode::SUCCESS, "{broker}: {:?}", response.remark);
        }
    }
}

/// One run of a check program that has yet to start.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until it runs"]
pub struct Checks {
    endpoint: String,
    program: String,
    prefix: String,
    names: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Checks {
    /// Checks of a program that `tests/apache/run` knows, such as `grpc-java`. Their topics and groups are not created.
    pub fn new(endpoint: &str, program: &str, names: &[&str]) -> Self {
        Self {
            endpoint: endpoint.to_owned(),
            program: program.to_owned(),
            prefix: unique_name(program),
            names: names.iter().map(|&name| name.to_owned()).collect(),
            variables: Vec::new(),
        }
    }

    /// The name of a check's topic, and of its group.
    pub fn topic(&self, check: &str) -> String {
        format!("{}-{check}", self.prefix)
    }

    /// Sets what those names begin with, for a server that runs no other checks.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Sets a variable in the program's environment.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs the program, and returns its output. Panics unless every check has passed.
    pub fn run(self) -> String {
        self.run_beside(|_| ())
    }

    /// As [`Self::run`], and calls `meanwhile` once the program has started.
    pub fn run_beside(self, meanwhile: impl FnOnce(&mut Process)) -> String {
        let mut command = run_script();
        command.args([&self.program, &self.endpoint, &self.prefix]).args(&self.names).envs(self.variables);
        let mut process = Process::spawn(&self.program, command.env("JAVA_OPTS", super::QUICK_START));
        meanwhile(&mut process);
        let status = process.wait();
        let output = process.output();
        let has_passed = |name: &String| output.lines().any(|line| line == format!("passed {name}"));
        assert!(status.success() && self.names.iter().all(has_passed), "{} failed:\n{output}", self.program);
        output
    }
}
