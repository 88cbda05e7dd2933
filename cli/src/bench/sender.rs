//! Sends as fast as a window allows, or at a fixed rate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use bytes::Bytes;
use ogive_tokio::producer::{PendingSend, Receipt, SendError, SendStatus};
use ogive_tokio::{Message, Producer, ProducerConfig};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task;

use super::report::{Latencies, Report};
use super::{Args, NAME};

/// A run at a fixed rate gives up once a send starts this late. Otherwise a rate that is too high would never end.
const MAX_LATENESS: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Sender {
    producer: Producer,
    topic: Arc<str>,
    body: Bytes,
    in_flight: usize,
    rate: Option<u32>,
}

impl Sender {
    pub(super) async fn start(args: &Args) -> Result<Self> {
        let mut config = ProducerConfig::new(NAME);
        if args.batch {
            config = config.auto_batch(128 << 10, Duration::ZERO);
        }
        let mut producer = args.client.producer(config).await?;
        if args.ordered {
            producer = producer.ordered_by(NAME);
        }
        let mut body = vec![0; args.size as usize];
        fastrand::fill(&mut body);
        let (topic, in_flight) = (args.topic.as_str().into(), args.in_flight as usize);
        let sender = Self { producer, topic, body: body.into(), in_flight, rate: args.rate };
        // Finding the route and connecting are not part of the load, and a wrong address fails here.
        sender.producer.send(sender.message(sender.body.clone())).await?;
        Ok(sender)
    }

    /// Sends for `duration`, and waits for the last result. At a fixed rate, a `stamp` goes into each body.
    pub(super) async fn run(&self, duration: Duration, stamp: Option<Stamp>) -> Result<Sends> {
        match self.rate {
            None => self.keep_window_full(duration).await,
            Some(rate) => self.keep_rate(rate, duration, stamp).await,
        }
    }

    pub(super) async fn close(self) {
        self.producer.close().await;
    }

    fn message(&self, body: Bytes) -> Message {
        Message::new(self.topic.clone(), body).with_tag("tag")
    }

    async fn keep_window_full(&self, duration: Duration) -> Result<Sends> {
        let mut window = VecDeque::with_capacity(self.in_flight);
        let mut sends = Sends::new();
        let end = sends.started + duration;
        loop {
            // The time of the latest result stands for now, which spares reading the clock twice for each send.
            let now = sends.latest_result;
            while window.len() < self.in_flight && now < end {
                window.push_back((now, self.producer.enqueue(self.message(self.body.clone())).await?));
            }
            let Some((enqueued, pending)) = window.pop_front() else { return Ok(sends) };
            sends.record(enqueued, pending.await);
        }
    }

    async fn keep_rate(&self, rate: u32, duration: Duration, stamp: Option<Stamp>) -> Result<Sends> {
        let mut sends = Sends::new();
        let started = sends.started;
        let schedule = (0..duration.as_secs() * u64::from(rate))
            .map(move |number| started + Duration::from_secs(number + 1) / rate);
        let (outbox, mut in_flight) = mpsc::unbounded_channel();
        let sender = self.clone();
        // tokio's timer is up to 2 ms late, which would count as latency. A thread's sleep is far more exact.
        let pacer = task::spawn_blocking(move || sender.enqueue_on_time(schedule, stamp, &outbox));
        while let Some(InFlight { due, pending, place }) = in_flight.recv().await {
            sends.record(due, pending.await);
            drop(place);
        }
        sends.early_end = pacer.await?.err();
        Ok(sends)
    }

    /// Blocks its thread. After a stall it sends all that is overdue, so that the stall shows in their latencies.
    fn enqueue_on_time(
        &self,
        schedule: impl Iterator<Item = Instant>,
        stamp: Option<Stamp>,
        outbox: &mpsc::UnboundedSender<InFlight>,
    ) -> Result<()> {
        let (runtime, window) = (Handle::current(), Arc::new(Semaphore::new(self.in_flight)));
        for due in schedule {
            let message = self.message(stamp.map_or_else(|| self.body.clone(), |stamp| stamp.write(due, &self.body)));
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let place = runtime.block_on(window.clone().acquire_owned())?;
            ensure!(due.elapsed() < MAX_LATENESS, "the sends have fallen {MAX_LATENESS:?} behind --rate");
            let pending = runtime.block_on(self.producer.enqueue(message))?;
            outbox.send(InFlight { due, pending, place })?;
        }
        Ok(())
    }
}

struct InFlight {
    due: Instant,
    pending: PendingSend,
    /// Its place in the window.
    place: OwnedSemaphorePermit,
}

/// The start of each body of one run: the run's id, and when the send was due.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    run_id: [u8; 8],
    origin: Instant,
}

impl Stamp {
    pub(super) const BYTES: usize = 16;

    pub(super) fn new() -> Self {
        Self { run_id: fastrand::u64(..).to_be_bytes(), origin: Instant::now() }
    }

    /// When the send of `body` was due, if it is of this run.
    pub(super) fn read(self, body: &[u8]) -> Option<Instant> {
        let nanoseconds = body.strip_prefix(&self.run_id)?.first_chunk()?;
        self.origin.checked_add(Duration::from_nanos(u64::from_be_bytes(*nanoseconds)))
    }

    fn write(self, due: Instant, body: &[u8]) -> Bytes {
        let nanoseconds = (due - self.origin).as_nanos() as u64;
        [&self.run_id, &nanoseconds.to_be_bytes(), &body[Self::BYTES..]].concat().into()
    }
}

/// The results of one run's sends.
pub(super) struct Sends {
    started: Instant,
    latest_result: Instant,
    acknowledged: Latencies,
    failed: u64,
    first_failure: Option<String>,
    /// Why a run at a fixed rate did not start all its sends.
    early_end: Option<Error>,
}

impl Sends {
    fn new() -> Self {
        let (started, acknowledged) = (Instant::now(), Latencies::new());
        Self { started, latest_result: started, acknowledged, failed: 0, first_failure: None, early_end: None }
    }

    pub(super) fn acknowledged_count(&self) -> u64 {
        self.acknowledged.count()
    }

    pub(super) fn report(self) -> Report {
        let Self { started, latest_result, acknowledged, failed, first_failure, early_end } = self;
        Report::default()
            .with("sent", acknowledged.count())
            .with("failed", failed)
            .with_rate(acknowledged.count(), latest_result - started)
            .with("p50_us", acknowledged.quantile_us(0.5))
            .with("p99_us", acknowledged.quantile_us(0.99))
            .with("max_us", acknowledged.quantile_us(1.0))
            .with("p999_us", acknowledged.quantile_us(0.999))
            .with_failure(first_failure.map(|first| anyhow!("{failed} sends failed; the first: {first}")))
            .with_failure(early_end)
    }

    fn record(&mut self, since: Instant, result: Result<Receipt, SendError>) {
        self.latest_result = Instant::now();
        match result.map(|receipt| receipt.status()) {
            Ok(SendStatus::Ok) => self.acknowledged.record(self.latest_result - since),
            Ok(status) => self.record_failure(|| format!("{status:?}")),
            Err(error) => self.record_failure(|| error.to_string()),
        }
    }

    fn record_failure(&mut self, describe: impl FnOnce() -> String) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(describe);
    }
}
