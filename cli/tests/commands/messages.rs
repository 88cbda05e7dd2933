//! `read`, `message --key`, `dead-letters`, `send --json-lines` and `--namespace`.

use std::process::Stdio;
use std::time::Duration;

use ogive_core::wire::RequestCode;
use ogive_tests::apache::{Port, eventually};
use ogive_tests::messages::receive;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig, Position, TestCluster};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Run, run, support};

struct Shell(TestCluster);

impl Shell {
    fn new() -> Self {
        Self(block_on_tokio(TestCluster::start()))
    }

    fn arguments<'a>(&'a self, line: &'a str) -> Vec<&'a str> {
        line.split(' ').chain(["-n", self.0.address(), "--log", "error"]).collect()
    }

    fn run(&self, line: &str, input: &str) -> Run {
        run(&self.arguments(line), input.as_bytes())
    }

    #[track_caller]
    fn pipe(&self, input: &str, line: &str) -> String {
        let run = self.run(line, input);
        assert_eq!((run.status, &*run.stderr), (0, ""), "{line}");
        run.stdout
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        self.pipe("", line)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        self.output(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Has the group `billing` make dead letters of the next messages in `orders`.
    fn give_up_on(&self, count: usize, namespace: &str) {
        let config = ConsumerConfig::new("billing").name_servers(self.0.address()).namespace(namespace);
        block_on_tokio(async {
            let consumer = Consumer::start(config.subscribe("orders").start_at(Position::First)).await.unwrap();
            for _ in 0..count {
                receive(&consumer).await.dead_letter();
            }
            consumer.close().await.unwrap();
        });
        eventually("the route of the dead letters", || {
            let listed = self.run(&format!("dead-letters list billing --json --namespace={namespace}"), "");
            (listed.json_lines().len() >= count).then_some(())
        });
    }
}

#[test]
fn read_prints_a_part_of_a_topic_and_ends() {
    let shell = Shell::new();
    shell.output("topic create orders -q 1");
    for bodies in ["a\nb\n", "c\nd\n", "e\n"] {
        shell.pipe(bodies, "send -t orders --lines -");
        shell.0.advance_clock(Duration::from_secs(60));
    }
    assert_eq!(shell.output("read -t orders"), "a\nb\nc\nd\ne\n");
    assert_eq!(shell.output("read -t orders --broker broker-a --queue 0 --offset 1 --count 2"), "b\nc\n");
    assert_eq!(shell.output("read -t orders --offset 3 --until-offset 4"), "d\n");
    assert_eq!(shell.output("read -t orders --offset 9"), "");
    let all = shell.json("read -t orders");
    let times = format!("--since {} --until {}", all[2]["stored_ms"], all[4]["stored_ms"]);
    assert_eq!(shell.output(&format!("read -t orders {times}")), "c\nd\n");
    assert_eq!(shell.output("group list"), "");
    assert_eq!(shell.json("consume -t orders -g peek --from first --count 5"), all);

    shell.run("read -t orders --queue 1", "").assert_fails(1, "has no read queue 1");
    shell.run("read -t orders --offset 3 --until-offset 2", "").assert_fails(1, "must end after it starts");
    shell.run("read -t orders --since 2026-02-01 --until 2026-01-01", "").assert_fails(1, "must end after it starts");
    shell.run("read -t other", "").assert_fails(1, "knows no topic");
    let nobody = Port::reserve().address();
    run(&["read", "-t", "orders", "-n", &nobody], b"").assert_fails(1, &nobody);
}

#[test]
fn a_search_by_key_is_complete_or_says_that_it_is_not() {
    let shell = Shell::new();
    shell.pipe(&"old\n".repeat(100), "send -t orders -k hot --lines -");
    let old = shell.json("message -t orders -k hot");
    assert_eq!(old.len(), 100);
    shell.0.advance_clock(Duration::from_secs(3600));
    shell.pipe(&"new\n".repeat(2000), "send -t orders -k hot --lines -");

    let newest = shell.run("message -t orders -k hot", "");
    newest.assert_fails(0, "warning: older messages with this key may be missing");
    shell.run("read -t orders -k hot", "").assert_fails(1, "the result is incomplete");
    let until = format!("--until {}", old[99]["stored_ms"].as_i64().unwrap() + 1);
    shell.run(&format!("message -t orders -k hot {until}"), "").assert_fails(1, "the result is incomplete");
    assert_eq!(shell.json(&format!("message -t orders -k hot --since {} {until}", old[0]["stored_ms"])), old);
}

#[test]
fn send_reads_what_consume_prints() {
    let shell = Shell::new();
    let text =
        json!({ "body": "杭州\r\n\u{1b}", "tag": "paid", "keys": ["a", "b"], "flag": 7, "properties": { "色": "红" } });
    let lines = format!("\u{feff}{text} \r\n\r\n \t\r\n{}\r\n", json!({ "body_base64": "/xs=" }));
    shell.pipe(&lines, "send -t orders --json-lines - --order-key k --delay 1h");
    shell.0.advance_clock(Duration::from_secs(7200));
    let printed = shell.output("consume -t orders -g peek --from first --count 2 --json");
    shell.pipe(&printed, "send -t copy --json-lines - --order-key k");

    let copies = shell.json("read -t copy");
    for key in ["body", "tag", "keys", "flag"] {
        assert_eq!(copies[0][key], text[key]);
    }
    assert_eq!((&copies[0]["properties"]["色"], &copies[1]["body_base64"]), (&json!("红"), &json!("/xs=")));
    assert!(!printed.contains(copies[0]["unique_key"].as_str().unwrap()));

    shell.pipe(&printed, "send --json-lines - --tag again");
    assert_eq!(shell.json("read -t orders")[3]["tag"], "again");
}

#[test]
fn a_json_line_that_is_no_message_is_named_and_the_others_go_on() {
    let shell = Shell::new();
    let cases = [
        ("plain", "it is not a JSON object"),
        (r#"{"topic": "T", "body": {"a": 1}}"#, "it is not a message in JSON: invalid type: map, expected a string"),
        (r#"{"body": "x"}"#, r#"it has no "topic""#),
        (r#"{"topic": "T"}"#, r#"it must have either "body" or "body_base64""#),
        (r#"{"topic": "T", "body_base64": "?"}"#, r#"its "body_base64" is not Base64"#),
        (r#"{"topic": "T", "compressed_body_base64": "eA=="}"#, "its body could not be decompressed"),
    ];
    let lines = cases.map(|(line, _)| line).join("\n") + "\n" + r#"{"topic": "T", "body": "sound"}"#;
    let sent = shell.run("send --json-lines -", &lines);
    for (index, (_, cause)) in cases.iter().enumerate() {
        sent.assert_fails(1, &format!("line {}: {cause}", index + 1));
    }
    assert_eq!(shell.output("read -t T"), "sound\n");
}

#[test]
fn dead_letters_are_listed_shown_redriven_and_purged() {
    let shell = Shell::new();
    shell.run("dead-letters list billing", "").assert_fails(1, "no broker knows the group");
    shell.output("topic create orders -q 1");
    shell.pipe("a\nb\n", "send -t orders --tag new --lines -");
    shell.output("send -t orders c\u{1b} --tag paid -k order-17 -p city=Hangzhou");
    shell.give_up_on(3, "");

    let listed = shell.output("dead-letters list billing");
    assert!(listed.starts_with("ID ") && listed.lines().count() == 4 && listed.contains("order-17"), "{listed}");
    let id = shell.json("dead-letters list billing --tag paid")[0]["id"].as_str().unwrap().to_owned();
    let shown = shell.output(&format!("dead-letters show billing --id {id}"));
    assert!(shown.contains("city=Hangzhou") && shown.ends_with("c\\u{1b}\n"), "{shown}");

    let planned = "1 of 3 dead letters of billing would be redriven\n2 others would be moved to the end of the list\n";
    assert_eq!(shell.output("dead-letters redrive billing -k order-17 --dry-run"), planned);
    assert_eq!(shell.output("dead-letters redrive billing -k order-17"), planned.replace("would be", "were"));
    let again = shell.json("consume -t orders -g billing --count 1").remove(0);
    assert_eq!(json!([again["unique_key"], again["topic"], again["tag"]]), json!([id, "orders", "paid"]));
    shell.run(&format!("dead-letters show billing --id {id}"), "").assert_fails(1, "no such dead letter");

    shell.pipe(&shell.output("dead-letters list billing --json"), "send -t parked --json-lines - --order-key k");
    assert_eq!(shell.output("read -t parked"), "a\nb\n");
    for (flags, purged) in [(" --dry-run", 0), ("", 2)] {
        let counts = shell.json(&format!("dead-letters purge billing{flags}")).remove(0);
        assert_eq!(json!([counts["selected"], counts["purged"]]), json!([2, purged]));
    }
    assert_eq!(shell.output("dead-letters list billing --json"), "");
}

#[test]
fn an_interrupted_redrive_says_how_far_it_came_and_the_next_goes_on() {
    let mut shell = Shell::new();
    shell.pipe(&"x\n".repeat(1100), "send -t orders --lines -");
    shell.give_up_on(1100, "");
    assert_eq!(shell.output("dead-letters list billing").lines().filter(|line| line.contains("orders")).count(), 1100);

    shell.0.broker(0).inject(Fault::stall().on_request_code(RequestCode::PULL_MESSAGE));
    let mut command = support::ogive();
    command.args(shell.arguments("dead-letters redrive billing --timeout 600"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the first pull", || (shell.0.broker(0).fault_count() > 0).then_some(()));
    eventually("the second signal to end it", || {
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        child.try_wait().unwrap()
    });
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(1), &b"0 of 1100 dead letters of billing were redriven\n"[..])
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("run the command again"), "{output:?}");

    shell.0.broker(0).heal();
    assert_eq!(shell.json("dead-letters redrive billing")[0]["redriven"], 1100);
    assert_eq!(shell.0.messages("%RETRY%billing").len(), 1100);
}

#[test]
fn every_client_command_keeps_to_its_namespace() {
    let shell = Shell::new();
    shell.output("topic create orders -q 1 --namespace shop");
    shell.output("send -t orders inside -k k --namespace shop");
    shell.output("send -t orders outside -k k");
    assert_eq!(shell.output("topic list"), "orders\nshop%orders\n");
    assert_eq!(shell.output("topic list --namespace shop"), "orders\n");
    shell.give_up_on(1, "shop");
    shell.run("dead-letters list billing", "").assert_fails(1, "no broker knows the group");

    let in_shop = |line: &str| shell.json(&format!("{line} --namespace shop")).remove(0);
    let check = |line| {
        let message = in_shop(line);
        assert_eq!(json!([message["topic"], message["body"]]), json!(["orders", "inside"]), "{line}");
    };
    for line in ["read -t orders", "message -t orders -k k", "dead-letters show billing -t orders"] {
        check(line);
    }
    assert_eq!(in_shop("dead-letters purge billing")["purged"], 1);
    assert_eq!(in_shop("group reset TOOLS_CONSUMER -t %DLQ%billing --to first")["after"], 0);
    assert_eq!(in_shop("dead-letters redrive billing")["redriven"], 1);
    check("consume -t orders -g billing --count 1");
    assert_eq!(shell.output("group list"), "shop%billing\n");
    shell.run("read -t orders --namespace a.b", "").assert_fails(1, "namespace");
}
