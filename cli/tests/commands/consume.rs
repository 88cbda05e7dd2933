use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use ogive_core::message::SysFlag;
use ogive_core::wire::commands::SendRequest;
use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
use ogive_tests::exchange;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Run, run, support};

/// The messages share one queue, so their order is known.
struct Topic(TestCluster);

impl Topic {
    fn with(messages: impl IntoIterator<Item = Message>) -> Self {
        let topic = Self(block_on_tokio(TestCluster::start()));
        topic.send(messages);
        topic
    }

    fn send(&self, messages: impl IntoIterator<Item = Message>) {
        let config = ProducerConfig::new("P").name_servers(self.0.address()).send_timeout(Duration::from_secs(60));
        block_on_tokio(async {
            let producer = Producer::start(config).await.unwrap().with_selector(|_, _| 0);
            for message in messages {
                producer.send(message).await.unwrap();
            }
        });
    }

    fn arguments<'a>(&'a self, options: &'a str) -> Vec<&'a str> {
        ["consume", "-t", "T", "-g", "G", "-n", self.0.address()].into_iter().chain(options.split(' ')).collect()
    }

    fn command(&self, options: &str) -> Command {
        let mut command = support::ogive();
        command.args(self.arguments(options)).stderr(Stdio::null());
        command
    }

    fn run(&self, options: &str) -> Run {
        run(&self.arguments(options), b"")
    }

    #[track_caller]
    fn consume(&self, options: &str) -> String {
        let run = self.run(options);
        assert_eq!(run.status, 0, "{run:?}");
        run.stdout
    }
}

fn texts<const N: usize>(bodies: [&'static str; N]) -> [Message; N] {
    bodies.map(|body| Message::new("T", body))
}

#[test]
fn with_pop_it_acknowledges_exactly_what_it_printed() {
    let topic = Topic::with(texts(["a", "b", "c", "d", "e", "f"]));
    assert_eq!(topic.consume("--pop --from first --count 4"), "a\nb\nc\nd\n");
    assert_eq!(topic.consume("--pop --count 0"), "");
    assert_eq!(topic.consume("--pop --count 2"), "e\nf\n");
    assert_eq!(topic.run("--pop --orderly").status, 2);
    assert!(topic.run("--pop --from 2001-01-01").stderr.contains("first or last with POP"));
}

#[test]
fn it_commits_exactly_what_it_printed() {
    let topic = Topic::with(texts(["a", "b", "c", "d", "e"]));
    assert_eq!(topic.consume("--from FIRST --count 2"), "a\nb\n");
    assert_eq!(topic.consume("--from first --count 0"), "");
    assert_eq!(topic.consume("--from 2001-01-01 --count 4 --broadcast"), "a\nb\nc\nd\n");
    assert_eq!(topic.consume("--count 3"), "c\nd\ne\n");
}

#[test]
fn what_it_cannot_print_is_not_committed() {
    let topic = Topic::with(texts(["a"]));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(topic.command("--from first").stdout(writer).status().unwrap().success());
    assert_eq!(topic.consume("--count 1"), "a\n");
}

#[test]
fn a_signal_ends_it_after_a_commit() {
    let topic = Topic::with(texts(["a", "b"]));
    let mut child = topic.command("--from first").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).count(), 2);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(child.wait().unwrap().success());
    topic.send(texts(["c"]));
    assert_eq!(topic.consume("--from first --count 1"), "c\n");
}

#[test]
fn binary_bodies_and_control_characters_are_never_printed_raw() {
    let text = Message::new("T", "杭州\n\u{1b}[2J").with_tag("paid").with_key("k").with_property("p", "\u{9b}");
    let topic = Topic::with([text, Message::new("T", vec![0xFF, 0x1B])]);
    assert_eq!(topic.consume("--from first --count 2 --broadcast"), "杭州\\n\\u{1b}[2J\nbase64:/xs=\n");

    let printed = topic.consume("--from first --count 2 --json");
    assert!(!printed.contains(['\u{1b}', '\u{9b}']));
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let picked =
        |line: &Value| json!([line["body"], line["body_base64"], line["tag"], line["keys"], line["queue_offset"]]);
    assert_eq!(picked(&lines[0]), json!(["杭州\n\u{1b}[2J", null, "paid", ["k"], 0]));
    assert_eq!(picked(&lines[1]), json!([null, "/xs=", null, [], 1]));
}

#[test]
fn an_unreadable_message_is_named_and_fails_the_command_without_stopping_it() {
    let mut topic = Topic::with(texts(["before"]));
    let header = SendRequest::default().producer_group("P").topic("T").sys_flag(SysFlag::COMPRESSED);
    let send = Frame::new(Head::request(Encoding::Json, RequestCode::SEND_MESSAGE, 1), &header).with_body("not zlib");
    assert_eq!(exchange(&topic.0.broker(0).address(), &send).head.code, 0);
    topic.send(texts(["after"]));

    let run = topic.run("--from first --count 2");
    run.assert_fails(1, "offset 1 of T@broker-a:0: the compressed body is damaged");
    assert_eq!(run.stdout, "before\nafter\n");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let topic = Topic::with([]);
    topic.run("--from yesterday").assert_fails(2, "or first or last");
    topic.run("--sql a>").assert_fails(1, "SQL92 filter, at character");
}
