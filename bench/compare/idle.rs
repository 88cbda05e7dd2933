//! The CPU time of a server, a producer and a consumer that are connected and have nothing to do.

use std::time::Duration;
use std::{future, thread};

use ogive_tests::apache::Process;
use ogive_tests::runtimes::{Tokio, block_on_tokio, until};
use ogive_tests::system::{memory_mb, sibling};
use ogive_tokio::{Consumer, ConsumerConfig, Message, Producer, ProducerConfig};

use crate::TOPIC;
use crate::runs::{Plan, Runs, Sample};
use crate::server::Server;
use crate::system::CpuWatch;
use crate::table::{Bar, Row};

const SETTLE: Duration = Duration::from_secs(2);
const WATCH: Duration = Duration::from_secs(20);
/// A thousandth of a core, which `top` shows as its least step.
const MEASURABLE_MS: f64 = 20.0;

/// One run is enough: it is long, and a busy machine does not add to CPU time as it does to wall time.
pub(crate) fn measure(_: Plan) -> Vec<Row> {
    let server = Server::ogive();
    let [producer, consumer] = ["producer", "consumer"].map(|role| {
        let mut client = Process::spawn(role, sibling("compare").args(["--idle", &server.name_server.address(), role]));
        client.wait_for_output("connected");
        client
    });
    thread::sleep(SETTLE);
    let processes = [("producer", &producer), ("consumer", &consumer), ("server", &server.processes[0])];
    let watches = processes.map(|(role, process)| (role, CpuWatch::start(process)));
    thread::sleep(WATCH);
    // A process that has ended would use no CPU either. It has no memory, so this fails for it.
    assert!(processes.iter().all(|(_, process)| memory_mb(process.id()) > 0.0));
    let row = |(role, watch): (&str, CpuWatch)| {
        let runs = Runs::new(role, vec![Sample::default().with("cpu_ms", watch.elapsed().as_secs_f64() * 1e3)]);
        let measure = format!("Idle {role}, ms of CPU in {} s", WATCH.as_secs());
        Row::new(&measure, "cpu_ms", Bar::Ceiling(MEASURABLE_MS), [&runs])
    };
    watches.map(row).into()
}

/// Is one of the clients, until it is killed.
pub(crate) fn run(name_server: &str, role: &str) {
    block_on_tokio(async {
        if role == "producer" {
            let producer = Producer::start(ProducerConfig::new("idle").name_servers(name_server)).await.expect("start");
            producer.send(Message::new(TOPIC, "first")).await.expect("make the topic");
            println!("connected");
            future::pending::<()>().await;
        } else {
            let config = ConsumerConfig::new("idle").name_servers(name_server).subscribe(TOPIC);
            let consumer = Consumer::start(config).await.expect("start");
            until::<Tokio, _>("its queues", || consumer.queues().pop()).await;
            println!("connected");
            while let Some(message) = consumer.receive().await {
                message.expect("the message is whole").acknowledge();
            }
        }
    });
}
