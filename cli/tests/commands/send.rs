use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use bytes::Bytes;
use ogive_tests::apache::Port;
use ogive_tests::runtimes::{Tokio, block_on_tokio, until};
use ogive_tokio::TestCluster;
use ogive_tokio::testing::Fault;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::{Run, run, support};

fn cluster() -> TestCluster {
    block_on_tokio(TestCluster::start())
}

fn send(cluster: &TestCluster, arguments: &[&str], input: &[u8]) -> Run {
    run(&[&["send", "-n", cluster.address(), "-t", "T"], arguments].concat(), input)
}

fn bodies(cluster: &TestCluster) -> Vec<Bytes> {
    cluster.messages("T").into_iter().map(|stored| stored.message.into_body()).collect()
}

#[test]
fn one_message_carries_its_tag_keys_and_properties() {
    let cluster = cluster();
    let sent = send(&cluster, &["你好", "--tag", "t", "-k", "a", "-k", "b", "-p", "x=1=2", "--json"], b"");
    let [stored] = &cluster.messages("T")[..] else { panic!("{sent:?}") };
    let (message, receipt) = (&stored.message, &sent.json_lines()[0]);
    assert_eq!((&message.body()[..], message.tag()), ("你好".as_bytes(), Some("t")));
    assert_eq!((message.keys().collect(), message.properties().get("x")), (vec!["a", "b"], Some("1=2")));
    assert_eq!((sent.status, receipt["unique_key"].as_str()), (0, Some(message.unique_key().unwrap().as_str())));
    assert_eq!(receipt["queue_id"], stored.queue.id);
}

#[test]
fn every_line_is_sent_and_reported_in_order() {
    let cluster = cluster();
    let lines: Vec<_> = (1..=2000).map(|number| format!("line {number}")).collect();
    let sent = send(&cluster, &["--lines", "-", "--json"], format!("\u{feff}{}", lines.join("\r\n")).as_bytes());
    assert_eq!(sent.status, 0, "{}", sent.stderr);
    assert!(sent.json_lines().iter().map(|line| line["line"].as_u64()).eq((1..=2000).map(Some)));
    assert_eq!(bodies(&cluster), lines);
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let (cluster, file) = (cluster(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "one\ntwo\n").unwrap();
    let arguments = ["send", "-n", cluster.address(), "-t", "T", "--lines", file.path().to_str().unwrap()];
    let piped = run(&arguments, b"");
    assert!(piped.status == 0 && !piped.stderr.contains("8 B"), "{piped:?}");

    let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(pty::ptsname(&screen, []).unwrap(), flags, Mode::empty()).unwrap();
    let mut child =
        support::ogive().args(arguments).env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
    let mut shown = Vec::new();
    // Linux ends a terminal's output with an error.
    let _ = File::from(screen).read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    assert!(child.wait().unwrap().success() && shown.contains("8 B/8 B"), "{shown:?}");
}

#[test]
fn a_failed_line_is_named_and_the_others_go_on() {
    let mut cluster = cluster();
    cluster.broker(0).inject(Fault::answer(13).times(1));
    let sent = send(&cluster, &["--lines", "-"], format!("a\n\nb\n{}\nc\n", "x".repeat(5 << 20)).as_bytes());
    for message in ["line 1: ", "line 4: the line is over the limit of 4194304 bytes", "2 of 4 messages failed"] {
        sent.assert_fails(1, message);
    }
    assert_eq!(bodies(&cluster), ["b", "c"]);
}

#[test]
fn ordered_lines_share_a_queue_and_stop_at_a_failure() {
    let mut cluster = cluster();
    let ordered = ["--lines", "-", "--order-key", "order-17"];
    assert_eq!(send(&cluster, &ordered, b"a\nb\nc\n").status, 0);
    assert!(cluster.messages("T").iter().map(|stored| stored.queue_offset).eq(0..3));
    cluster.broker(0).inject(Fault::answer(13).times(1));
    send(&cluster, &ordered, b"d\ne\n").assert_fails(1, "stopped at line 1");
    assert_eq!(bodies(&cluster), ["a", "b", "c"]);
}

#[test]
fn a_delayed_message_waits_and_a_oneway_one_arrives() {
    let cluster = cluster();
    for arguments in [&["timer", "--delay", "90m"][..], &["level", "--delay-level", "17"], &["oneway", "--oneway"]] {
        assert_eq!(send(&cluster, arguments, b"").status, 0);
    }
    assert_eq!(block_on_tokio(until::<Tokio, _>("a message", || bodies(&cluster).pop())), "oneway");
    cluster.advance_clock(std::time::Duration::from_secs(2 * 3600));
    assert_eq!(bodies(&cluster).len(), 3);
}

#[test]
fn a_send_that_cannot_work_says_why() {
    let nobody = Port::reserve().address();
    let send = |arguments: &[&str]| run(&[&["send", "-n", &nobody], arguments].concat(), b"");
    send(&["-t", "T", "x"]).assert_fails(1, &nobody);
    send(&["-t", "T", ""]).assert_fails(1, "the body is empty");
    send(&["-t", "a.b", "--lines", "-"]).assert_fails(1, "the topic \"a.b\" is not valid");
}

#[test]
fn a_slow_reader_of_the_output_fails_no_send() {
    let cluster = cluster();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "line\n".repeat(3000)).unwrap();
    let mut command = support::ogive();
    command.args(["send", "-n", cluster.address(), "-t", "T", "--json", "--lines"]).arg(file.path());
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    // Longer than a send's timeout, with the pipe full.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(child.wait_with_output().unwrap().status.success());
    assert_eq!(bodies(&cluster).len(), 3000);
}
