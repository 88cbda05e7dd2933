//! `ogive serve` as a process: its standard error and its file descriptors.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use ogive_core::wire::RequestCode;
use ogive_tests::apache::{Port, Process, eventually, scratch_dir};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tests::{ServerSetup, call};
use ogive_tokio::{Message, Producer, ProducerConfig};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::serve::{get, send};
use crate::support::ogive;

/// Starts a server from a shell, after `prelude` has run there, and waits until its topics have routes.
fn serve_after(prelude: &str, setup: &ServerSetup, metrics: &Port) -> Process {
    let (ogive, mut shell) = (setup.command(), Command::new("sh"));
    shell.args(["-c", &format!(r#"{prelude} && exec "$@""#), "sh"]).arg(ogive.get_program()).args(ogive.get_args());
    shell.envs(ogive.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let server = Process::spawn("ogive serve", shell.args(["--metrics", &metrics.address()]).env("OGIVE_LOG", "info"));
    eventually("the name server", || TcpStream::connect(setup.namesrv()).ok());
    eventually("a route", || {
        let route = call(&setup.namesrv(), RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", "TBW102")]);
        (!route.body.is_empty()).then_some(())
    });
    server
}

fn cause_warnings(setup: &ServerSetup, count: usize) {
    for _ in 0..count {
        let mut stream = TcpStream::connect(setup.broker()).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        stream.write_all(&[0, 0, 0, 3]).unwrap();
        assert_eq!(
            stream.read_to_end(&mut Vec::new()).unwrap(),
            0,
            "the broker closes a connection after a malformed frame"
        );
    }
}

fn lost_lines(metrics: &Port) -> u64 {
    let page = get(&metrics.address(), "/metrics");
    page.lines().find_map(|line| line.strip_prefix("ogive_lost_log_lines_total ")).unwrap().parse().unwrap()
}

/// A named pipe, and its reading end, which does not block.
fn pipe() -> (PathBuf, File) {
    let path = scratch_dir().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let reader = rustix::fs::open(&path, flags, Mode::empty()).unwrap();
    (path, reader.into())
}

#[test]
fn it_serves_and_stops_when_standard_error_is_closed_or_its_disk_is_full() {
    let (path, reader) = pipe();
    let mut cases = vec![(path, Some(reader))];
    if cfg!(target_os = "linux") {
        cases.push(("/dev/full".into(), None));
    }
    for (path, reader) in cases {
        let (setup, metrics) = (ServerSetup::new(ogive), Port::reserve());
        let mut server = serve_after(&format!("exec 2>{path:?}"), &setup, &metrics);
        drop(reader);
        cause_warnings(&setup, 3);
        assert_eq!(send(&setup.namesrv(), "T"), 0);
        eventually("the lines to be counted", || (lost_lines(&metrics) >= 3).then_some(()));
        assert!(server.stop().success());
    }
}

#[test]
fn it_serves_and_stops_when_nobody_reads_standard_error_and_reports_the_lost_lines() {
    let (setup, metrics, (path, mut reader)) = (ServerSetup::new(ogive), Port::reserve(), pipe());
    let mut server = serve_after(&format!("exec >{path:?} 2>&1"), &setup, &metrics);
    while lost_lines(&metrics) == 0 {
        cause_warnings(&setup, 500);
    }
    assert_eq!(send(&setup.namesrv(), "T"), 0);

    let report =
        format!("log lines were lost, because standard error did not take them total={}", lost_lines(&metrics));
    let mut log = Vec::new();
    eventually("the report", || {
        drop(reader.read_to_end(&mut log));
        String::from_utf8_lossy(&log).contains(&report).then_some(())
    });

    // More than a pipe holds.
    cause_warnings(&setup, 1000);
    assert!(server.stop().success());
}

#[cfg(target_os = "linux")]
#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let server = serve_after("ulimit -S -n 100 && ulimit -H -n 900", &ServerSetup::new(ogive), &Port::reserve());
    let limits = fs::read_to_string(format!("/proc/{}/limits", server.id())).unwrap();
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(open_files.split_whitespace()), ["900", "900", "files"]);
}

#[test]
fn when_descriptors_run_out_only_new_connections_wait() {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum.or(own.current), ..own }).unwrap();
    let (mut setup, metrics) = (ServerSetup::new(ogive), Port::reserve());
    setup.config = setup.config.set("brokerRole", "ASYNC_MASTER").set("mappedFileSizeCommitLog", 4096);
    let mut server = serve_after("ulimit -n 1024", &setup, &metrics);
    let config = ProducerConfig::new("P").name_servers(setup.namesrv());
    let config = config.send_timeout(std::time::Duration::from_secs(60));
    let producer = block_on_tokio(Producer::start(config)).unwrap();
    let send_to = |topic: &str| block_on_tokio(producer.send(Message::new(topic, vec![7; 2000]))).unwrap();
    send_to("before");

    let addresses = [setup.broker(), setup.namesrv()];
    let idle = Vec::from_iter((0..1100).map(|index| TcpStream::connect(&addresses[index % 2]).unwrap()));
    server.wait_for_output("file descriptors are kept for the store");
    // Each takes new files: for its queue, for the topics, and every second one for the log.
    for index in 0..8 {
        send_to(&format!("during-{index}"));
    }
    assert_eq!(producer.stats().retries, 0);
    assert!(get(&metrics.address(), "/health").starts_with("HTTP/1.1 200"));

    drop(idle);
    assert_eq!(send(&setup.namesrv(), "after"), 0);
    assert!(server.stop().success());
}
