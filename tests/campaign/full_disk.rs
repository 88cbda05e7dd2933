//! A loaded server whose file system fills up.

use std::fs;

use crate::history::Counts;
use crate::load::{Load, Vendor};
use crate::tmpfs::Tmpfs;
use crate::{FLUSH_MODES, setup, stop_and_verify};

const DISK_MEBIBYTES: u64 = 100;
const OTHER_FILE: &str = "other";
const NO_SPACE: &str = "No space left on device";

pub(crate) fn run(quick: bool) -> String {
    let modes = if quick { &FLUSH_MODES[1..] } else { &FLUSH_MODES };
    let results = Vec::from_iter(modes.iter().map(|flush| format!("{flush}: {}", fill(flush))));
    format!("{}; none lost", results.join("; "))
}

fn fill(flush: &str) -> Counts {
    let disk = Tmpfs::mount(DISK_MEBIBYTES);
    let mut setup = setup();
    setup.config = setup.config.data_dir(disk.path("data")).set("flushDiskType", flush);
    let mut server = setup.serve(&[]);
    let mut load = Load::start(Vendor::Ogive, &setup.namesrv(), 1000);
    let refuses_and_serves = |reason| {
        load.wait_for_refusal(reason);
        load.read_back();
    };
    let recovers = || {
        fs::remove_file(disk.path(OTHER_FILE)).expect("make room");
        load.wait_for_progress();
    };

    // With no limit on its use, the server learns of a full disk when a write fails.
    load.wait_for_progress();
    disk.fill(OTHER_FILE, 0);
    refuses_and_serves(NO_SPACE);
    recovers();

    // This time the last bytes go to its own log, and it has to start on what is left.
    disk.fill(OTHER_FILE, 3);
    load.wait_for_refusal(NO_SPACE);
    server.kill();
    server = setup.serve(&[]);
    refuses_and_serves(NO_SPACE);
    recovers();

    // With the default limit, it stops before any write fails.
    assert!(server.stop().success(), "the server did not stop cleanly");
    disk.fill(OTHER_FILE, DISK_MEBIBYTES / 10 + 3);
    setup.config = setup.config.set("diskSpaceWarningLevelRatio", 90);
    server = setup.serve(&[]);
    load.wait_for_progress();
    refuses_and_serves("over 90% full");
    recovers();

    let counts = load.drain();
    load.read_back();
    stop_and_verify(&setup, server);
    counts
}
