//! `group lag`, once and with `--watch`.

use std::fs::File;
use std::io::Read;

use ogive_tests::apache::{Process, eventually};
use ogive_tokio::consumer::Sharing;
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::Shell;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// The group `billing` is at the start of `orders`, which has one queue on each broker.
fn with_a_group(shell: Shell) -> Shell {
    shell.output("topic create orders -q 1");
    shell.output("group create billing");
    shell.output("group reset billing -t orders --to first");
    shell
}

#[test]
fn lag_shows_the_owner_the_age_the_retries_and_the_dead_letters() {
    let shell = with_a_group(Shell::new());
    shell.send_to_queues("orders", [0; 4]);
    let consumer = shell.join("*");
    let receive = || shell.runtime.block_on(consumer.receive()).unwrap().unwrap();
    receive().retry();
    receive().retry();
    receive().dead_letter();
    let _unfinished = receive();

    let totals = json!({ "group": "billing", "lag": 1, "waiting_retries": 2, "due_retries": 0, "dead_letters": 1 });
    eventually("the totals", || (shell.json("group lag billing --summary")[0] == totals).then_some(()));
    let row = shell.json("group lag billing -t orders").remove(0);
    assert_eq!(row["owner"], consumer.client_id());
    assert_eq!(row["oldest_stored_ms"], shell.json("topic describe orders")[0]["queues"][0]["last_stored_ms"]);
    assert_eq!(json!([row["group_waiting_retries"], row["group_dead_letters"]]), json!([2, 1]));

    let text = shell.output("group lag billing -t orders");
    let ending = "\n\nGROUP            billing\nLAG              1\nWAITING RETRIES  2\nDUE RETRIES      0\nDEAD LETTERS     1\n";
    assert!(text.ends_with(&format!("{}{ending}", consumer.client_id())), "{text}");
}

#[test]
fn lag_shows_how_many_messages_pop_consumers_hold() {
    let shell = with_a_group(Shell::new());
    shell.send_to_queues("orders", [0]);
    let config = ConsumerConfig::new("billing").name_servers(shell.cluster.address()).subscribe("orders");
    let consumer = shell.runtime.block_on(Consumer::start(config.sharing(Sharing::Pop))).unwrap();
    let _held = shell.runtime.block_on(consumer.receive());
    assert_eq!(shell.json("group lag billing -t orders")[0]["in_flight"], 1);
    assert_eq!(shell.json("group lag billing --summary")[0]["in_flight"], 1);
    assert!(shell.output("group lag billing").ends_with("\nIN FLIGHT        1\n"));
}

#[test]
fn a_group_without_offsets_does_not_pass_for_one_that_has_caught_up() {
    let shell = Shell::new();
    shell.output("group create billing");
    let (status, _, stderr) = shell.run("group lag billing");
    assert!(status == 0 && stderr.contains("name a topic with -t"), "{stderr}");
}

#[test]
fn lag_shows_what_it_can_and_fails_if_a_broker_does_not_answer() {
    let mut shell = with_a_group(Shell::with_two_brokers());
    shell.cluster.broker(0).inject(Fault::disconnect().on_all_requests());
    let (status, stdout, stderr) = shell.run("group lag billing");
    assert!(stdout.contains("orders  broker-b") && stdout.contains("LAG              unknown"), "{stdout}");
    assert!(status == 1 && stderr.contains("queues are missing: broker broker-a"), "{stderr}");
}

#[test]
fn a_watch_gives_rates_outlasts_a_broker_and_ends_at_a_signal() {
    let mut shell = with_a_group(Shell::new());
    let mut watch = Process::spawn("watch", &shell.command("group lag billing --watch --interval 20ms --json"));
    let has_row = |watch: &Process, holds: &dyn Fn(&Value) -> bool| {
        watch.output().lines().filter_map(|line| serde_json::from_str(line).ok()).find(holds)
    };
    let first = eventually("a first report", || has_row(&watch, &|_| true));
    assert_eq!(first.get("in_per_second"), Some(&Value::Null));

    shell.send_to_queues("orders", [0; 3]);
    eventually("a rate in", || has_row(&watch, &|row| row["in_per_second"].as_f64() > Some(0.0)));

    shell.cluster.broker(0).inject(Fault::disconnect().on_all_requests());
    watch.wait_for_output("trying again");
    shell.cluster.broker(0).heal();
    shell.output("group reset billing -t orders --queue 0 --offset 1");
    eventually("a report after the failure", || has_row(&watch, &|row| row["committed"] == 1));
    assert!(watch.stop().success());
}

#[test]
fn a_watch_redraws_a_terminal_and_appends_to_a_pipe() {
    let shell = with_a_group(Shell::new());
    let line = "group lag billing --watch --interval 10ms --count 2";
    let piped = shell.output(line);
    assert_eq!((piped.matches("IN/S").count(), piped.contains('\x1b')), (2, false), "{piped}");

    let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(pty::ptsname(&screen, []).unwrap(), flags, Mode::empty()).unwrap();
    let mut child = shell.command(line).env("TERM", "xterm").stdout(terminal).spawn().unwrap();
    let mut shown = Vec::new();
    // Linux ends a terminal's output with an error.
    let _ = File::from(screen).read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    assert!(child.wait().unwrap().success() && shown.matches(CLEAR_SCREEN).count() == 2, "{shown:?}");
}

#[test]
fn a_watch_with_a_wrong_group_or_interval_ends_at_once() {
    let shell = Shell::new();
    shell.assert_fails("group lag typo --watch", 1, "no broker knows the group");
    shell.assert_fails("group lag typo --watch --interval 0", 2, "from 10ms to 24h");
}
