//! A steady load for a long time, under which nothing may grow.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use ogive_tests::system::{descriptor_count, memory_mb};
use tokio::time;

use crate::load::{Clients, Load, Vendor};
use crate::message::{Kind, TOPIC};
use crate::tmpfs::Tmpfs;
use crate::{setup, stop_and_verify};

const ROUND: Duration = Duration::from_secs(1);
/// By how much the last third of a run may be above the middle one.
const MEMORY_SLACK_MB: f64 = 1.0;
const DESCRIPTOR_SLACK: f64 = 2.0;

pub(crate) fn run(quick: bool) -> String {
    let (seconds, disk_mebibytes) = if quick { (60, 12) } else { (20 * 60, 64) };
    // Ages are set in hours, so it takes a disk that fills up for retention to run within minutes.
    let disk = Tmpfs::mount(disk_mebibytes);
    let mut setup = setup();
    setup.config = setup.config.data_dir(disk.path("data")).set("cleanFileForciblyEnable", true);
    let server = setup.serve(&[]);
    let mut load = Load::start(Vendor::Ogive, &setup.namesrv(), 500);

    let mut usages = [("server", server.id()), ("clients", process::id())].map(Usage::new);
    let started = Instant::now();
    while started.elapsed().as_secs() < seconds {
        let round = Instant::now();
        load.visit(come_and_go);
        hang_up_within_a_frame(&setup.broker());
        hang_up_within_a_frame(&setup.namesrv());
        thread::sleep(ROUND.saturating_sub(round.elapsed()));
        usages.iter_mut().for_each(Usage::sample);
    }

    let counts = load.drain();
    assert!(counts.failed() == 0, "sends failed with no fault: {counts}");
    let first_file = disk.path("data/commitlog/00000000000000000000");
    assert!(!fs::exists(first_file).expect("look for a file"), "retention has removed nothing");
    stop_and_verify(&setup, server);
    let [server, clients] = usages.map(Usage::judge);
    format!("{seconds} s; {} acknowledged, none lost; {server}; {clients}", counts.acknowledged)
}

async fn come_and_go(clients: &Arc<Clients>) {
    let (producer, consumer) = (clients.start_producer().await, clients.start_consumer().await);
    for _ in 0..Kind::CYCLE {
        clients.send(&producer).await.await.expect("a send's task ends well");
    }
    clients.admin().await.describe_topic(TOPIC).await.expect("describe the topic");
    time::sleep(ROUND / 4).await;
    // A handle that is only dropped must let go of everything too.
    if fastrand::bool() {
        producer.close().await;
    }
    consumer.close().await.expect("a consumer commits");
    clients.history().forget_finished();
}

fn hang_up_within_a_frame(address: &str) {
    let start = [&20_000_u32.to_be_bytes()[..], &[0; 10_000]].concat();
    TcpStream::connect(address).and_then(|mut stream| stream.write_all(&start)).expect("begin a frame");
}

/// What one process held after each round.
struct Usage {
    name: &'static str,
    process_id: u32,
    memory_mb: Vec<f64>,
    descriptors: Vec<f64>,
}

impl Usage {
    fn new((name, process_id): (&'static str, u32)) -> Self {
        Self { name, process_id, memory_mb: Vec::new(), descriptors: Vec::new() }
    }

    fn sample(&mut self) {
        self.memory_mb.push(memory_mb(self.process_id));
        self.descriptors.push(descriptor_count(self.process_id) as f64);
    }

    /// Panics unless both are flat. The first third is left out: buffers and the disk are still filling then.
    fn judge(self) -> String {
        let ([_, memory, later_memory], [_, open, later_open]) = (medians(self.memory_mb), medians(self.descriptors));
        let line =
            format!("{}: {memory:.1} then {later_memory:.1} MB, {open} then {later_open} descriptors", self.name);
        assert!(later_memory <= memory + MEMORY_SLACK_MB && later_open <= open + DESCRIPTOR_SLACK, "not flat: {line}");
        line
    }
}

/// The median of each third.
fn medians(mut samples: Vec<f64>) -> [f64; 3] {
    let length = samples.len() / 3;
    [0, 1, 2].map(|third| *samples[third * length..][..length].select_nth_unstable_by(length / 2, f64::total_cmp).1)
}
