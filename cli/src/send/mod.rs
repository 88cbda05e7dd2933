//! `ogive send`: one message, or one per line of a file.

mod json;
mod lines;
mod report;

use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use lines::{Line, Lines};
use ogive_tokio::producer::{Delivery, PendingSend};
use ogive_tokio::{Message, Producer, ProducerConfig};
use report::Outcome;
use tokio::sync::mpsc;

use crate::client::ClientArgs;
use crate::input;

/// Apache's default limit, and the producer's.
const MAX_BODY_BYTES: usize = 4 << 20;
/// JSON may take six bytes for each byte of the body and the properties.
const MAX_JSON_LINE_BYTES: usize = 25 << 20;
/// How many lines may wait for their acknowledgement.
const IN_FLIGHT: usize = 256;
/// How many lines may be read before they can be sent.
const READ_AHEAD: usize = 16;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// The topic; a broker that allows it creates a new one [default with --json-lines: that of each line]
    #[arg(short, long, required_unless_present = "json_lines")]
    topic: Option<String>,
    /// The message's body
    #[arg(group = "input")]
    body: Option<String>,
    /// Send each line of FILE as a message, and skip empty ones; - is standard input
    #[arg(long, value_name = "FILE", group = "input")]
    lines: Option<PathBuf>,
    /// Send the message in each line of FILE, as `consume --json` prints it; - is standard input
    #[arg(long, value_name = "FILE", group = "input")]
    json_lines: Option<PathBuf>,
    /// The producer group
    #[arg(short, long, default_value = "ogive-send")]
    group: String,
    /// The tag by which consumers can filter
    #[arg(long)]
    tag: Option<String>,
    /// A key by which the message can be found; may be repeated
    #[arg(short, long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(short, long = "property", value_name = "NAME=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
    /// Deliver after this time, such as 90s or 2h; needs Ogive's broker or Apache 5.x
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Deliver after one of the broker's fixed delays: by default 1 is 1s and 18 is 2h
    #[arg(long, value_name = "LEVEL", conflicts_with = "delay", value_parser = clap::value_parser!(u8).range(1..))]
    delay_level: Option<u8>,
    /// Send in order to the queue of this key, one at a time, and stop at the first failure
    #[arg(long, value_name = "KEY")]
    order_key: Option<String>,
    /// Ask for no acknowledgement
    #[arg(long)]
    oneway: bool,
    /// Print one JSON object per message
    #[arg(long)]
    json: bool,
}

/// A send that has begun. It may have ended already, as a oneway send or an invalid message has.
enum Started {
    Pending(PendingSend),
    Ended(Outcome),
}

pub(crate) async fn run(args: Args) -> Result<()> {
    // A wrong topic or property would otherwise fail once per line.
    args.with_flags(Message::new(args.topic.as_deref().unwrap_or("any"), "any")).check(MAX_BODY_BYTES)?;
    let mut producer = args.client.producer(ProducerConfig::new(&args.group)).await?;
    if let Some(key) = args.order_key.as_deref() {
        producer = producer.ordered_by(key);
    }
    let result = match args.lines.as_ref().or(args.json_lines.as_ref()) {
        Some(path) => args.send_lines(&producer, path).await,
        None => args.send_one(&producer).await,
    };
    producer.close().await;
    result
}

impl Args {
    async fn send_one(&self, producer: &Producer) -> Result<()> {
        let body = self.body.clone().unwrap_or_default();
        let outcome = self.start(producer, self.message(body.into())?).await.outcome().await;
        let Outcome::Failed { error, .. } = &outcome else { return outcome.print(None, self.json) };
        if self.json {
            // The exit status must tell of the failure even if nobody reads this.
            let _ = outcome.print(None, true);
        }
        Err(anyhow!("{error}"))
    }

