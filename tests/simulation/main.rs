//! A whole cluster in one thread, from one seed.
//!
//! The seed picks the topology, the settings, the workload and the faults. The real machines run on the network of
//! `ogive-sim`, and the real store over a fake disk. A run has three parts:
//!
//! 1. The fault phase, in which the applications work while faults strike.
//! 2. The quiet phase, in which the cluster must finish all outstanding work.
//! 3. A clean stop of every process and a power loss, which must cost nothing.
//!
//! The checkers watch throughout, and fail by panicking.

mod check;
mod cluster;
mod faults;
mod host;
mod programs;
mod random;
mod report;
mod seeds;
#[cfg(test)]
mod tests;
mod world;

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::time::Instant;

use clap::Parser;
use seeds::Roles;

/// Runs a whole cluster in one thread, under faults that a seed picks.
#[derive(Parser)]
enum Command {
    /// Runs seeds on every core until one fails, and prints what they exercised.
    Run {
        /// How many seeds.
        count: u64,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// Starts no further seed after so many seconds.
        #[arg(long)]
        seconds: Option<u64>,
        /// The kind of cluster.
        #[arg(long, value_enum, default_value_t = Roles::Fixed)]
        roles: Roles,
    },
    /// Runs one seed, and prints all that happens.
    Replay {
        /// The seed.
        seed: u64,
        /// The kind of cluster.
        #[arg(long, value_enum, default_value_t = Roles::Fixed)]
        roles: Roles,
    },
}

fn main() -> ExitCode {
    let started = Instant::now();
    let mut seed_count = 0_u64;
    let result = match Command::parse() {
        Command::Run { count, from, seconds, roles } => {
            let has_time = |_: &u64| seconds.is_none_or(|limit| started.elapsed().as_secs() < limit);
            seeds::run(roles, (from..from.saturating_add(count)).take_while(has_time).inspect(|_| seed_count += 1))
        }
        // The reader of a pipe, such as `head`, may have seen enough.
        Command::Replay { seed, roles } => {
            seed_count = 1;
            seeds::replay(roles, seed, |line| writeln!(io::stdout(), "{line}").unwrap_or_else(|_| process::exit(0)))
        }
    };
    match result {
        Ok(counts) => {
            println!("{counts}{seed_count} seeds passed in {:.1?}", started.elapsed());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
