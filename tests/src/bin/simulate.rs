//! Runs the simulator on many seeds, or replays one.

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::time::Instant;

use clap::Parser;
use ogive_tests::sim;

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
    },
    /// Runs one seed, and prints all that happens.
    Replay {
        /// The seed.
        seed: u64,
    },
}

fn main() -> ExitCode {
    let started = Instant::now();
    let result = match Command::parse() {
        Command::Run { count, from } => sim::run(from..from.saturating_add(count)),
        // The reader of a pipe, such as `head`, may have seen enough.
        Command::Replay { seed } => {
            sim::replay(seed, |line| writeln!(io::stdout(), "{line}").unwrap_or_else(|_| process::exit(0)))
        }
    };
    match result {
        Ok(tally) => {
            println!("{tally}passed in {:.1?}", started.elapsed());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
