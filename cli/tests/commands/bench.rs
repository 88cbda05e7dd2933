use std::thread;
use std::time::Duration;

use ogive_tests::apache::{Port, Process, eventually};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::TestCluster;
use serde_json::Value;

use crate::{Run, run, support};

fn cluster() -> TestCluster {
    block_on_tokio(TestCluster::start())
}

fn bench(name_server: &str, flags: &str) -> Run {
    run(&[vec!["bench", "-n", name_server, "-t", "T"], flags.split(' ').collect()].concat(), b"")
}

/// The report of a run that succeeds.
#[track_caller]
fn report(cluster: &TestCluster, flags: &str) -> Value {
    let run = bench(cluster.address(), &format!("--json {flags}"));
    assert_eq!(run.status, 0, "{run:?}");
    run.json_lines().remove(0)
}

#[test]
fn it_counts_what_the_broker_stored() {
    let cluster = cluster();
    let report = report(&cluster, "--in-flight 4 --size 9 --seconds 1");
    let stored = cluster.messages("T");
    // One more message found the route.
    assert_eq!((&report["sent"], &report["failed"]), (&(stored.len() - 1).into(), &0.into()));
    assert_eq!(stored[0].message.body().len(), 9);
    assert!(report["per_second"].as_u64() > Some(0) && report["p50_us"].as_u64() <= report["p99_us"].as_u64());
}

#[test]
fn it_sends_in_batches_or_on_one_key() {
    for flag in ["--batch", "--ordered"] {
        let cluster = cluster();
        let (report, stored) = (report(&cluster, &format!("--seconds 1 {flag}")), cluster.messages("T"));
        assert_eq!((&report["sent"], &report["failed"]), (&(stored.len() - 1).into(), &0.into()));
        // Single sends take the queues in turn. The first message found the route.
        assert_eq!(stored[1].queue, stored[2].queue);
        assert!(flag == "--batch" || stored.iter().all(|message| message.queue == stored[0].queue));
    }
}

#[test]
fn a_rate_fixes_the_number_of_sends() {
    let cluster = cluster();
    let run = bench(cluster.address(), "--rate 50 --seconds 1");
    let keys: Vec<_> = run.stdout.split(' ').map(|word| word.split_once('=').unwrap().0).collect();
    assert_eq!(keys, ["sent", "failed", "seconds", "per_second", "p50_us", "p99_us", "max_us", "p999_us"]);
    assert!(run.stdout.starts_with("sent=50 failed=0 "), "{run:?}");
    assert_eq!(cluster.messages("T").len(), 51);
}

#[test]
fn a_stall_counts_for_every_send_that_was_due_during_it() {
    let cluster = cluster();
    let mut command = support::ogive();
    command.args(["bench", "-n", cluster.address(), "-t", "T", "--rate", "100", "--seconds", "2", "--in-flight", "1"]);
    let mut bench = Process::spawn("ogive bench", command.args(["--log", "off", "--json"]));
    eventually("the first sends", || (cluster.messages("T").len() > 2).then_some(()));
    bench.freeze();
    let unsent = 200_usize.saturating_sub(cluster.messages("T").len());
    thread::sleep(Duration::from_millis(500));
    bench.thaw();
    assert!(bench.wait().success(), "{}", bench.output());

    let report: Value = serde_json::from_str(&bench.output()).unwrap();
    assert_eq!(report["sent"], 200);
    // At most one send was in flight, but more than a hundredth of all were due in the first 100 ms of the stall. On a
    // slow machine it may have come too late for that.
    assert!(report["p99_us"].as_u64() > Some(400_000) || unsent < 10, "{report}");
}

#[test]
fn a_backlog_is_read_whole_and_only_a_group_commits() {
    let cluster = cluster();
    report(&cluster, "--rate 300 --seconds 1");
    for flags in ["--consume", "--consume --handlers 4", "--consume --group g"] {
        let report = report(&cluster, &format!("--seconds 600 {flags}"));
        assert!(report["received"] == 301 && report["per_second"].as_u64() > Some(0), "{flags}: {report}");
    }
    bench(cluster.address(), "--consume --group g").assert_fails(1, "has no messages to consume");
    assert_eq!(cluster.messages("T").len(), 301);
}

#[test]
fn each_measured_send_is_timed_until_its_delivery() {
    let cluster = cluster();
    for flags in ["--size 16", "--handlers 4 --warm-seconds 1"] {
        let report = report(&cluster, &format!("--consume --rate 100 --seconds 1 {flags}"));
        assert_eq!((&report["sent"], &report["received"]), (&100.into(), &100.into()));
        let latencies = ["p50", "p99", "p999", "max"].map(|name| report[format!("delivery_{name}_us")].as_u64());
        assert!(latencies[0] > Some(0) && latencies.is_sorted(), "{report}");
    }
}

#[test]
fn what_cannot_be_measured_is_named() {
    let nobody = Port::reserve().address();
    for flags in ["--rate 10", "--consume", "--consume --rate 10"] {
        bench(&nobody, flags).assert_fails(1, &nobody);
    }
    bench(cluster().address(), "--consume").assert_fails(1, "\"T\"");
    bench(&nobody, "--consume --rate 10 --size 15").assert_fails(1, "--size must be at least 16");
    bench(&nobody, "--handlers 4").assert_fails(2, "--consume");
    bench(&nobody, "--rate 0").assert_fails(2, "--rate");
}
