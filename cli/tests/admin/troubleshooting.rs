//! Runs the commands of `docs/troubleshooting.md`, section by section, on a cluster that has that section's trouble.
//!
//! A row's command must print each piece of code in the row's last cell, and succeed unless that cell says otherwise.

use ogive_tests::apache::eventually;
use ogive_tokio::consumer::PendingMessage;
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, Message};
use serde_json::json;

use crate::Shell;

const PAGE: &str = include_str!("../../../docs/troubleshooting.md");

#[test]
fn every_command_of_the_page_shows_what_the_page_says() {
    let mut row_count = 0;
    for section in PAGE.split("\n## ").skip(1) {
        let rows = Vec::from_iter(section.lines().filter_map(Row::parse));
        row_count += rows.len();
        let run_rows = |shell: &Shell| rows.iter().for_each(|row| row.check(shell));
        match section.lines().next().unwrap() {
            "Sends fail" => with_a_closed_topic_on_one_of_two_brokers(run_rows),
            "A broker does not answer" => with_a_silent_broker(run_rows),
            "A group falls behind" => with_a_message_that_is_never_settled(run_rows),
            "A handler fails" => with_a_retry_and_dead_letters(run_rows),
            "A message is missing" => with_differing_filters_and_a_hidden_queue(run_rows),
            heading => panic!("no trouble is prepared for {heading:?}"),
        }
    }
    assert_eq!(row_count, PAGE.matches("`ogive ").count(), "a command stands outside the rows");
}

fn with_a_closed_topic_on_one_of_two_brokers(run_rows: impl Fn(&Shell)) {
    let shell = Shell::with_two_brokers();
    shell.output("topic create orders --broker broker-a --no-write");
    shell.assert_fails("send -t orders refused", 1, "orders");
    run_rows(&shell);
    shell.send(Message::new("orders", "taken"));
}

fn with_a_silent_broker(run_rows: impl Fn(&Shell)) {
    let mut shell = Shell::with_two_brokers();
    shell.output("topic create orders");
    shell.cluster.broker(1).inject(Fault::disconnect().on_all_requests());
    run_rows(&shell);
}

fn with_a_message_that_is_never_settled(run_rows: impl Fn(&Shell)) {
    let shell = with_three_orders();
    let consumer = shell.join("*");
    receive(&shell, &consumer).acknowledge();
    let _never_settled = receive(&shell, &consumer);
    receive(&shell, &consumer).acknowledge();
    wait_for_commit(&shell, 1);
    run_rows(&shell);
    assert_eq!(receive(&shell, &consumer).queue_offset(), 2);
}

fn with_a_retry_and_dead_letters(run_rows: impl Fn(&Shell)) {
    let shell = with_three_orders();
    shell.send(Message::new("orders", "4 coffees"));
    let consumer = shell.join("*");
    for reason in ["the bank timed out", "the amount is negative", "the bank timed out"] {
        receive(&shell, &consumer).dead_letter_because(reason);
    }
    receive(&shell, &consumer).retry();
    wait_for_commit(&shell, 4);
    run_rows(&shell);
    let redriven = [(); 2].map(|()| receive(&shell, &consumer));
    assert_eq!(redriven.each_ref().map(|message| &message.body()[..]), [b"2 coffees", b"3 coffees"]);
    assert_eq!(shell.json("group lag billing --summary")[0]["dead_letters"], 0);
}

fn with_differing_filters_and_a_hidden_queue(run_rows: impl Fn(&Shell)) {
    let shell = Shell::new();
    shell.output("topic create orders --queues 1");
    shell.send(Message::new("orders", "2 coffees").with_tag("placed").with_key("order-17"));
    shell.output("topic update orders --queues 2");
    shell.send_to_queues("orders", [1, 1]);
    assert_eq!(shell.run("topic update orders --queues 1").0, 0);
    let _members = [shell.join("paid"), shell.join("refunded")];
    wait_for_commit(&shell, 1);
    run_rows(&shell);
}

fn with_three_orders() -> Shell {
    let shell = Shell::new();
    shell.output("topic create orders --queues 1");
    for (key, body) in [("order-17", "2 coffees"), ("order-18", "-1 coffees"), ("order-19", "3 coffees")] {
        shell.send(Message::new("orders", body).with_key(key));
    }
    shell
}

fn receive(shell: &Shell, consumer: &Consumer) -> PendingMessage {
    shell.runtime.block_on(consumer.receive()).unwrap().unwrap()
}

/// Waits until the group has this offset in the first queue of `orders`.
fn wait_for_commit(shell: &Shell, offset: u64) {
    eventually("the commit", || {
        let (_, rows, _) = shell.run("group lag billing -t orders --json");
        let row: serde_json::Value = serde_json::from_str(rows.lines().next()?).unwrap();
        (row["committed"] == json!(offset)).then_some(())
    });
}

struct Row {
    command: &'static str,
    look_for: &'static str,
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let [_, _symptom, command, look_for, _] = Vec::from_iter(line.split('|').map(str::trim))[..] else {
            return None;
        };
        Some(Self { command: command.strip_prefix("`ogive ")?.strip_suffix('`')?, look_for })
    }

    fn check(&self, shell: &Shell) {
        let (status, printed) = shell.run_in_sh(self.command);
        // The page does not keep the spaces that align columns.
        let words = Vec::from_iter(printed.split_whitespace()).join(" ");
        let quotes = Vec::from_iter(self.look_for.split('`').skip(1).step_by(2));
        let expected_status = i32::from(self.look_for.contains("exits with 1"));
        assert!(
            status == expected_status && !quotes.is_empty() && quotes.iter().all(|quote| words.contains(quote)),
            "`ogive {}` should print {quotes:?}. It exited with {status}, and printed:\n{printed}",
            self.command
        );
    }
}
