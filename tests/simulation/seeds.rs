//! Runs seeds, and turns a panic into a failure that names its seed.

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::{fmt, thread};

use crate::cluster::Cluster;
use crate::report::{Counts, Report};

/// What kind of cluster a seed stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Roles {
    /// Brokers that keep the roles of their settings.
    Fixed,
    /// A replica set under a controller.
    Elected,
}

/// Runs `seeds` on every core, and stops at the first that fails.
pub(crate) fn run(roles: Roles, seeds: impl Iterator<Item = u64> + Send) -> Result<Counts, Failure> {
    let seeds = Mutex::new(Some(seeds));
    let seeds = || seeds.lock().expect("no run holds the lock");
    let work = || {
        let runs = std::iter::from_fn(|| seeds().as_mut()?.next()).map(|seed| run_one(roles, seed, Report::new(None)));
        runs.sum::<Result<Counts, _>>().inspect_err(|_| *seeds() = None)
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("each run's panic is caught")).sum()
    })
}

/// Runs one seed, and gives `trace` a line for each thing that happens.
pub(crate) fn replay(
    roles: Roles,
    seed: u64,
    trace: impl FnMut(fmt::Arguments<'_>) + 'static,
) -> Result<Counts, Failure> {
    run_one(roles, seed, Report::new(Some(Box::new(trace))))
}

/// A seed on which a promise was broken, or the product panicked.
pub(crate) struct Failure {
    roles: Roles,
    seed: u64,
    reason: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { roles, seed, reason } = self;
        let option = if *roles == Roles::Elected { " --roles elected" } else { "" };
        write!(f, "seed {seed} failed: {reason}\nreplay it: cargo run -p ogive-simulation -- replay {seed}{option}")
    }
}

/// As `Display`, since this is what a failed test prints.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

fn run_one(roles: Roles, seed: u64, report: Report) -> Result<Counts, Failure> {
    let new_cluster = match roles {
        Roles::Fixed => Cluster::new,
        Roles::Elected => Cluster::with_failover,
    };
    match panic::catch_unwind(AssertUnwindSafe(|| new_cluster(seed, report.clone()).run())) {
        Ok(()) => Ok(report.take_counts()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Failure { roles, seed, reason: text.unwrap_or("a panic").into() })
        }
    }
}
