use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use ogive_tests::ServerSetup;
use ogive_tests::apache::{Port, Process, eventually};
use ogive_tests::replicas::bodies;

use crate::run;
use crate::support::ogive;

/// Sends to one fixed queue, and returns the offset.
pub(crate) fn send(namesrv: &str, topic: &str) -> u64 {
    let sent = run(&["send", "-n", namesrv, "-t", topic, "x", "--order-key", "k", "--json"], b"");
    sent.json_lines()[0]["queue_offset"].as_u64().unwrap_or_else(|| panic!("{sent:?}"))
}

pub(crate) fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn it_is_routable_when_ready_and_keeps_its_messages_over_sigterm() {
    let setup = ServerSetup::new(ogive);
    for offset in 0..2 {
        let mut server = setup.serve(&[]);
        assert_eq!(send(&setup.namesrv(), "DefaultCluster"), offset);
        assert!(server.stop().success(), "{}", server.output());
    }
}

#[test]
fn several_threads_give_each_send_an_offset_of_its_own() {
    let setup = ServerSetup::new(ogive);
    let (mut server, namesrv) = (setup.serve(&["--threads", "4"]), setup.namesrv());
    let send_many = || {
        let arguments = ["send", "-n", &namesrv, "-t", "DefaultCluster", "--lines", "-", "--order-key", "k", "--json"];
        let receipts = run(&arguments, "x\n".repeat(500).as_bytes()).json_lines();
        Vec::from_iter(receipts.iter().filter_map(|receipt| receipt["queue_offset"].as_u64()))
    };
    let mut offsets =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(send_many)).map(|it| it.join().unwrap())).concat();
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..2000));
    assert!(server.stop().success(), "{}", server.output());
}

#[test]
fn an_ignored_key_warns_and_a_bad_or_unsafe_one_stops_the_start() {
    let mut setup = ServerSetup::new(ogive);
    setup.config = setup.config.set("noSuchKey", 1);
    let output = setup.serve(&[]).output();
    assert!(output.lines().any(|line| line.contains("WARN") && line.contains("noSuchKey")), "{output}");

    for (key, value) in [("flushDiskType", "SYNC"), ("maxMessageSize", "4M"), ("enableDLegerCommitLog", "true")] {
        let mut setup = ServerSetup::new(ogive);
        setup.config = setup.config.set(key, value);
        let mut server = Process::spawn("ogive serve", &setup.command());
        assert!(server.wait().code() == Some(1) && server.output().contains(&format!("{key} = \"{value}\"")));
    }
}

#[test]
fn a_broker_alone_registers_with_a_name_server_alone() {
    let port = Port::reserve();
    let mut name_server = Process::spawn("namesrv", ogive().args(["namesrv", "--port", &port.number().to_string()]));
    name_server.wait_for_output("ready");
    let mut broker =
        Process::spawn("broker", ogive().args(["serve", "--memory", "--port", "0", "--namesrv", &port.address()]));
    broker.wait_for_output(ServerSetup::READY);
    assert_eq!(send(&port.address(), "T"), 0);
    assert!(broker.stop().success() && name_server.stop().success());
}

#[test]
fn a_slave_serves_what_its_sync_master_called_ok_before_kill_9() {
    let (mut master, slave_port) = (ServerSetup::new(ogive), Port::reserve());
    master.config = master.config.set("brokerRole", "SYNC_MASTER");
    let slave = ServerSetup::new(ogive)
        .config
        .set("brokerRole", "SLAVE")
        .set("brokerId", 1)
        .set("listenPort", slave_port.number());
    let mut slave_command = ogive();
    slave_command.args(["serve", "--namesrv", &master.namesrv(), "--config"]).arg(slave.save());
    let (mut master_process, _slave_process) = (master.serve(&[]), Process::spawn("slave", &slave_command));
    let confirmed = eventually("a send with status ok", || {
        let sent = run(&["send", "-n", &master.namesrv(), "-t", "T", "x", "--order-key", "k", "--json"], b"");
        sent.json_lines().pop().filter(|sent| sent["status"] == "ok")
    });
    master_process.kill();
    let held = bodies(&slave_port.address(), "T", 3, confirmed["queue_offset"].as_u64().unwrap() as usize);
    assert_eq!(held, [b"x"]);
}

