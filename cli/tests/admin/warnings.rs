//! Mistakes that fail nothing at once, and the commands that point them out.

use ogive_tests::apache::eventually;
use ogive_tokio::Message;
use serde_json::{Value, json};

use crate::Shell;

/// The doctor's warnings. A test machine's full disk is none of them.
fn warnings(shell: &Shell, line: &str) -> Vec<Value> {
    shell.json(line).into_iter().filter(|check| check["verdict"] != "ok" && check["step"] != "broker").collect()
}

#[test]
fn members_whose_filters_differ_are_named() {
    let shell = Shell::new();
    shell.output("topic create orders");
    let members = [shell.join("x"), shell.join("y")];
    let [on_x, on_y] = members.each_ref().map(|member| member.client_id());
    let described = eventually("both members", || {
        let described: Value = serde_json::from_str(&shell.run("group describe billing --json").1).ok()?;
        (described["members"].as_array()?.len() == 2).then_some(described)
    });
    let conflict = json!({ "topic": "orders", "filters": { "x": [on_x], "y": [on_y] }, "unsubscribed": [] });
    assert_eq!(described["conflicts"], json!([conflict]));

    let names = format!(r#""{on_x}" on "x"; "{on_y}" on "y""#);
    for line in ["group describe billing", "group lag billing"] {
        let (status, _, stderr) = shell.run(line);
        assert!(status == 0 && stderr.starts_with("warning: ") && stderr.contains(&names), "{line}: {stderr}");
    }
    for line in ["doctor", "doctor -t orders"] {
        let [check] = &warnings(&shell, line)[..] else { panic!("{}", shell.output(line)) };
        assert!(check["step"] == "consumers" && check["finding"].as_str().unwrap().contains(&names), "{check}");
    }
}

#[test]
fn the_doctor_says_how_to_spread_a_topic_that_a_send_created_on_one_broker() {
    let shell = Shell::with_two_brokers();
    let holder = shell.send(Message::new("orders", "body")).queue().broker.clone();
    let found = eventually("the route", || warnings(&shell, "doctor").pop().filter(|check| check["step"] == "route"));
    let expected = format!(r#"the topic "orders" is on ["{holder}"] but not on"#);
    assert!(found["finding"].as_str().unwrap().starts_with(&expected), "{found}");
    assert_eq!(warnings(&shell, "doctor -t orders"), std::slice::from_ref(&found));

    let command = found["advice"].as_str().unwrap().split('`').nth(1).unwrap();
    shell.output(command.strip_prefix("ogive ").unwrap());
    assert_eq!(warnings(&shell, "doctor"), [] as [Value; 0]);
    let brokers = shell.json("topic describe orders").remove(0)["brokers"].take();
    assert_eq!(brokers[0]["write_queues"], brokers[1]["write_queues"]);
}

#[test]
fn a_topic_is_spread_with_its_type() {
    let shell = Shell::with_two_brokers();
    shell.output("topic create payments --type fifo --broker broker-a");
    let [found] = &warnings(&shell, "doctor")[..] else { panic!("{}", shell.output("doctor")) };
    let command = found["advice"].as_str().unwrap().split('`').nth(1).unwrap();
    shell.output(command.strip_prefix("ogive ").unwrap());
    assert_eq!(shell.json("topic describe payments")[0]["brokers"][1]["type"], "fifo");
}

#[test]
fn a_suggested_command_can_be_pasted_although_its_topic_has_a_bar() {
    let shell = Shell::with_two_brokers();
    let paste_suggestion_of = |line: &str| {
        let (_, printed) = shell.run_in_sh(line);
        let suggestion = printed.split('`').find_map(|part| part.strip_prefix("ogive ")).expect(&printed);
        let (status, printed) = shell.run_in_sh(suggestion);
        assert!(status == 0 && printed.starts_with("topic eu|orders is on"), "{suggestion}: {printed}");
    };
    paste_suggestion_of("doctor -t 'eu|orders'");
    shell.output("topic delete eu|orders");
    shell.output("topic create eu|orders --queues 2 --broker broker-a");
    paste_suggestion_of("doctor -t 'eu|orders'");

    shell.send_to_queues("eu|orders", [1]);
    paste_suggestion_of("topic update 'eu|orders' --queues 1");
    shell.output("group create billing");
    assert_eq!(shell.run("topic update eu|orders --queues 1").0, 0);
    paste_suggestion_of("group lag billing -t 'eu|orders'");
}
