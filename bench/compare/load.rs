//! Load from Ogive's producer, as a child process, in shapes that `ogive bench` does not have.

use std::collections::VecDeque;
use std::fmt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_driver::Message;
use ogive_driver::producer::{Producer, ProducerConfig, SendStatus};
use ogive_tests::runtimes::{AsyncStd, Runtime, Smol, Tokio, block_on, block_on_tokio};
use ogive_tests::system::sibling;
use serde::{Deserialize, Serialize};

use crate::system::cpu_time;
use crate::{BODY_BYTES, IN_FLIGHT, TOPIC};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) executor: Executor,
    pub(crate) threads: usize,
    /// They share one producer, and the sends in flight.
    pub(crate) tasks: usize,
    pub(crate) in_flight: usize,
    pub(crate) body_bytes: usize,
    /// Bodies are random bytes, which no compression shrinks, or else random digits.
    pub(crate) is_text: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Executor {
    Tokio,
    AsyncStd,
    Smol,
}

impl Load {
    pub(crate) const USUAL: Self = Self {
        executor: Executor::Tokio,
        threads: 1,
        tasks: 1,
        in_flight: IN_FLIGHT,
        body_bytes: BODY_BYTES,
        is_text: false,
    };

    /// The program and the arguments that lead to [`run`].
    pub(crate) fn command(self, name_server: &str, seconds: u32) -> (Command, String) {
        let mut command = sibling("compare");
        for variable in ["TOKIO_WORKER_THREADS", "ASYNC_STD_THREAD_COUNT", "SMOL_THREADS"] {
            command.env(variable, self.threads.to_string());
        }
        (command, format!("--load {name_server} {}", serde_json::json!([self, seconds])))
    }

    /// Sends from tasks on the runtime's usual executor, as a service would.
    async fn report<R: Runtime>(self, name_server: &str, duration: Duration) {
        let mut config = ProducerConfig::new("load").name_servers(name_server);
        if self.in_flight > IN_FLIGHT {
            config = config.max_in_flight(self.in_flight);
        }
        let producer = Producer::<R>::start(config).await.expect("start a producer");
        producer.send(Message::new(TOPIC, "first")).await.expect("find the route and connect");
        let alphabet = if self.is_text { b'0'..=b'9' } else { 0..=u8::MAX };
        let body: Bytes = std::iter::repeat_with(|| fastrand::u8(alphabet.clone())).take(self.body_bytes).collect();

        let (done, results) = async_channel::unbounded();
        let (started, cpu_at_start) = (Instant::now(), cpu_time());
        for _ in 0..self.tasks {
            let sending = send_until(producer.clone(), body.clone(), self.in_flight / self.tasks, started + duration);
            let done = done.clone();
            R::spawn(async move { done.try_send(sending.await).expect("the main thread waits") });
        }
        drop(done);
        let (mut ok, mut failed) = (0, 0);
        for _ in 0..self.tasks {
            let counts = results.recv().await.expect("no task panics");
            ok += counts.0;
            failed += counts.1;
        }
        let per_second = ok as f64 / started.elapsed().as_secs_f64();
        let cpu_us = (cpu_time() - cpu_at_start).as_secs_f64() * 1e6 / ok as f64;
        println!("ok={ok} failed={failed} per_second={per_second} cpu_us={cpu_us}");
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = ["tokio", "async-std", "smol"][self.executor as usize];
        write!(f, "{name} with {} thread{}", self.threads, if self.threads == 1 { "" } else { "s" })
    }
}

pub(crate) fn run(name_server: &str, settings: &str) {
    let (load, seconds): (Load, u64) = serde_json::from_str(settings).expect("a load and its seconds");
    let duration = Duration::from_secs(seconds);
    match load.executor {
        Executor::Tokio => block_on_tokio(load.report::<Tokio>(name_server, duration)),
        Executor::AsyncStd => block_on::<AsyncStd, _>(load.report::<AsyncStd>(name_server, duration)),
        Executor::Smol => block_on::<Smol, _>(load.report::<Smol>(name_server, duration)),
    }
}

/// Keeps a window full and then drains it. Returns how many sends succeeded and how many failed.
async fn send_until<R: Runtime>(producer: Producer<R>, body: Bytes, in_flight: usize, end: Instant) -> (u64, u64) {
    let topic = Arc::<str>::from(TOPIC);
    let (mut window, mut ok, mut failed) = (VecDeque::with_capacity(in_flight), 0, 0);
    loop {
        while window.len() < in_flight && Instant::now() < end {
            let message = Message::new(topic.clone(), body.clone()).with_tag("tag");
            window.push_back(producer.enqueue(message).await.expect("a valid message"));
        }
        let Some(pending) = window.pop_front() else { return (ok, failed) };
        match pending.await.map(|receipt| receipt.status()) {
            Ok(SendStatus::Ok) => ok += 1,
            other => {
                if failed == 0 {
                    let failure = other.map_or_else(|error| error.to_string(), |status| format!("{status:?}"));
                    eprintln!("the first failure: {failure}");
                }
                failed += 1;
            }
        }
    }
}