#[test]
fn metrics_follow_the_traffic() {
    let (setup, metrics) = (ServerSetup::new(ogive), Port::reserve());
    let _server = setup.serve(&["--metrics", &metrics.address()]);
    let _idle = TcpStream::connect(metrics.address()).unwrap();
    for _ in 0..3 {
        send(&setup.namesrv(), "T");
    }
    let consume = ["consume", "-n", &setup.namesrv(), "-t", "T", "-g", "g", "--from", "first", "--count", "1"];
    assert_eq!(run(&consume, b"").status, 0);
    let page = get(&metrics.address(), "/metrics");
    let expected = [
        "\nogive_messages_in_total 3\n",
        "\nogive_send_seconds_bucket{le=\"+Inf\"} 3\n",
        "\nogive_queue_end_offset{topic=\"T\",queue=\"3\"} 3\n",
        "\nogive_consumer_lag{group=\"g\",topic=\"T\",queue=\"3\"} 2\n",
        "\nogive_group_members{group=\"g\"} 0\n",
        "\nogive_group_lag{group=\"g\"} 2\n",
        "\nogive_group_oldest_waiting_seconds{group=\"g\"} ",
        "\nogive_group_waiting_retries{group=\"g\"} 0\n",
        "\nogive_group_dead_letters{group=\"g\"} 0\n",
        "\nogive_disk_used_bytes ",
        "\nogive_bad_records_total 0\n",
        "\nogive_clock_jumps_total ",
    ];
    assert!(expected.iter().all(|line| page.contains(line)), "{page}");

    send(&setup.namesrv(), "%DLQ%g");
    let page = get(&metrics.address(), "/metrics");
    assert!(page.contains("\nogive_group_dead_letters{group=\"g\"} 1\n"), "{page}");
    eventually("a purge of the dead letter", || {
        run(&["dead-letters", "purge", "g", "-n", &setup.namesrv()], b"").stdout.starts_with("1 of 1").then_some(())
    });
    let page = get(&metrics.address(), "/metrics");
    assert!(page.contains("\nogive_group_dead_letters{group=\"g\"} 0\n"), "{page}");
    assert!(!page.contains("ogive_group_lag{group=\"TOOLS_CONSUMER\"}"), "{page}");

    assert!(get(&metrics.address(), "/health").starts_with("HTTP/1.1 200"));
    assert!(get(&metrics.address(), "/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn a_store_that_refuses_sends_is_not_healthy() {
    let (mut setup, metrics) = (ServerSetup::new(ogive), Port::reserve());
    setup.config = setup.config.set("diskSpaceWarningLevelRatio", 0);
    let _server = setup.serve(&["--metrics", &metrics.address()]);
    let health = || Some(get(&metrics.address(), "/health")).filter(|health| health.starts_with("HTTP/1.1 503"));
    let health =
        ogive_tests::runtimes::block_on_tokio(ogive_tests::runtimes::until::<ogive_tokio::Tokio, _>("a 503", health));
    assert!(health.contains("disk"), "{health}");
}

#[test]
fn flags_cannot_undo_what_the_file_promises() {
    let mut setup = ServerSetup::new(ogive);
    let (log, other) = (ogive_tests::apache::scratch_dir(), ogive_tests::apache::scratch_dir());
    setup.config = setup.config.set("flushDiskType", "SYNC_FLUSH").set("storePathCommitLog", log.display());
    for (flags, key) in
        [(&["--memory"][..], "flushDiskType"), (&["--data", other.to_str().unwrap()], "storePathCommitLog")]
    {
        let mut server = Process::spawn("ogive serve", setup.command().args(flags));
        assert!(server.wait().code() == Some(1) && server.output().contains(key), "{}", server.output());
    }
    assert!(setup.serve(&[]).stop().success());
}
