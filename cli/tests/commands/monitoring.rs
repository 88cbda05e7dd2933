//! What a supervisor sees of a server: its pages, its log and what it tells systemd.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use ogive_tests::ServerSetup;
use ogive_tests::apache::{Port, Process, eventually, scratch_dir};
use serde_json::{Value, json};

use crate::run;
use crate::serve::{get, send};
use crate::support::ogive;

fn status(pages: &Port, path: &str) -> u16 {
    get(&pages.address(), path)["HTTP/1.1 ".len()..][..3].parse().unwrap()
}

fn start_name_server(port: &Port, arguments: &[&str]) -> Process {
    let mut command = ogive();
    command.args(["namesrv", "--port", &port.number().to_string()]).args(arguments);
    let mut name_server = Process::spawn("namesrv", &command);
    name_server.wait_for_output("ready");
    name_server
}

/// The socket on which systemd listens.
struct Systemd(UnixDatagram);

impl Systemd {
    fn supervise(command: &mut Command) -> Self {
        let path = scratch_dir().join("notify");
        command.env("NOTIFY_SOCKET", &path);
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        Self(socket)
    }

    fn next(&self) -> String {
        let mut message = [0; 256];
        let length = self.0.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into()
    }
}

#[test]
fn a_broker_is_ready_only_while_a_name_server_knows_it() {
    let (namesrv, pages) = (Port::reserve(), Port::reserve());
    let mut command = ogive();
    command.args(["serve", "--memory", "--port", "0", "--namesrv", &namesrv.address(), "--metrics", &pages.address()]);
    let systemd = Systemd::supervise(command.arg("--no-grpc"));
    let mut broker = Process::spawn("broker", &command);
    let statuses = || ["/live", "/ready", "/health"].map(|path| status(&pages, path));

    assert_eq!(systemd.next(), "STATUS=waiting for a name server\n");
    broker.wait_for_output("cannot register");
    assert_eq!(statuses(), [200, 503, 200]);
    assert!(get(&pages.address(), "/metrics").contains("\nogive_registered 0\n"));
    assert!(!broker.output().contains("ready"), "{}", broker.output());

    let mut name_server = start_name_server(&namesrv, &[]);
    broker.wait_for_output(&format!(" ready namesrv={} listening=", namesrv.address()));
    assert_eq!(systemd.next(), "READY=1\nSTATUS=serving\n");
    assert_eq!(statuses(), [200, 200, 200]);
    assert_eq!(send(&namesrv.address(), "T"), 0);

    name_server.kill();
    eventually("the broker to miss its name server", || (statuses() == [200, 503, 200]).then_some(()));
    assert!(broker.stop().success());
    assert_eq!(systemd.next(), "STOPPING=1\nSTATUS=stopping\n");
}

#[test]
fn a_broker_that_reaches_no_controller_says_so_in_its_pages() {
    let (controller, namesrv, pages) = (Port::reserve(), Port::reserve(), Port::reserve());
    let mut setup = ServerSetup::new(ogive);
    setup.config = setup.config.set("enableControllerMode", true).set("controllerAddr", controller.address());
    let mut command = ogive();
    command.args(["serve", "--port", "0", "--metrics", &pages.address(), "--namesrv", &namesrv.address()]);
    let mut server = Process::spawn("broker", command.arg("--config").arg(setup.config.save()));
    server.wait_for_output("serving /metrics");

    // This page waits for the start.
    let page = get(&pages.address(), "/metrics");
    for sample in ["controller_reachable 0", "is_master 0", "has_master 0", "role_changes_total 0"] {
        assert!(page.contains(&format!("\nogive_replica_{sample}\n")), "{sample} in {page}");
    }
    let ready = get(&pages.address(), "/ready");
    assert!(ready.starts_with("HTTP/1.1 503"), "{ready}");
    assert!(ready.ends_with("\r\nfenced: no leader among the controllers answers\n"), "{ready}");
}

