//! How fast a consumer reads what a topic holds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use ogive_tokio::admin::QueueState;
use ogive_tokio::consumer::QueueStatus;
use ogive_tokio::{AdminConfig, Position};
use tokio::time::Instant;

use super::Args;
use super::receiver::{Receiver, wait_for};
use super::report::Report;

pub(super) async fn measure(args: &Args) -> Result<Report> {
    // This comes first, because a consumer would wait for a topic that does not exist.
    let admin = args.client.admin(AdminConfig::new(&args.client.name_servers)).await?;
    let topic = admin.describe_topic(&args.topic).await?;
    let receiver = Receiver::start(args, Position::First).await?;
    let backlog = unread_count(&topic.queues, &receiver.consumer.status());
    if backlog == 0 {
        receiver.consumer.close().await?;
        bail!("the topic {:?} has no messages to consume; send some first, without --consume", args.topic);
    }

    let progress = Arc::new(Progress { backlog, count: 0.into(), first: OnceLock::new(), last: OnceLock::new() });
    let started = Instant::now();
    let end = async {
        let result = wait_for(backlog, || progress.count(), Some(started + args.duration())).await;
        let last = progress.last.get().copied().unwrap_or_else(Instant::now);
        let elapsed = last - progress.first.get().copied().unwrap_or(started);
        let received = progress.count();
        Report::default().with("received", received).with_rate(received, elapsed).with_failure(result.err())
    };
    let shared = progress.clone();
    receiver.run_until(move |_| shared.add_one(), end).await
}

/// How many messages lie between the consumer's positions and the ends of its queues.
fn unread_count(queues: &[QueueState], positions: &[QueueStatus]) -> u64 {
    let unread = |status: &QueueStatus| {
        let state = queues.iter().find(|state| state.queue == status.queue)?;
        state.end.checked_sub(status.position?.max(state.start))
    };
    positions.iter().filter_map(unread).sum()
}

struct Progress {
    backlog: u64,
    count: AtomicU64,
    /// When the first message came.
    first: OnceLock<Instant>,
    /// When the backlog was complete.
    last: OnceLock<Instant>,
}

impl Progress {
    fn add_one(&self) {
        self.first.get_or_init(Instant::now);
        if self.count.fetch_add(1, Ordering::Relaxed) + 1 == self.backlog {
            self.last.get_or_init(Instant::now);
        }
    }

    /// It leaves out what was sent after the start.
    fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed).min(self.backlog)
    }
}
