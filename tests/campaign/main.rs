//! Runs one part of the fault campaign on real processes, and prints its result. Run it through `tests/campaign/run`,
//! which builds the server that it starts. A broken promise is a panic.

mod apache;
mod failover;
mod full_disk;
mod history;
mod kills;
mod load;
mod message;
mod network;
mod partition;
mod read_back;
mod soak;
mod tmpfs;

use std::time::{Duration, Instant};
use std::{panic, process, thread};

use clap::{Parser, ValueEnum};
use ogive_tests::ServerSetup;
use ogive_tests::apache::Process;
use ogive_tests::system::ogive;

const FLUSH_MODES: [&str; 2] = ["ASYNC_FLUSH", "SYNC_FLUSH"];
/// How long nothing may happen while something is awaited.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Arguments {
    part: Part,
    /// Does a little of everything, to show that the part works.
    #[arg(long)]
    quick: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Kills,
    FullDisk,
    Soak,
    Apache,
    Failover,
    Partition,
}

fn main() {
    // A panic in a task, be it the campaign's or the product's, would otherwise end only that task.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));

    let Arguments { part, quick } = Arguments::parse();
    let run = match part {
        Part::Kills => kills::run,
        Part::FullDisk => full_disk::run,
        Part::Soak => soak::run,
        Part::Apache => apache::run,
        Part::Failover => failover::run,
        Part::Partition => partition::run,
    };
    println!("{}", run(quick));
}

/// A setup for the server, with files so small that every kind fills up within seconds.
fn setup() -> ServerSetup {
    let mut setup = ServerSetup::new(ogive);
    setup.config = setup
        .config
        .set("mappedFileSizeCommitLog", 1 << 20)
        .set("mappedFileSizeConsumeQueue", 20_000)
        .set("maxHashSlotNum", 5_000)
        .set("maxIndexNum", 20_000);
    setup
}

/// Stops the server, and has `ogive store verify` read all that it leaves.
fn stop_and_verify(setup: &ServerSetup, mut server: Process) {
    assert!(server.stop().success(), "the server did not stop cleanly");
    let verified = setup.store(&["verify"]);
    assert!(verified.status.success(), "{verified:?}");
}

/// Waits until nothing is `lacking`. Panics with what is, once that has stayed the same for too long.
fn wait_while(mut lacking: impl FnMut() -> Option<String>) {
    let (mut last, mut since) = (String::new(), Instant::now());
    while let Some(now) = lacking() {
        if now != last {
            last = now;
            since = Instant::now();
        }
        assert!(since.elapsed() < TIME_LIMIT, "for {TIME_LIMIT:?}, {last}");
        thread::sleep(Duration::from_millis(50));
    }
}

fn sleep_up_to(longest: Duration) {
    thread::sleep(longest.mul_f64(fastrand::f64()));
}
