use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Mutex, PoisonError};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::message::Body;
use super::process::TIME_LIMIT;
use super::{Failure, Message, Port, Process, Sent, Stored, Version};

/// Apache's Java client and `mqadmin`, pointed at a name server.
///
/// All values of one version and encoding share a JVM, so a call is cheap, and calls may run at once. Each call has
/// new Java clients, which know no routes yet and never retry.
#[derive(Clone, Debug)]
pub struct Java {
    pub(super) version: Version,
    encoding: Encoding,
    namesrv: String,
}

/// How the client encodes the headers of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Apache's default.
    Json,
    /// What Apache calls `ROCKETMQ`.
    Binary,
}

impl Encoding {
    /// Both encodings.
    pub const ALL: [Self; 2] = [Self::Json, Self::Binary];
}

/// How a producer sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Mode {
    /// Waits for each answer.
    Sync,
    /// Has all messages in flight at once.
    Async,
    /// Asks for no answer.
    Oneway,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::Sync, Self::Async, Self::Oneway];
}

/// A Java consumer that answers requests until it is dropped.
#[derive(Debug)]
#[must_use = "the responder stops when it is dropped"]
pub struct Responder {
    _call: TcpStream,
}

impl Java {
    /// The client of that version, with JSON headers.
    pub fn new(version: Version, namesrv: &str) -> Self {
        Self { version, encoding: Encoding::Json, namesrv: namesrv.to_owned() }
    }

    /// Chooses the header encoding.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Creates a topic on every master, and waits for its route.
    pub fn create_topic(&self, topic: &str, queues: u32) {
        self.call::<IgnoredAny>(json!({ "tool": "create_topic", "topic": topic, "queues": queues }));
    }

    /// Sends the messages in order, and panics unless all were sent.
    pub fn send(&self, mode: Mode, messages: &[Message]) -> Vec<Sent> {
        self.try_send(mode, messages).into_iter().map(|result| result.expect("Java's send failed")).collect()
    }

    /// Sends the messages in order, and returns the result of each.
    pub fn try_send(&self, mode: Mode, messages: &[Message]) -> Vec<Result<Sent, Failure>> {
        self.call(json!({ "tool": "send", "mode": mode, "messages": messages }))
    }

    /// Waits up to a minute for a topic to hold `at_least` messages, and returns all, by broker, queue and offset.
    ///
    /// With `at_least` 0 it returns what is there now, which is nothing if the topic has no route.
    pub fn read(&self, topic: &str, at_least: usize) -> Vec<Stored> {
        self.call(json!({ "tool": "read", "topic": topic, "count": at_least }))
    }

    /// Sends a timer message and recalls it, which takes a 5.x client.
    pub fn send_and_recall(&self, message: &Message) {
        let is_same_id: bool = self.call(json!({ "tool": "send_and_recall", "message": message }));
        assert!(is_same_id, "the recall was answered with another id than the message's");
    }

    /// Sends a request, and returns the body of its reply.
    pub fn request(&self, message: &Message) -> Vec<u8> {
        self.call::<Body>(json!({ "tool": "request", "message": message })).0
    }

    /// Creates a topic, and answers each request on it with `re: ` followed by the request's text.
    pub fn respond(&self, topic: &str) -> Responder {
        Responder { _call: self.open::<IgnoredAny>(json!({ "tool": "respond", "topic": topic })).1 }
    }

    /// Starts a push consumer in the group named after `topic`, and waits until it has committed `count` messages.
    /// It runs until the result is dropped.
    pub fn keep_consuming(&self, topic: &str, count: usize) -> impl Sized + use<> {
        self.open::<IgnoredAny>(json!({ "tool": "consume", "topic": topic, "count": count })).1
    }

    /// Has two push consumers of 5.x POP from one queue, in the group named after `topic`, and fail once. They sign with
    /// `account`. Returns how many messages they got, and a value that keeps them running.
    pub fn pop_in_pair(&self, topic: &str, account: Option<[&str; 2]>) -> (u64, impl Sized + use<>) {
        self.open::<u64>(json!({ "tool": "pop", "topic": topic, "account": account }))
    }

    /// Runs an `mqadmin` command line, split at spaces and with `-n` added, and returns what it printed.
    pub fn mqadmin(&self, command: &str) -> String {
        self.try_mqadmin(command).unwrap_or_else(|printed| panic!("mqadmin {command} failed:\n{printed}"))
    }

    /// As [`Self::mqadmin`], but a command that prints to standard error gives all that it printed as an error.
    pub fn try_mqadmin(&self, command: &str) -> Result<String, String> {
        #[derive(Deserialize)]
        struct Printed {
            stdout: String,
            stderr: String,
        }

        let arguments: Vec<_> = command.split_whitespace().chain(["-n", &self.namesrv]).collect();
        let Printed { stdout, stderr } = self.call(json!({ "tool": "mqadmin", "arguments": arguments }));
        if stderr.is_empty() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    pub(super) fn call<T: DeserializeOwned>(&self, call: Value) -> T {
        self.open(call).0
    }

    pub(super) fn open<T: DeserializeOwned>(&self, call: Value) -> (T, TcpStream) {
        let tool = call["tool"].clone();
        self.try_open(call).unwrap_or_else(|error| panic!("{tool} failed on {self:?}: {error}"))
    }

    /// Makes a call of `Tools.java`. The Java clients that it started run until the stream is dropped.
    pub(super) fn try_open<T: DeserializeOwned>(&self, mut call: Value) -> Result<(T, TcpStream), String> {
        call["namesrv"] = self.namesrv.as_str().into();
        let mut stream = TcpStream::connect(self.jvm_address()).expect("connect to the JVM");
        stream.set_read_timeout(Some(TIME_LIMIT)).expect("set a timeout");
        stream.write_all(format!("{call}\n").as_bytes()).expect("write to the JVM");
        let mut answer = String::new();
        BufReader::new(&stream).read_line(&mut answer).expect("read from the JVM");
        assert!(!answer.is_empty(), "the JVM ended without an answer");
        let result: Result<T, String> = serde_json::from_str(&answer).expect("understand the JVM's answer");
        Ok((result?, stream))
    }

    /// Starts the JVM if it is not running. Wrong options make `mqadmin` end it.
    fn jvm_address(&self) -> String {
        static JVMS: [Mutex<Option<(Process, Port)>>; 8] = [const { Mutex::new(None) }; 8];

        let slot = &JVMS[self.version as usize * 2 + self.encoding as usize];
        let mut jvm = slot.lock().unwrap_or_else(PoisonError::into_inner);
        jvm.take_if(|(process, _)| process.status().is_some());
        let (process, port) = jvm.get_or_insert_with(|| {
            let port = Port::reserve();
            let flag = format!("-Drocketmq.serialize.type={}", ["JSON", "ROCKETMQ"][self.encoding as usize]);
            let mut command = self.version.command_with_flags("tools", &flag);
            let name = format!("the {:?} Java client with {:?} headers", self.version, self.encoding);
            let mut process = Process::spawn(&name, command.arg(port.number().to_string()));
            process.wait_for_output("listening");
            (process, port)
        });
        process.show_on_panic();
        port.address()
    }
}
