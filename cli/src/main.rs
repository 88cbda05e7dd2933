//! The `ogive` command.

mod admin;
mod bench;
mod body;
mod broker_conf;
mod certificates;
mod client;
mod consume;
mod decode;
mod input;
mod json_log;
mod log;
mod metrics;
mod monitor;
mod namesrv;
mod open_files;
mod output;
mod pem;
mod reload;
mod send;
mod serve;
mod server_tls;
mod signals;
mod sources;
mod store;
mod systemd;
mod time;
mod variables;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;

use crate::log::{Delivery, Format, Log};
use crate::variables::Variables;

/// A busy connection's task is always ready, and tokio looks for other ready sockets only after so many polls. With
/// its default of 61, a lone request beside that connection waits twice as long.
const POLLS_PER_SOCKET_CHECK: u32 = 16;

/// A RocketMQ name server, broker and client in one small binary.
///
/// Data goes to standard output, logs to standard error. The exit status is 0 for success, 1 if the operation failed
/// and 2 for wrong usage.
#[derive(Debug, Parser)]
#[command(name = "ogive", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log: off, error, warn, info, debug or trace [default: info for servers, warn for consume, otherwise error]
    #[arg(long, global = true, env = "OGIVE_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,
    /// Log lines of text, or one JSON object on each line
    #[arg(long, global = true, env = "OGIVE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a name server and a broker
    #[command(after_help = variables::HELP)]
    Serve(serve::Args),
    /// Run a name server alone
    #[command(after_help = variables::HELP)]
    Namesrv(namesrv::Args),
    /// Send a message, or one for each line of a file
    Send(send::Args),
    /// Print a topic's messages, as a member of a consumer group
    Consume(consume::Args),
    /// Print stored messages by queue, offset or time, with no consumer group
    Read(admin::read::Args),
    /// Measure how fast messages are sent, consumed or delivered
    Bench(bench::Args),
    /// Back up a data directory, or check or repair one while no server uses it
    #[command(subcommand)]
    Store(store::Command),
    /// List, describe, create, update and delete topics
    Topic(admin::topic::Args),
    /// Manage consumer groups, show their lag and move their offsets
    Group(admin::group::Args),
    /// List, show, redrive and purge a group's dead letters
    DeadLetters(admin::dead_letters::Args),
    /// List the brokers and how they are doing, or hand a master's role over
    Cluster(admin::cluster::Args),
    /// Show and change the settings of running brokers
    Config(admin::config::Args),
    /// Find stored messages by id or by key
    Message(admin::message::Args),
    /// Find out why a client cannot reach a topic, or why a group skips messages
    Doctor(admin::doctor::Args),
    /// Print recorded frames, one per line
    Decode(decode::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let variables = Variables::read();
    let Cli { command, log, log_format } = variables.parse();
    let level = log.unwrap_or(command.default_log_level());
    let delivery = if command.is_server() { Delivery::Queued } else { Delivery::Direct };
    let log = Log { delivery, format: log_format };
    let run = || {
        log.install(level)?;
        if command.is_server() {
            variables.warn_of_unused(&Cli::command());
        }
        command.runtime()?.block_on(command.run())
    };
    let status = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        // A broken pipe means that the reader, such as `head`, wants no more.
        Ok(Err(error)) if error.downcast_ref::<output::Closed>().is_some() => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            log.failure(&format!("{error:#}"));
            ExitCode::FAILURE
        }
        // The panic hook has printed the cause.
        Err(_) => ExitCode::FAILURE,
    };
    log.flush();
    status
}

impl Command {
    fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Namesrv(_))
    }

    fn default_log_level(&self) -> LevelFilter {
        match self {
            Self::Serve(_) | Self::Namesrv(_) | Self::Store(_) => LevelFilter::INFO,
            // A consumer retries for ever. Without its warnings it would seem to hang.
            Self::Consume(_) => LevelFilter::WARN,
            _ => LevelFilter::ERROR,
        }
    }

    /// A command that prints as it goes runs its sockets on a second thread, so that a blocked standard output cannot
    /// make requests time out.
    fn runtime(&self) -> io::Result<Runtime> {
        let workers = match self {
            Self::Serve(args) => Some(args.thread_count()).filter(|&count| count > 1),
            Self::Namesrv(_) | Self::Bench(_) => None,
            _ => Some(1),
        };
        let mut builder = if workers.is_some() { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        builder.worker_threads(workers.unwrap_or(1)).event_interval(POLLS_PER_SOCKET_CHECK).enable_all().build()
    }

    async fn run(self) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Namesrv(args) => namesrv::run(args).await,
            Self::Send(args) => send::run(args).await,
            Self::Consume(args) => consume::run(args).await,
            Self::Read(args) => admin::read::run(args).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Store(command) => store::run(command),
            Self::Topic(args) => admin::topic::run(args).await,
            Self::Group(args) => admin::group::run(args).await,
            Self::DeadLetters(args) => admin::dead_letters::run(args).await,
            Self::Cluster(args) => admin::cluster::run(args).await,
            Self::Config(args) => admin::config::run(args).await,
            Self::Message(args) => admin::message::run(args).await,
            Self::Doctor(args) => admin::doctor::run(args).await,
            Self::Decode(args) => decode::run(args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "ogive", &mut script);
                output::line(String::from_utf8(script)?.trim_end())
            }
        }
    }
}
