//! The command's TLS, access control and limits, and what only a process of its own can show: logs, memory and file
//! descriptors.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
use ogive_tests::apache::{Process, eventually, scratch_dir};
use ogive_tests::certificates::Authority;

const OGIVE: &str = env!("CARGO_BIN_EXE_ogive");
const SECRET: &str = "correct-horse";
const SERVE: &str = "serve --memory --port 0 --namesrv-port 0";

struct Server {
    process: Process,
    namesrv: String,
}

impl Server {
    fn start(arguments: &str) -> Self {
        Self::spawn(ogive(arguments).env("ROCKETMQ_HOME", "").env("OGIVE_LOG", "debug"))
    }

    fn with_settings(settings: &str) -> Self {
        Self::start(&format!("{SERVE} --config {}", save(settings).display()))
    }

    fn spawn(command: &Command) -> Self {
        let mut process = Process::spawn("ogive", command);
        process.wait_for_output(" ready ");
        Self { namesrv: logged(&process, "namesrv="), process }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(logged(&self.process, "listening=")).unwrap()
    }

    fn send(&self, arguments: &str) -> Result<String, String> {
        run(&mut ogive(&format!("send -n {} -t T hello {arguments}", self.namesrv)))
    }

    /// The most memory that it has held so far, in MB.
    fn peak_megabytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1000
    }
}

