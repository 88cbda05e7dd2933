//! Load from the crate `rocketmq-client-rust`, with its default settings.
//!
//! `tasks` has a task for each send in flight, and `callbacks` has one that sends whenever a callback makes room.

#![recursion_limit = "256"]

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rocketmq_client_rust::{ClientRuntime, ClientRuntimeConfig, DefaultMQProducer, SendResult, SendStatus};
use rocketmq_model::common::message::message_single::Message;
use rocketmq_observability::TelemetryRuntimeGuard;
use rocketmq_runtime::RuntimeOwner;
use tokio::sync::Semaphore;
use tokio::time::sleep;

const USAGE: &str = "usage: peer NAMESRV TOPIC tasks|callbacks IN_FLIGHT BYTES WARM_S RUN_S";

struct Load {
    producer: DefaultMQProducer,
    topic: String,
    body: Bytes,
    stored: AtomicU64,
    failed: AtomicU64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name_server, topic, mode, in_flight, bytes, warm, run] = &arguments[..] else { return Err(USAGE.into()) };
    let (in_flight, bytes, warm, run) = (in_flight.parse()?, bytes.parse()?, warm.parse()?, run.parse()?);

    let (owner, telemetry) = (RuntimeOwner::new()?, TelemetryRuntimeGuard::noop());
    let context = owner.root_context().component("load");
    let runtime = ClientRuntime::try_new(context, ClientRuntimeConfig::default(), telemetry.handle())?;
    owner.block_on(async {
        let mut producer =
            DefaultMQProducer::builder(runtime).producer_group("load").name_server_addr(name_server.as_str()).build();
        producer.start().await?;
        let body = std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect();
        let load = Arc::new(Load { producer, topic: topic.clone(), body, stored: 0.into(), failed: 0.into() });
        load.producer.send(load.message()).await?;
        match mode.as_str() {
            "tasks" => (0..in_flight).for_each(|_| drop(tokio::spawn(load.clone().send_in_turn()))),
            "callbacks" => drop(tokio::spawn(load.clone().send_with_callbacks(in_flight))),
            _ => return Err(USAGE.into()),
        }

        sleep(Duration::from_secs(warm)).await;
        load.take_counts();
        sleep(Duration::from_secs(run)).await;
        let (stored, failed) = load.take_counts();
        println!("failed={failed} per_second={}", stored / run);
        // The tasks never end, and an orderly shutdown would wait for them.
        std::process::exit(0)
    })
}

impl Load {
    async fn send_in_turn(self: Arc<Self>) {
        loop {
            self.count(self.producer.send(self.message()).await.ok().flatten().as_ref());
        }
    }

    async fn send_with_callbacks(self: Arc<Self>, in_flight: usize) {
        let window = Arc::new(Semaphore::new(in_flight));
        while let Ok(place) = window.acquire().await {
            place.forget();
            let (load, window) = (self.clone(), window.clone());
            let sent = self.producer.send_with_callback(self.message(), move |result, _| {
                load.count(result);
                window.add_permits(1);
            });
            sent.await.expect("failures go to the callback");
        }
    }

    fn message(&self) -> Message {
        Message::builder().topic(self.topic.as_str()).tags("tag").body(self.body.clone()).build_unchecked()
    }

    fn count(&self, result: Option<&SendResult>) {
        let is_stored = result.is_some_and(|result| result.send_status == SendStatus::SendOk);
        (if is_stored { &self.stored } else { &self.failed }).fetch_add(1, Ordering::Relaxed);
    }

    fn take_counts(&self) -> (u64, u64) {
        (self.stored.swap(0, Ordering::Relaxed), self.failed.swap(0, Ordering::Relaxed))
    }
}