#[test]
fn a_server_that_is_starting_is_live_and_not_ready() {
    // The name server takes the connection and never answers, which holds up the start.
    let (silent, pages) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Port::reserve());
    let mut setup = ServerSetup::new(ogive);
    setup.config = setup.config.set("registerBrokerTimeoutMills", 600_000);
    let mut command = ogive();
    command.args(["serve", "--port", "0", "--metrics", &pages.address()]);
    command.args(["--namesrv", &silent.local_addr().unwrap().to_string(), "--config"]).arg(setup.config.save());
    let mut server = Process::spawn("broker", &command);
    server.wait_for_output("serving /metrics");
    assert_eq!(status(&pages, "/live"), 200);
    let ready = get(&pages.address(), "/ready");
    assert!(ready.starts_with("HTTP/1.1 503") && ready.ends_with("\r\nstarting\n"), "{ready}");
}

#[test]
fn a_name_server_has_the_pages_and_both_servers_count_closes_at_a_limit() {
    let (namesrv, namesrv_pages, setup, pages) =
        (Port::reserve(), Port::reserve(), ServerSetup::new(ogive), Port::reserve());
    let _name_server = start_name_server(&namesrv, &["--metrics", &namesrv_pages.address()]);
    let _server = setup.serve(&["--metrics", &pages.address()]);
    assert_eq!(["/live", "/ready", "/health", "/other"].map(|path| status(&namesrv_pages, path)), [200, 200, 200, 404]);

    for address in [namesrv.address(), setup.broker(), setup.broker()] {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&(1u32 << 30).to_be_bytes()).unwrap();
        assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
    let expected = [
        (&namesrv_pages, "ogive_namesrv_limit_closes_total{limit=\"maxFrameSize\"} 1"),
        (&namesrv_pages, "ogive_namesrv_brokers 0"),
        (&pages, "ogive_limit_closes_total{limit=\"maxFrameSize\"} 2"),
        (&pages, "ogive_limit_closes_total{limit=\"maxConnections\"} 0"),
        (&pages, "ogive_namesrv_limit_closes_total{limit=\"maxFrameSize\"} 0"),
        (&pages, "ogive_namesrv_brokers 1"),
    ];
    for (pages, sample) in expected {
        let page = get(&pages.address(), "/metrics");
        assert!(page.lines().any(|line| line == sample), "{sample} in {page}");
    }
}

#[test]
fn a_page_of_many_slices_and_chunks_has_every_offset_once() {
    let (setup, pages) = (ServerSetup::new(ogive), Port::reserve());
    let mut server = setup.serve(&[]);
    send(&setup.namesrv(), "T");
    assert!(server.stop().success());
    let offsets = json!({ "0": 0, "1": 0, "2": 0, "3": 0 });
    let table = Value::from_iter((0..3000).map(|group| (format!("T@g{group}"), offsets.clone())));
    let document = json!({ "offsetTable": table }).to_string();
    fs::write(setup.config.data().join("config/consumerOffset.json"), document).unwrap();

    let _server = setup.serve(&["--metrics", &pages.address()]);
    let page = get(&pages.address(), "/metrics");
    let count = |start: &str, end: &str| page.lines().filter(|it| it.starts_with(start) && it.ends_with(end)).count();
    assert_eq!([count("ogive_consumer_lag{", "} 0"), count("ogive_consumer_lag{", "queue=\"3\"} 1")], [9000, 3000]);
    assert!(page.ends_with("# EOF\n") && !page.contains("ogive_replica_"));
}

#[test]
fn every_line_of_a_json_log_is_an_object_and_so_is_the_last_error() {
    let parse = |log: &str| Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let mut setup = ServerSetup::new(ogive);
    setup.config = setup.config.set("no\"such", 1);
    let mut server = Process::spawn("ogive serve", setup.command().env("OGIVE_LOG_FORMAT", "json"));
    server.wait_for_output(r#""message":"ready""#);
    assert!(server.stop().success());
    let lines = parse(&server.output());
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["key"] == "no\"such"), "{lines:?}");
    let ready = lines.iter().find(|line| line["message"] == "ready").unwrap();
    assert_eq!((&ready["namesrv"], &ready["data"]), (&json!(setup.namesrv()), &json!(setup.config.data())));
    ready["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

    let failed = run(&["serve", "--log-format", "json", "--log", "off", "--config", "missing\n.conf"], b"");
    let [error] = &parse(&failed.stderr)[..] else { panic!("{failed:?}") };
    assert!(error["level"] == "ERROR" && error["message"].as_str().unwrap().contains("missing"), "{error}");
}