fn ogive(arguments: &str) -> Command {
    let mut command = Command::new(OGIVE);
    command.args(arguments.split_whitespace());
    command
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

fn logged(process: &Process, key: &str) -> String {
    process.output().split_whitespace().find_map(|word| word.strip_prefix(key)).unwrap().to_owned()
}

fn save(settings: &str) -> PathBuf {
    let path = scratch_dir().join("broker.conf");
    fs::write(&path, settings).unwrap();
    path
}

/// The start of a frame that is `length` bytes long, of which `header_length` are its header.
fn announce(length: u32, header_length: u32) -> Vec<u8> {
    [length.to_be_bytes(), header_length.to_be_bytes()].concat()
}

#[track_caller]
fn assert_fails(result: Result<String, String>, reason: &str) {
    let printed = result.unwrap_err();
    assert!(printed.contains(reason) && !printed.contains(SECRET), "expected {reason:?} in {printed}");
}

#[test]
fn acl_enable_reads_the_rules_beside_the_settings_and_a_broken_change_keeps_them() {
    let settings = save("aclEnable=true");
    let (serve, rules) = (format!("{SERVE} --config {}", settings.display()), settings.with_file_name("plain_acl.yml"));
    assert_fails(run(ogive(&serve).env_remove("ROCKETMQ_HOME")), "there is no");
    let sound = format!("accounts:\n- accessKey: app\n  secretKey: {SECRET}\n  topicPerms: [T=PUB]\n");
    fs::write(&rules, &sound).unwrap();
    let mut server = Server::start(&serve);

    let signed = format!("--access-key app --secret-key {SECRET} --log trace");
    assert!(!server.send(&signed).unwrap().contains(SECRET));
    assert_fails(server.send(""), "not signed");
    assert_fails(server.send(&format!("--secret-key -{SECRET}")), "--access-key");
    server.process.wait_for_output("denied a request");

    fs::write(&rules, sound.replace("secretKey", "secretkey")).unwrap();
    server.process.wait_for_output("keeping the old access rules");
    assert!(server.process.output().contains("plain_acl.yml\", line 3"));
    let mut from_variables = ogive("send -t T hello");
    from_variables.envs([
        ("NAMESRV_ADDR", &*server.namesrv),
        ("OGIVE_ACCESS_KEY", "app"),
        ("OGIVE_SECRET_KEY", SECRET),
    ]);
    run(&mut from_variables).unwrap();
    assert_fails(run(&mut ogive(&format!("topic create U -n {} {signed}", server.namesrv))), "needs `admin: true`");

    fs::write(&rules, sound.replace("PUB", "SUB")).unwrap();
    server.process.wait_for_output("reloaded the access rules");
    assert_fails(server.send(&signed), "needs PUB on the topic");
    assert!(!server.process.output().contains(SECRET));
}

#[test]
fn help_shows_no_secret() {
    let help =
        run(ogive("send --help").envs([("OGIVE_SECRET_KEY", SECRET), ("OGIVE_SECURITY_TOKEN", SECRET)])).unwrap();
    assert!(help.contains("OGIVE_SECRET_KEY") && !help.contains(SECRET), "{help}");
}

#[test]
fn flags_enforce_tls_and_client_certificates() {
    let authority = Authority::generate();
    let (roots, (chain, key)) = (authority.save(), authority.issue("mq.example").save());
    let server = Server::start(&format!("{SERVE} --tls-cert {chain} --tls-key {key} --tls-client-ca {roots}"));
    let (chain, key) = authority.issue("app").save();
    let (trust, identity) = (format!("--tls-ca {roots}"), format!("--tls-cert {chain} --tls-key {key}"));

    server.send(&format!("{trust} --tls-server-name mq.example {identity}")).unwrap();
    assert_fails(server.send(&format!("{trust} {identity}")), "not valid for name");
    assert_fails(server.send(&format!("--tls-server-name mq.example {identity}")), "UnknownIssuer");
    for (arguments, warning) in [("", "does not use TLS"), ("--tls-dangerously-trust-any-server", "no certificates")] {
        server.send(arguments).unwrap_err();
        eventually(warning, || server.process.output().contains(warning).then_some(()));
    }
}

#[test]
fn a_broker_registers_with_another_name_server_by_apaches_keys() {
    let authority = Authority::generate();
    let (roots, (chain, key)) = (authority.save(), authority.issue("127.0.0.1").save());
    let properties = save(&format!(
        "tls.test.mode.enable=false\ntls.server.need.client.auth=require\ntls.server.authClient=true\n\
         tls.server.certPath={chain}\ntls.server.keyPath={key} \ntls.server.keyPassword=\ntls.server.trustCertPath={roots}"
    ));
    let settings = save(&format!("TLS.server.mode = Enforcing\ntls.config.file={}", properties.display()));
    let name_server = Server::start(&format!("namesrv --port 0 --config {}", settings.display()));
    let broker =
        Server::start(&format!("serve --memory --port 0 -n {} -c {}", name_server.namesrv, settings.display()));
    broker.send(&format!("--tls-ca {roots} --tls-cert {chain} --tls-key {key}")).unwrap();
    broker.send(&format!("--tls-ca {roots}")).unwrap_err();
}

#[test]
fn without_a_certificate_tls_makes_one_up_and_says_so() {
    let server = Server::start(&format!("{SERVE} --tls permissive"));
    assert!(server.process.output().contains("made-up certificate"));
    server.send("--tls-dangerously-trust-any-server").unwrap();
    run(&mut ogive(&format!("topic list -n {} --tls-dangerously-trust-any-server", server.namesrv))).unwrap();
    server.send("").unwrap();
}

#[test]
fn tls_settings_that_cannot_be_kept_stop_the_start() {
    for (settings, reason) in [
        ("tls.server.mode=strict", "expected one of"),
        ("tls.server.mod=enforcing", "no such TLS setting"),
        ("tls.server.certPath=/no/such/file", "cannot read /no/such/file"),
        ("tls.server.need.client.auth=require", "TLS is off"),
        ("tls.server.mode=enforcing\ntls.server.need.client.auth=require", "need authorities"),
    ] {
        assert_fails(run(&mut ogive(&format!("{SERVE} --config {}", save(settings).display()))), reason);
    }
}

#[test]
fn a_connection_past_a_limit_is_closed_and_the_log_names_the_limit() {
    let unfinished = [announce(1 << 20, 100), vec![0; 100_000]].concat();
    for (setting, bytes, reason) in [
        ("maxFrameSize=65536", announce(65_533, 0), "a frame of 65537 bytes is over the limit of 65536"),
        ("maxHeaderSize=4096", announce(10_000, 4097), "a header is over the limit of 4096"),
        ("frameTimeoutMillis=300", announce(100, 10), "a frame took over the limit of 300ms"),
        ("maxConnectionBufferSize=65536", unfinished.clone(), "it held over the limit of 65536"),
        ("maxTotalBufferSize=65536", unfinished, "all connections held over the limit of 65536"),
    ] {
        let mut server = Server::with_settings(setting);
        let mut stream = server.connect();
        let _ = stream.write_all(&bytes);
        server.process.wait_for_output(reason);
        assert!(!matches!(stream.read(&mut [0]), Ok(1)));
        server.send("").unwrap();
    }
}

#[test]
fn connections_past_the_limit_are_refused_until_others_leave() {
    let mut server = Server::with_settings("maxConnections=8");
    let crowd: Vec<_> = (0..8).map(|_| server.connect()).collect();
    server.process.wait_for_output("refused at the limit of 8 connections");
    drop(crowd);
    eventually("room for a producer", || server.send("").ok());
}

#[test]
fn two_hundred_connections_that_announce_16_mb_and_stall_cost_under_50_mb() {
    let server = Server::start(SERVE);
    let before = server.peak_megabytes();
    let start = [announce(16_000_000, 100), vec![0; 16 * 1024]].concat();
    let mut stalled: Vec<_> = (0..200).map(|_| server.connect()).collect();
    stalled.iter_mut().for_each(|stream| stream.write_all(&start).unwrap());
    // Connections are served in turn, so by this answer the others have been read.
    server.send("").unwrap();
    let cost = server.peak_megabytes() - before;
    println!("{cost} MB");
    assert!(cost < 50, "{cost} MB");
    let output = server.process.output();
    for stream in &stalled {
        let named = format!("address=\"{}\"", stream.local_addr().unwrap());
        let closing = output.lines().find(|line| line.contains("disconnected") && line.contains(&named));
        assert_eq!(closing, None, "the stalled connections must still be open");
    }
}

#[test]
fn a_client_that_never_reads_neither_grows_the_server_nor_stops_the_others() {
    let server = Server::start(SERVE);
    let body = scratch_dir().join("body");
    fs::write(&body, std::iter::repeat_with(fastrand::alphanumeric).take(256 << 10).collect::<String>()).unwrap();
    run(&mut ogive(&format!("send -n {} -t T --lines {}", server.namesrv, body.display()))).unwrap();
    let before = server.peak_megabytes();

    // Each asks for that message, and together they ask for over 500 MB.
    let view = Frame::new(Head::request(Encoding::Json, RequestCode::VIEW_MESSAGE_BY_ID, 1), &[("offset", "0")]);
    let mut deaf = server.connect();
    deaf.write_all(&view.encode().repeat(2000)).unwrap();
    for _ in 0..5 {
        server.send("").unwrap();
        let _ = deaf.write_all(&view.encode().repeat(100));
    }
    let cost = server.peak_megabytes() - before;
    println!("{cost} MB");
    assert!(cost < 50, "{cost} MB");
}

#[test]
fn running_out_of_file_descriptors_does_not_stop_the_server() {
    let serve = format!("ulimit -n 64; exec \"$0\" serve --port 0 --namesrv-port 0 --data {}", scratch_dir().display());
    let mut server = Server::spawn(Command::new("sh").args(["-c", &serve, OGIVE]));
    server.send("").unwrap();
    let mut producer = server.connect();
    let crowd: Vec<_> = (0..100).map(|_| server.connect()).collect();
    server.process.wait_for_output("cannot accept a connection");

    // A new topic needs new files. The send may fail, but must not harm the store.
    let fields =
        [("a", "P"), ("b", "New"), ("c", "TBW102"), ("d", "1"), ("e", "0"), ("f", "0"), ("g", "1"), ("h", "0")];
    let send = Frame::new(Head::request(Encoding::Json, RequestCode::SEND_MESSAGE_V2, 1), &fields).with_body("x");
    producer.write_all(&send.encode()).unwrap();
    producer.read_exact(&mut [0]).unwrap();

    drop(crowd);
    let start = std::time::Instant::now();
    while let Err(error) = server.send("") {
        assert!(start.elapsed().as_secs() < 30, "the server has not recovered: {error}");
    }
    assert!(server.process.stop().success());
}
