//! A loaded server, killed again and again on one data directory.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use ogive_tests::ServerSetup;
use ogive_tests::apache::Process;

use crate::load::{Load, Vendor};
use crate::message::TOPIC;
use crate::{FLUSH_MODES, TIME_LIMIT, setup, sleep_up_to, stop_and_verify};

const SIGKILL: i32 = 9;

#[derive(Clone, Copy)]
enum Moment {
    Flood,
    Recovery,
    Checkpoint,
}

/// An odd number, so that each meets both flush modes.
const MOMENTS: [Moment; 5] = [Moment::Flood, Moment::Checkpoint, Moment::Flood, Moment::Flood, Moment::Recovery];

pub(crate) fn run(quick: bool) -> String {
    let count = if quick { MOMENTS.len() } else { 100 };
    let mut setup = setup();
    // Each start asks about the open transactions, perhaps before the producer is back to answer.
    setup.config = setup.config.set("transactionCheckMax", 1000);
    let mut first = setup.serve(&[]);
    let mut load = Load::start(Vendor::Ogive, &setup.namesrv(), 1000);
    assert!(first.stop().success(), "the server did not stop cleanly");

    let (mut start_time, mut in_recovery, mut in_checkpoint) = (Duration::ZERO, 0, 0);
    for (moment, flush) in MOMENTS.iter().cycle().zip(FLUSH_MODES.iter().cycle()).take(count) {
        setup.config = setup.config.set("flushDiskType", flush);
        let mut server = Process::spawn("ogive serve", &setup.command());
        let is_ready = |server: &Process| server.output().contains(ServerSetup::READY);
        match moment {
            Moment::Flood => {
                start_time = watch("the server to be ready", || is_ready(&server));
                sleep_up_to(Duration::from_secs(3));
                load.flood_until(|| server.kill());
            }
            Moment::Recovery => {
                sleep_up_to(start_time);
                server.kill();
                in_recovery += usize::from(!is_ready(&server));
            }
            Moment::Checkpoint => {
                server.wait_for_output(ServerSetup::READY);
                load.wait_for_progress();
                in_checkpoint += usize::from(kill_in_checkpoint(&mut server, setup.config.data()));
            }
        }
        let (status, output) = (server.wait(), server.output());
        assert!(status.signal() == Some(SIGKILL), "the server had ended by itself, with {status}");
        assert!(!output.contains("ERROR") && !output.contains("panicked"), "the server met an error:\n{output}");
    }

    let server = setup.serve(&[]);
    load.wait_for_progress();
    let counts = load.drain();
    load.read_back();
    stop_and_verify(&setup, server);
    assert!(quick || (counts.unknown > 0 && in_recovery > 0 && in_checkpoint > 0), "the kills missed their moments");
    format!("{count} kills, {in_recovery} during a start and {in_checkpoint} during a checkpoint; {counts}; none lost")
}

/// Kills the server just after it has begun to write a checkpoint, and tells whether that was left unfinished.
fn kill_in_checkpoint(server: &mut Process, data: &Path) -> bool {
    let queues_written = || newest_change(&data.join("consumequeue").join(TOPIC).join("0"));
    let checkpoint = || fs::read(data.join("ogive/checkpoint.json")).expect("read the checkpoint");
    let before = (queues_written(), checkpoint());
    watch("a checkpoint", || queues_written() != before.0);
    sleep_up_to(Duration::from_millis(10));
    server.kill();
    checkpoint() == before.1
}

fn newest_change(folder: &Path) -> Option<SystemTime> {
    fs::read_dir(folder).ok()?.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok()).max()
}

/// Waits, to the millisecond, until something has happened. Gives how long that took.
fn watch(what: &str, mut has_happened: impl FnMut() -> bool) -> Duration {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < TIME_LIMIT, "waited {TIME_LIMIT:?} for {what}");
        thread::sleep(Duration::from_millis(1));
    }
    started.elapsed()
}
