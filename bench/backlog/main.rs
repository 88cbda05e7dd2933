//! Ogive's consumer beside Apache's Java push consumer, on one backlog in Ogive's broker.
//!
//! `backlog [COUNT]` runs the broker, fills it, and runs each consumer in a process of its own. Linux only.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fs, iter};

use bytes::Bytes;
use futures_lite::FutureExt;
use ogive_tests::apache::Version;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, Server, ServerConfig};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

const TOPIC: &str = "backlog";
const BODY_BYTES: usize = 1024;
const WARM_PASSES: usize = 4;
const MEASURED_PASSES: usize = 5;
/// As many as Java's consumer has threads.
const HANDLERS: usize = 20;

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let number = |text: &str| text.parse().ok().filter(|&count| count > 0).unwrap_or_else(|| usage());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => compare(300_000),
        [count] => compare(number(count)),
        ["read", name_server, TOPIC, count, passes, form] => read(name_server, number(count), number(passes), form),
        _ => usage(),
    }
}

fn usage() -> ! {
    eprintln!("usage: backlog [COUNT]");
    process::exit(2);
}

fn compare(count: u64) {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("start a runtime");
    let directory = tempfile::tempdir().expect("make a directory");
    let server = Server::start(ServerConfig::default().data_directory(directory.path()));
    let server = runtime.block_on(server).expect("start the server");
    runtime.block_on(fill(server.name_servers(), count));

    let java = || {
        let mut command = Version::V4.command("backlog");
        command.env("JAVA_OPTS", "-Xmx1g");
        command
    };
    let rust = || {
        let mut command = Command::new(env::current_exe().expect("find this program"));
        command.arg("read");
        command
    };
    let mut baseline = None;
    println!(
        "| Consumer | Messages per second | Slowest to fastest pass | Against Java | CPU per message | Peak memory |"
    );
    println!("|---|---|---|---|---|---|");
    for (name, mut command, form) in [
        ("Java push, default settings", java(), "1"),
        ("Java push, 32 messages per call", java(), "32"),
        ("Ogive, stream", rust(), "stream"),
        ("Ogive, 20 handlers", rust(), "handlers"),
    ] {
        let passes = (WARM_PASSES + MEASURED_PASSES).to_string();
        let (passes, peak_kib) =
            measure(command.args([server.name_servers(), TOPIC, &count.to_string(), &passes, form]));
        let rate = |pass: usize| count as f64 / passes[pass].0.as_secs_f64();
        let (median, slowest, fastest) = (rate(MEASURED_PASSES / 2), rate(MEASURED_PASSES - 1), rate(0));
        let ratio = median / *baseline.get_or_insert(median);
        let cpu_us = passes[MEASURED_PASSES / 2].1.as_secs_f64() * 1e6 / count as f64;
        let peak_mib = peak_kib / 1024;
        println!(
            "| {name} | {median:.0} | {slowest:.0} to {fastest:.0} | {ratio:.1} | {cpu_us:.2} µs | {peak_mib} MiB |"
        );
    }
    runtime.block_on(server.shutdown()).expect("stop the server");
}

async fn fill(name_server: &str, count: u64) {
    let config = ProducerConfig::new("backlog").name_servers(name_server).send_timeout(Duration::from_secs(60));
    let producer = Producer::start(config).await.expect("start a producer");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..count {
        let body = Bytes::from_iter(iter::repeat_with(|| random.u8(..)).take(BODY_BYTES));
        drop(producer.enqueue(Message::new(TOPIC, body).with_tag("tag")).await.expect("send"));
    }
    producer.close().await;
    assert_eq!(producer.stats().sent, count, "every message is stored");
}

/// The wall and CPU time of each measured pass, fastest first, and the consumer's peak resident memory.
fn measure(command: &mut Command) -> (Vec<(Duration, Duration)>, u64) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start a consumer");
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
    let passes = lines.filter_map(|line| {
        let (wall, cpu) = line.strip_prefix("pass ")?.split_once(' ')?;
        Some((Duration::from_nanos(wall.parse().ok()?), Duration::from_nanos(cpu.parse().ok()?)))
    });
    let mut passes: Vec<_> = passes.skip(WARM_PASSES).take(MEASURED_PASSES).collect();
    assert_eq!(passes.len(), MEASURED_PASSES, "the consumer ended early");
    passes.sort();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).expect("read its status");
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    child.wait().expect("wait for it");
    (passes, peak_kib.expect("its status has a peak"))
}

/// The counterpart of `Backlog.java`.
fn read(name_server: &str, count: u64, passes: u64, form: &str) {
    let runtime = Runtime::new().expect("start a runtime");
    for pass in 0..passes {
        let config = ConsumerConfig::new(format!("rust-{}-{pass}", process::id())).name_servers(name_server);
        let pass = read_once(config.subscribe(TOPIC).start_at(Position::First), count, form == "handlers");
        runtime.block_on(runtime.spawn(pass)).expect("read the backlog");
    }
    io::stdin().read_to_end(&mut Vec::new()).expect("wait for the end of the input");
}

#[derive(Default)]
struct Progress {
    began: OnceLock<(Instant, Duration)>,
    seen: AtomicU64,
    ended: Notify,
}

impl Progress {
    fn count(&self, total: u64) {
        let (start, cpu_start) = *self.began.get_or_init(|| (Instant::now(), cpu_time()));
        if self.seen.fetch_add(1, Ordering::Relaxed) + 1 == total {
            println!("pass {} {}", start.elapsed().as_nanos(), (cpu_time() - cpu_start).as_nanos());
            self.ended.notify_one();
        }
    }
}

async fn read_once(config: ConsumerConfig, count: u64, with_handlers: bool) {
    let consumer = Consumer::start(config).await.expect("start a consumer");
    let progress = Arc::new(Progress::default());
    if with_handlers {
        let shared = progress.clone();
        let handlers = consumer.run(HANDLERS, move |_| {
            shared.count(count);
            async { Ok::<_, Infallible>(()) }
        });
        async { handlers.await.expect("run the handlers") }.or(progress.ended.notified()).await;
    } else {
        for _ in 0..count {
            consumer.receive().await.expect("it is open").expect("the message is whole").acknowledge();
            progress.count(count);
        }
    }
    consumer.close().await.expect("commit");
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}
