//! `update`, `--dry-run`, and the reset of one queue.

use serde_json::{Value, json};

use crate::Shell;

/// The group `billing` is at the start of `orders`, whose two queues hold three messages and one.
fn shell_with_a_backlog() -> Shell {
    let shell = Shell::new();
    shell.output("topic create orders -q 2");
    shell.output("group create billing");
    shell.send_to_queues("orders", [0, 0, 0, 1]);
    shell.output("group reset billing -t orders --to first");
    shell
}

fn committed(shell: &Shell) -> Value {
    shell.json("group lag billing").iter().map(|row| row["committed"].clone()).collect()
}

#[test]
fn topic_update_changes_only_what_is_named() {
    let shell = Shell::new();
    shell.assert_fails("topic update orders --no-write", 1, "create it first");
    shell.output("topic create orders -q 2");
    for (flags, queues, readable, writable) in [
        ("--no-write", 2, true, false),
        ("--no-read", 2, false, false),
        ("--queues 3", 3, false, false),
        ("--write", 3, false, true),
        ("--read --no-write", 3, true, false),
    ] {
        shell.output(&format!("topic update orders {flags}"));
        let now = shell.json("topic describe orders").remove(0)["brokers"][0].take();
        let now = json!([now["read_queues"], now["write_queues"], now["readable"], now["writable"]]);
        assert_eq!(now, json!([queues, queues, readable, writable]), "{flags}");
    }
    shell.assert_fails("topic update orders", 2, "--queues");
    shell.assert_fails("topic update orders --read --no-read", 2, "cannot be used with");
}

#[test]
fn group_update_changes_only_what_is_named() {
    let shell = Shell::new();
    shell.assert_fails("group update billing --no-consume", 1, "create it first");
    shell.output("group create billing");
    for (flags, may_consume, max_retries) in
        [("--no-consume", false, 16), ("--max-retries 0", false, 0), ("--consume", true, 0)]
    {
        shell.output(&format!("group update billing {flags}"));
        let now = shell.json("group describe billing").remove(0);
        assert_eq!(json!([now["may_consume"], now["max_retries"]]), json!([may_consume, max_retries]), "{flags}");
    }
    shell.assert_fails("group update billing", 2, "--max-retries");
}

#[test]
fn a_topics_type_stays_until_another_is_named() {
    let shell = Shell::new();
    for (line, expected) in [
        ("create orders --type fifo", "fifo"),
        ("create orders", "fifo"),
        ("create orders --queues 2 --replace", "fifo"),
        ("update orders --no-write", "fifo"),
        ("update orders --type delay", "delay"),
        ("update orders --type transaction", "transaction"),
        ("update orders --type mixed", "mixed"),
        ("update orders --type none", "none"),
        ("create orders --type normal --replace", "normal"),
    ] {
        shell.output(&format!("topic {line}"));
        assert_eq!(shell.json("topic describe orders")[0]["brokers"][0]["type"], expected, "{line}");
    }
    shell.assert_fails("topic create orders --queues 2 --type fifo", 1, "type: normal");
    shell.assert_fails("topic update orders --type lite", 2, "possible values");
}

#[test]
fn a_group_stays_orderly_until_that_is_turned_off() {
    let shell = Shell::new();
    for (line, expected) in [
        ("create billing --orderly", true),
        ("create billing", true),
        ("create billing --replace", true),
        ("update billing --consume", true),
        ("update billing --no-orderly", false),
        ("update billing --orderly", true),
        ("create billing --no-orderly --replace", false),
    ] {
        shell.output(&format!("group {line}"));
        assert_eq!(shell.json("group describe billing")[0]["orderly"], expected, "{line}");
    }
    shell.assert_fails("group create billing --orderly", 1, "orderly: false");
    shell.assert_fails("group update billing --orderly --no-orderly", 2, "cannot be used with");
}

#[test]
fn a_dry_run_says_so_and_changes_nothing() {
    let shell = shell_with_a_backlog();
    let state = || {
        let views = ["topic list", "group list", "topic describe orders", "group describe billing"];
        (views.map(|line| shell.output(line)), committed(&shell))
    };
    let before = state();
    for line in [
        "topic create other",
        "topic create orders --no-write --replace",
        "topic update orders --no-read",
        "topic delete orders",
        "group create other",
        "group update billing --no-consume",
        "group delete billing",
        "group reset billing -t orders --to last",
        "group reset billing -t orders --queue 0 --offset 2",
    ] {
        let line = format!("{line} --dry-run");
        assert!(shell.output(&line).ends_with("dry run: nothing was changed\n"), "{line}");
        assert_eq!(shell.json(&line)[0]["dry_run"], true, "{line}");
    }
    assert_eq!(state(), before);
}

#[test]
fn a_dry_run_counts_what_would_be_lost() {
    let shell = shell_with_a_backlog();
    shell.output("group reset billing -t orders --queue 0 --offset 1");
    let topic = shell.json("topic delete orders --dry-run").remove(0);
    assert_eq!(json!([topic["messages"], topic["unconsumed"]]), json!([4, { "billing": 3 }]));
    assert_eq!(shell.json("group delete billing --dry-run")[0]["offsets"][0]["committed"], 1);

    let warning = shell.run("topic update orders --queues 1 --dry-run").2;
    assert!(warning.contains("1 messages on broker-a would be hidden"), "{warning}");
}

#[test]
fn one_queue_is_reset_to_an_offset_or_to_an_end() {
    let shell = shell_with_a_backlog();
    shell.output("group reset billing -t orders --queue 0 --offset 2");
    assert_eq!(committed(&shell), json!([2, 0]));
    shell.output("group reset billing -t orders --queue 1 --to last");
    assert_eq!(committed(&shell), json!([2, 1]));

    shell.assert_fails("group reset billing -t orders --queue 0 --offset 4", 1, "goes from 0 to 3");
    shell.assert_fails("group reset billing -t orders --queue 2 --offset 0", 1, "no queue 2");
    shell.assert_fails("group reset billing -t orders --offset 0", 2, "--queue");
    shell.assert_fails("group reset billing -t orders --queue 0 --to 2", 2, "use --offset");
    assert_eq!(committed(&shell), json!([2, 1]));
}
