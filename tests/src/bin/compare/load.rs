//! The same load on each runtime, as a child process. `ogive bench` has only tokio.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_driver::Message;
use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_tests::runtimes::{AsyncStd, Runtime, Smol, Tokio, block_on, block_on_tokio};

use crate::IN_FLIGHT;
use crate::programs::{BODY_BYTES, TOPIC};

pub(crate) fn run(runtime: &str, name_server: &str, seconds: &str) -> ExitCode {
    let duration = Duration::from_secs(seconds.parse().expect("a number of seconds"));
    let sent = match runtime {
        "tokio" => block_on_tokio(in_task::<Tokio>(name_server, duration)),
        "async-std" => block_on::<AsyncStd, _>(in_task::<AsyncStd>(name_server, duration)),
        "smol" => block_on::<Smol, _>(in_task::<Smol>(name_server, duration)),
        _ => return ExitCode::from(2),
    };
    println!("failed=0 per_second={}", sent / duration.as_secs());
    ExitCode::SUCCESS
}

/// Sends from a task on the runtime's usual executor, as a service would. A failure ends the process.
async fn in_task<R: Runtime>(name_server: &str, duration: Duration) -> u64 {
    let producer = Producer::<R>::start(ProducerConfig::new("load").name_servers(name_server)).await.expect("start");
    let (done, result) = async_channel::bounded(1);
    R::spawn(async move { done.try_send(send_for(producer, duration).await).expect("the main thread waits") });
    result.recv().await.expect("every send succeeds")
}

async fn send_for<R: Runtime>(producer: Producer<R>, duration: Duration) -> u64 {
    let topic = Arc::<str>::from(TOPIC);
    let body: Bytes = std::iter::repeat_with(|| fastrand::u8(..)).take(BODY_BYTES).collect();
    let (mut window, mut sent, started) = (VecDeque::new(), 0, Instant::now());
    while started.elapsed() < duration {
        while window.len() < IN_FLIGHT as usize {
            let message = Message::new(topic.clone(), body.clone()).with_tag("tag");
            window.push_back(producer.enqueue(message).await.expect("a valid message"));
        }
        window.pop_front().expect("the window is full").await.expect("an acknowledgement");
        sent += 1;
    }
    sent
}
