//! Logging to standard error, which may be closed, be a file on a full disk, or be a pipe that nobody reads.
//!
//! `tracing-appender` has a queue like the one here, but does not count the lines that fail to be written, and prints
//! to standard output when it cannot flush, which blocks if both are one pipe.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::json_log::{self, JsonLines};
use crate::output::{self, Text};

/// With this many bytes waiting, further lines are lost.
const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Queue = Queue {
    state: Mutex::new(State { lines: VecDeque::new(), unwritten_bytes: 0, lost_lines: 0 }),
    changed: Condvar::new(),
};

/// How a command logs. A write that fails never panics.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Log {
    pub(crate) delivery: Delivery,
    pub(crate) format: Format,
}

/// How lines get to standard error.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Delivery {
    /// Whoever logs writes the line, and waits for a slow reader.
    Direct,
    /// A thread writes them. A server must not wait, so it loses lines instead, and counts them.
    Queued,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Log {
    /// Installs the `tracing` subscriber. The queued kind also takes the messages of panics.
    pub(crate) fn install(self, level: LevelFilter) -> Result<()> {
        let writer = match self.delivery {
            Delivery::Direct => BoxMakeWriter::new(io::stderr),
            Delivery::Queued => {
                let thread = thread::Builder::new().name("ogive-log".into());
                thread.spawn(write_lines).context("cannot start the thread that logs")?;
                panic::set_hook(Box::new(move |panic| self.panic(panic)));
                BoxMakeWriter::new(|| &QUEUE)
            }
        };
        // The subscriber would report a failed write with `eprintln!`, which panics.
        let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(writer).log_internal_errors(false);
        match self.format {
            Format::Text => subscriber.with_target(false).init(),
            Format::Json => subscriber.event_format(JsonLines).init(),
        }
        Ok(())
    }

    /// Prints why the command has failed, at any level of logging.
    pub(crate) fn failure(self, cause: &str) {
        self.line(match self.format {
            Format::Text => format!("error: {}", Text(cause)),
            Format::Json => json_log::error(cause),
        });
    }

    /// Waits until every line is written, for at most [`FLUSH_TIMEOUT`].
    pub(crate) fn flush(self) {
        if let Delivery::Queued = self.delivery {
            drop(QUEUE.changed.wait_timeout_while(QUEUE.lock(), FLUSH_TIMEOUT, |state| state.unwritten_bytes > 0));
        }
    }

    fn panic(self, panic: &PanicHookInfo<'_>) {
        let cause = format!("thread {:?} {panic}", thread::current().name().unwrap_or_default());
        let backtrace = Backtrace::capture();
        let backtrace =
            if backtrace.status() == BacktraceStatus::Captured { format!("\n{backtrace}") } else { String::new() };
        self.line(match self.format {
            Format::Text => format!("{}{backtrace}", Text(&cause)),
            Format::Json => json_log::error(&(cause + &backtrace)),
        });
    }

    fn line(self, line: String) {
        match self.delivery {
            Delivery::Direct => output::error_line(line),
            Delivery::Queued => QUEUE.push((line + "\n").into_bytes()),
        }
    }
}

/// How many lines found the queue full, or could not be written.
pub(crate) fn lost_lines() -> u64 {
    QUEUE.lock().lost_lines
}

struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    lines: VecDeque<Vec<u8>>,
    /// The size of `lines` and of the line that is being written.
    unwritten_bytes: usize,
    lost_lines: u64,
}

impl Queue {
    fn push(&self, line: Vec<u8>) {
        let mut state = self.lock();
        if state.unwritten_bytes >= MAX_QUEUED_BYTES {
            state.lost_lines += 1;
        } else {
            state.unwritten_bytes += line.len();
            state.lines.push_back(line);
            self.changed.notify_all();
        }
    }

    fn pop(&self) -> Vec<u8> {
        let mut state = self.lock();
        loop {
            match state.lines.pop_front() {
                Some(line) => return line,
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The subscriber writes each event with one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The logging thread. Once it has caught up after losing lines, it logs how many were lost.
fn write_lines() {
    let mut reported = 0;
    loop {
        let line = QUEUE.pop();
        let is_written = io::stderr().write_all(&line).is_ok();
        let (lost, has_caught_up) = {
            let mut state = QUEUE.lock();
            state.lost_lines += u64::from(!is_written);
            (state.lost_lines, is_written && state.lines.is_empty())
        };
        if has_caught_up && lost > reported {
            reported = lost;
            tracing::error!(total = lost, "log lines were lost, because standard error did not take them");
        }
        // This comes last, so that a flush waits for the report too.
        QUEUE.lock().unwritten_bytes -= line.len();
        QUEUE.changed.notify_all();
    }
}