    async fn send_lines(&self, producer: &Producer, path: &Path) -> Result<()> {
        let progress = progress_bar(path);
        let reader = BufReader::new(progress.wrap_read(input::open(path)?));
        let max_bytes = if self.json_lines.is_some() { MAX_JSON_LINE_BYTES } else { MAX_BODY_BYTES };
        let mut lines = read_in_background(Lines::new(reader, max_bytes));
        let (window, mut in_flight) = mpsc::channel(IN_FLIGHT);

        let start_all = async {
            // This block owns the sender, so that `report_all` ends after it.
            let window = window;
            while let Some(line) = lines.recv().await {
                let Line { number, body } = line.with_context(|| format!("cannot read {}", path.display()))?;
                if self.json_lines.is_some() && body.as_ref().is_some_and(|body| body.trim_ascii().is_empty()) {
                    continue;
                }
                let body = body.with_context(|| format!("the line is over the limit of {max_bytes} bytes"));
                let mut started = match body.and_then(|body| self.message(body)) {
                    Ok(message) => self.start(producer, message).await,
                    Err(error) => {
                        Started::Ended(Outcome::Failed { delivery: Delivery::NotSent, error: format!("{error:#}") })
                    }
                };
                if self.order_key.is_some() {
                    started = Started::Ended(started.outcome().await);
                }
                let breaks_order =
                    self.order_key.is_some() && matches!(started, Started::Ended(Outcome::Failed { .. }));
                let is_reported = window.send((number, started)).await.is_ok();
                ensure!(is_reported && !breaks_order, "stopped at line {number}; no later line was sent");
            }
            Ok(())
        };
        let report_all = async {
            let mut count = 0_u64;
            let mut failed = 0_u64;
            let shares_terminal = io::stdout().is_terminal();
            while let Some((number, started)) = in_flight.recv().await {
                let outcome = Started::outcome(started).await;
                let has_failed = matches!(outcome, Outcome::Failed { .. });
                count += 1;
                failed += u64::from(has_failed);
                let print = || outcome.print(Some(number), self.json);
                let printed = if shares_terminal || has_failed { progress.suspend(print) } else { print() };
                if let Err(error) = printed {
                    in_flight.close();
                    // This is a new error, because `main` takes `output::Closed` for success.
                    return Err(anyhow!("{error}, so sending stopped soon after line {number}"));
                }
            }
            ensure!(failed == 0, "{failed} of {count} messages failed");
            Ok(())
        };
        let (started, reported) = tokio::join!(start_all, report_all);
        progress.finish_and_clear();
        started.and(reported)
    }

    async fn start(&self, producer: &Producer, message: Message) -> Started {
        let started = if self.oneway {
            producer.send_oneway(message).await.map(|()| Started::Ended(Outcome::Written))
        } else {
            producer.enqueue(message).await.map(Started::Pending)
        };
        started.unwrap_or_else(|error| Started::Ended(error.into()))
    }

    /// `input` is the body, or with `--json-lines` a whole message.
    fn message(&self, input: Bytes) -> Result<Message> {
        let message = match (&self.json_lines, self.topic.as_deref()) {
            (None, Some(topic)) => Message::new(topic, input),
            (_, topic) => json::parse(&input, topic)?,
        };
        Ok(self.with_flags(message))
    }

    fn with_flags(&self, mut message: Message) -> Message {
        if let Some(tag) = &self.tag {
            message = message.with_tag(tag);
        }
        for key in &self.keys {
            message = message.with_key(key);
        }
        for (name, value) in &self.properties {
            message = message.with_property(name, value);
        }
        match (self.delay, self.delay_level) {
            (Some(delay), _) => message.with_delay(delay),
            (None, Some(level)) => message.with_delay_level(level),
            (None, None) => message,
        }
    }
}

impl Started {
    async fn outcome(self) -> Outcome {
        match self {
            Self::Pending(pending) => pending.await.map_or_else(Outcome::from, Outcome::Stored),
            Self::Ended(outcome) => outcome,
        }
    }
}

/// Reads on another thread, because a pipe may block for ever and acknowledgements must be printed meanwhile.
fn read_in_background(mut lines: Lines<impl io::BufRead + Send + 'static>) -> mpsc::Receiver<io::Result<Line>> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    thread::spawn(move || {
        std::iter::from_fn(|| lines.read().transpose()).try_for_each(|line| sender.blocking_send(line)).ok()
    });
    receiver
}

/// A bar for a file and a spinner for a pipe. It shows only on a terminal, and not while lines are typed there.
fn progress_bar(path: &Path) -> ProgressBar {
    let (bar, template) = match fs::metadata(path) {
        Ok(file) if file.is_file() => (ProgressBar::new(file.len()), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        _ if io::stdin().is_terminal() => return ProgressBar::hidden(),
        _ => (ProgressBar::new_spinner(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}
