//! How long messages take from the time at which their sends are due until a consumer has them.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use ogive_tokio::Position;
use ogive_tokio::consumer::ReceivedMessage;

use super::Args;
use super::receiver::{Receiver, wait_for};
use super::report::{Latencies, Report};
use super::sender::{Sender, Stamp};

pub(super) async fn measure(args: &Args) -> Result<Report> {
    let least = Stamp::BYTES;
    ensure!(
        args.size as usize >= least,
        "--size must be at least {least}, since each body carries the time of its send"
    );
    // The sender is first, because its first message may create the topic.
    let sender = Sender::start(args).await?;
    let receiver = Receiver::start(args, Position::Last).await?;

    let (stamp, latencies) = (Stamp::new(), Arc::new(Mutex::new(Latencies::new())));
    let shared = latencies.clone();
    let observe = move |message: &ReceivedMessage| {
        if let Some(due) = stamp.read(message.body()) {
            lock(&shared).record(due.elapsed());
        }
    };
    let send_and_wait = async {
        sender.run(args.warm_up(), None).await?;
        let sends = sender.run(args.duration(), Some(stamp)).await?;
        sender.close().await;
        let result = wait_for(sends.acknowledged_count(), || lock(&latencies).count(), None).await;
        anyhow::Ok(sends.report().with_failure(result.err()))
    };
    let report = receiver.run_until(observe, send_and_wait).await??;

    let latencies = lock(&latencies);
    Ok(report
        .with("received", latencies.count())
        .with("delivery_p50_us", latencies.quantile_us(0.5))
        .with("delivery_p99_us", latencies.quantile_us(0.99))
        .with("delivery_p999_us", latencies.quantile_us(0.999))
        .with("delivery_max_us", latencies.quantile_us(1.0)))
}

fn lock(latencies: &Mutex<Latencies>) -> MutexGuard<'_, Latencies> {
    latencies.lock().expect("recording a latency does not panic")
}
