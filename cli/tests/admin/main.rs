//! The administration commands, run as a user runs them, on a cluster inside the test.

mod changes;
mod lag;
mod replicas;
mod troubleshooting;
mod warnings;

use std::process::Command;

use ogive_core::broker::BrokerConfig;
use ogive_tokio::consumer::Position;
use ogive_tokio::message::Queue;
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Producer, ProducerConfig, Receipt, TestCluster};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

struct Shell {
    cluster: TestCluster,
    runtime: Runtime,
}

impl Shell {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        Self { cluster: runtime.block_on(TestCluster::start()), runtime }
    }

    fn with_two_brokers() -> Self {
        let runtime = Runtime::new().unwrap();
        let brokers = ["broker-a", "broker-b"].map(|name| BrokerConfig::default().with_name(name));
        Self { cluster: runtime.block_on(TestCluster::start_with(brokers)), runtime }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ogive"));
        command.args(line.split(' ')).args(["-n", self.cluster.address()]);
        command
    }

    /// The exit status, the output and the errors.
    fn run(&self, line: &str) -> (i32, String, String) {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }

    /// Has `sh` read the line, as it would a pasted one. Gives the exit status and all that was printed.
    fn run_in_sh(&self, line: &str) -> (i32, String) {
        let script = format!(r#""$0" {line} -n "$1" 2>&1"#);
        let arguments = ["-c", &script, env!("CARGO_BIN_EXE_ogive"), self.cluster.address()];
        let output = Command::new("sh").args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        let (status, stdout, stderr) = self.run(line);
        assert_eq!((status, &*stderr), (0, ""), "{line}");
        stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        self.output(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, expected_status: i32, cause: &str) {
        let (status, _, stderr) = self.run(line);
        assert!(status == expected_status && stderr.contains(cause), "{line}: {status} {stderr}");
    }

    fn send(&self, message: Message) -> Receipt {
        self.runtime.block_on(async {
            let producer = Producer::start(ProducerConfig::new("test").name_servers(self.cluster.address())).await;
            producer.unwrap().send(message).await.unwrap()
        })
    }

    /// A member of `billing` that reads `orders` from the start. A message that it retries waits for two hours.
    fn join(&self, tags: &str) -> Consumer {
        let config = ConsumerConfig::new("billing").name_servers(self.cluster.address()).subscribe_tags("orders", tags);
        self.runtime.block_on(Consumer::start(config.start_at(Position::First).first_retry_level(18))).unwrap()
    }

    /// Sends one message to each of these queues.
    fn send_to_queues(&self, topic: &str, ids: impl IntoIterator<Item = u32>) {
        self.runtime.block_on(async {
            let producer = Producer::start(ProducerConfig::new("test").name_servers(self.cluster.address())).await;
            let producer = producer.unwrap();
            for id in ids {
                producer.to_queue(Queue::new(topic, "broker-a", id)).send(Message::new(topic, "body")).await.unwrap();
            }
        });
    }
}

#[test]
fn a_topic_is_created_listed_described_and_deleted() {
    let shell = Shell::new();
    assert_eq!(shell.output("topic create orders -q 1"), "topic orders is on broker-a\n");
    shell.assert_fails("topic create orders", 1, "add --replace");
    assert_eq!(shell.output("topic list"), "orders\n");
    assert!(shell.json("topic list --all").contains(&json!({ "topic": "TBW102", "system": true })));

    shell.output("topic create orders -q 2 --no-write --replace");
    let described = "TOPIC   orders\nGROUPS  -\n\n\
        BROKER    READ QUEUES  WRITE QUEUES  READABLE  WRITABLE  TYPE\n\
        broker-a            2             2  yes       no        none\n\n\
        BROKER    QUEUE ID  START  END  LAST STORED\n\
        broker-a         0      0    0  -\n\
        broker-a         1      0    0  -\n";
    assert_eq!(shell.output("topic describe orders"), described);
    let queue = json!({ "broker": "broker-a", "queue_id": 1, "start": 0, "end": 0, "last_stored_ms": null });
    assert_eq!(shell.json("topic describe orders")[0]["queues"][1], queue);

    assert_eq!(shell.json("topic delete orders"), [json!({ "topic": "orders", "brokers": ["broker-a"] })]);
    shell.assert_fails("topic describe orders", 1, "knows no topic \"orders\"");
}

#[test]
fn replace_keeps_a_topics_queues_reopens_it_and_shows_each_setting() {
    let shell = Shell::new();
    shell.output("topic create wide --queues 16");
    let shown = "topic wide is on broker-a\n\n\
        BROKER    SETTING       BEFORE  AFTER\n\
        broker-a  read_queues       16     16\n\
        broker-a  write_queues      16     16\n\
        broker-a  readable         yes    yes\n\
        broker-a  writable         yes     no\n\
        broker-a  type            none   none\n";
    assert_eq!(shell.output("topic create wide --no-write --replace"), shown);

    for (flags, queues, readable, writable) in [
        ("--queues 20 --replace", 20, true, true),
        ("--no-read --replace", 20, false, true),
        ("--no-read --no-write --replace", 20, false, false),
        ("--replace", 20, true, true),
    ] {
        shell.output(&format!("topic create wide {flags}"));
        let expected = json!([{
            "broker": "broker-a", "read_queues": queues, "write_queues": queues,
            "readable": readable, "writable": writable, "type": "none"
        }]);
        assert_eq!(shell.json("topic describe wide")[0]["brokers"], expected, "{flags}");
    }
}

#[test]
fn replace_keeps_a_groups_retries_lets_it_pull_again_and_shows_each_setting() {
    let shell = Shell::new();
    let setting = |name, before: Value, after: Value| json!({ "broker": "broker-a", "setting": name, "before": before, "after": after });
    let created = shell.json("group create billing --max-retries 3").remove(0);
    assert_eq!((&created["group"], &created["brokers"]), (&json!("billing"), &json!(["broker-a"])));
    assert_eq!(created["settings"][1], setting("max_retries", Value::Null, json!(3)));

    for (flags, may_consume, max_retries) in [
        ("--no-consume --replace", [true, false], [3, 3]),
        ("--no-consume --max-retries 5 --replace", [false, false], [3, 5]),
        ("--replace", [false, true], [5, 5]),
    ] {
        let expected = json!([
            setting("may_consume", json!(may_consume[0]), json!(may_consume[1])),
            setting("max_retries", json!(max_retries[0]), json!(max_retries[1])),
            setting("orderly", json!(false), json!(false)),
        ]);
        assert_eq!(shell.json(&format!("group create billing {flags}"))[0]["settings"], expected, "{flags}");
    }
}

#[test]
fn messages_that_fewer_queues_hide_are_reported_then_and_in_the_lag() {
    let shell = Shell::new();
    shell.output("topic create wide --queues 16");
    shell.output("group create billing");
    shell.output("group reset billing -t wide --to first");
    shell.send_to_queues("wide", 0..16);

    let (status, stdout, stderr) = shell.run("topic create wide --queues 6 --replace --json");
    assert_eq!((status, &serde_json::from_str::<Value>(&stdout).unwrap()["hidden_messages"]), (0, &json!(10)));
    assert!(stderr.starts_with("warning: 10 messages on broker-a") && stderr.contains("--queues 16"), "{stderr}");

    shell.output("group reset billing -t wide --to last");
    let (status, stdout, stderr) = shell.run("group lag billing --json");
    let rows = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lags = Vec::from_iter(rows.map(|row| (row["lag"].as_u64().unwrap(), row["hidden"].as_bool().unwrap())));
    assert_eq!((status, lags), (0, [vec![(0, false); 6], vec![(1, true); 10]].concat()));
    assert!(stderr.starts_with("warning: 10 messages") && stderr.contains("update wide --queues 16"), "{stderr}");

    shell.output("topic create wide --queues 16 --replace");
    let hidden = Vec::from_iter(shell.json("group lag billing").iter().map(|row| row["hidden"].as_bool()));
    assert_eq!(hidden, [Some(false); 16]);
}

#[test]
fn lag_finds_a_hidden_queue_however_far_out_it_is() {
    let shell = Shell::new();
    shell.output("topic create wide --queues 300");
    shell.output("group create billing");
    shell.send_to_queues("wide", [299]);
    assert_eq!(shell.run("topic create wide --queues 1 --replace").0, 0);
    assert!(shell.run("group lag billing -t wide").2.contains("--queues 300"));
}

#[test]
fn a_groups_lag_follows_its_resets() {
    let shell = Shell::new();
    shell.output("topic create orders -q 1");
    shell.output("group create billing --max-retries 3");
    shell.send(Message::new("orders", "body"));
    assert_eq!(shell.output("group list"), "billing\n");
    assert_eq!(shell.json("group describe billing")[0]["max_retries"], 3);
    assert!(shell.output("group describe billing").ends_with("no consumer is connected\n"));

    for (to, lag) in [("LAST", 0), ("first", 1), ("2999-01-01", 0), ("2001-01-01T00:00:00Z", 1)] {
        assert_eq!(shell.json(&format!("group reset billing -t orders --to {to}"))[0]["after"], 1 - lag);
        assert_eq!(shell.json("group lag billing")[0]["lag"], lag);
    }
    shell.assert_fails("group reset billing -t orders --to 1700000000", 2, "expected a time");
    shell.output("group delete billing");
    shell.assert_fails("group lag billing", 1, "no broker knows the group");
}

#[test]
fn a_message_is_found_and_never_reaches_the_terminal_raw() {
    let shell = Shell::new();
    let text = shell.send(Message::new("T", "杭州\u{1b}[2J\n").with_key("k").with_property("p\u{7}", "\u{9b}"));
    let binary = shell.send(Message::new("T", vec![0xFF, 0x1B]).with_key("k"));

    for line in ["message -t T -k k", "message -t T -k k --json"] {
        let output = shell.output(line);
        assert!(output.contains("杭州") && output.contains("/xs="), "{output}");
        assert!(!output.contains(|character: char| character.is_control() && character != '\n'), "{output:?}");
    }
    assert_eq!(shell.json(&format!("message {} -t T", text.unique_key()))[0]["body"], "杭州\u{1b}[2J\n");
    assert_eq!(shell.json(&format!("message {}", binary.offset_id().unwrap()))[0]["body_base64"], "/xs=");
    shell.assert_fails(&format!("message {}", text.unique_key()), 1, "topic");
    shell.assert_fails("message -t T -k other", 1, "no such message");
    shell.assert_fails("message -k k", 2, "--topic");
}

#[test]
fn the_cluster_view_and_the_doctor_fail_with_a_broker() {
    let mut shell = Shell::new();
    shell.output("topic create orders");
    assert_eq!(shell.json("cluster")[0]["version"], concat!("Ogive ", env!("CARGO_PKG_VERSION")));
    let steps =
        shell.json("doctor -t orders").into_iter().map(|check| format!("{} {}", check["step"], check["verdict"]));
    assert!(steps.eq(["name server", "route", "broker", "permissions"].map(|step| format!("{step:?} \"ok\""))));

    shell.cluster.broker(0).inject(Fault::disconnect().on_all_requests());
    shell.assert_fails("cluster", 1, "not every broker answers");
    shell.assert_fails("doctor -t orders", 1, "the broker step failed");
    assert!(shell.run("doctor -t orders").1.contains("brokerIP1"));
}
