//! The load tool `wire`, and the child processes that the harness starts.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use bytes::Bytes;
use ogive_core::message::Properties;
use ogive_core::wire::Decoder;
use ogive_core::wire::commands::SendRequest;
use ogive_tests::apache::{Port, Process, scratch_dir};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::{Server, ServerConfig};

fn wire(arguments: &[&str]) -> Process {
    Process::spawn("wire", Command::new(env!("CARGO_BIN_EXE_wire")).args(arguments))
}

#[test]
fn the_sink_acknowledges_and_logs_what_is_blasted() {
    let (port, log) = (Port::reserve(), scratch_dir().join("requests"));
    let mut sink = wire(&["sink", &port.number().to_string(), log.to_str().unwrap()]);
    sink.wait_for_output("listening");

    let mut blast = wire(&["blast", &port.address(), "orders", "1", "1024", "0", "1"]);
    assert!(blast.wait().success());
    let output = blast.output();
    let (ok, _) = output.strip_prefix("counting\nok=").and_then(|rest| rest.split_once(" failed=0 ")).unwrap();
    let logged = String::from_utf8_lossy(&fs::read(log).unwrap()).matches(r#""b":"orders""#).count();
    assert!(logged > 0);
    assert_eq!(ok.parse(), Ok(logged));
}

#[test]
fn a_blast_spreads_a_count_over_topics_and_queues_with_its_property() {
    let (port, log) = (Port::reserve(), scratch_dir().join("requests"));
    let mut sink = wire(&["sink", &port.number().to_string(), log.to_str().unwrap()]);
    sink.wait_for_output("listening");

    let options = ["connections=7", "topics=3", "queues=5", "property=DELAY=18", "count=60"];
    let mut blast = wire(&[&["blast", &port.address(), "orders", "10", "16", "0", "600"][..], &options].concat());
    assert!(blast.wait().success());
    assert!(blast.output().contains("ok=60 failed=0 "));
    let (mut logged, mut sends) = (Bytes::from(fs::read(log).unwrap()), BTreeMap::new());
    while let Some(frame) = Decoder::default().decode(&mut logged).unwrap() {
        let send: SendRequest<'_> = frame.fields.parse().unwrap();
        assert_eq!(Properties::new(send.properties.unwrap()).get("DELAY"), Some("18"));
        *sends.entry((send.topic.to_owned(), send.queue_id)).or_insert(0) += 1;
    }
    let queues = (0..3).flat_map(|topic| (0..5).map(move |queue| (format!("orders-{topic}"), queue)));
    assert_eq!(sends, queues.map(|queue| (queue, 4)).collect());
}

#[test]
fn a_blast_ends_even_if_its_window_outgrows_the_socket_buffers() {
    let port = Port::reserve();
    let mut sink = wire(&["sink", &port.number().to_string()]);
    sink.wait_for_output("listening");

    // The answers come to 20 MB, and the sink reads nothing while it cannot write them.
    let mut blast = wire(&["blast", &port.address(), "orders", "100000", "1", "0", "600", "count=100000"]);
    assert!(blast.wait().success());
    assert!(blast.output().contains("ok=100000 failed=0 "));
}

#[test]
fn what_pop_counts_as_acknowledged_is_finished_on_the_broker() {
    let server = block_on_tokio(Server::start(ServerConfig::default())).unwrap();
    let address = server.broker_address();
    assert!(wire(&["blast", &address, "orders", "64", "16", "0", "600", "count=1000"]).wait().success());
    for acks in ["single", "batch"] {
        let mut pop = wire(&["pop", &address, "orders", acks, "1000", "600", acks]);
        assert!(pop.wait().success());
        assert!(pop.output().contains("ok=1000 failed=0 "));
        let committed = server.with_broker(|broker, _| {
            broker.progress().filter(|progress| progress.group == acks).map(|progress| progress.offset).sum::<u64>()
        });
        assert_eq!(committed, 1000, "{acks}");
    }
}

#[test]
fn a_child_does_not_outlive_a_killed_test() {
    const PORT: &str = "OGIVE_TEST_SINK_PORT";
    if let Ok(port) = env::var(PORT) {
        let mut sink = wire(&["sink", &port]);
        sink.wait_for_output("listening");
        println!("started");
        sink.wait();
        return;
    }

    let port = Port::reserve();
    let mut this_test = Command::new(env::current_exe().unwrap());
    this_test.args(["--nocapture", "a_child_does_not_outlive"]).env(PORT, port.number().to_string());
    let mut test = Process::spawn("the inner test", &this_test);
    test.wait_for_output("started");
    TcpStream::connect(port.address()).unwrap();

    test.kill();
    assert_eq!(test.wait().signal(), Some(9));
    let start = Instant::now();
    while TcpStream::connect(port.address()).is_ok() {
        assert!(start.elapsed() < Duration::from_secs(60), "the sink is still listening");
        thread::sleep(Duration::from_millis(10));
    }
}
