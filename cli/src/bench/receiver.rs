//! Consumes as a stream or with handlers.

use std::convert::Infallible;
use std::future;
use std::time::Duration;

use anyhow::{Result, bail};
use ogive_tokio::consumer::{ReceivedMessage, Sharing};
use ogive_tokio::{Consumer, ConsumerConfig, Position};
use tokio::time::{Instant, sleep};

use super::{Args, NAME};

/// A consumer retries for ever, so this much time without a message is taken as a failure.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Receiver {
    pub(super) consumer: Consumer,
    handlers: Option<u32>,
}

impl Receiver {
    pub(super) async fn start(args: &Args, position: Position) -> Result<Self> {
        let config = match &args.group {
            Some(group) => ConsumerConfig::new(group),
            None => ConsumerConfig::new(NAME).sharing(Sharing::Broadcasting),
        };
        let consumer = args.client.consumer(config.subscribe(&args.topic).start_at(position)).await?;
        Ok(Self { consumer, handlers: args.handlers })
    }

    /// Shows each message to `observe` and acknowledges it, until `end` is ready. Then it closes the consumer.
    pub(super) async fn run_until<T>(
        self,
        observe: impl Fn(&ReceivedMessage) + Send + Sync + 'static,
        end: impl Future<Output = T>,
    ) -> Result<T> {
        let consumer = self.consumer.clone();
        // A task of its own wakes without polling `end` each time.
        let mut receiving = tokio::spawn(self.receive_all(observe));
        let output = tokio::select! {
            output = end => output,
            result = &mut receiving => {
                result??;
                bail!("the consumer has stopped");
            }
        };
        consumer.close().await?;
        Ok(output)
    }

    async fn receive_all(self, observe: impl Fn(&ReceivedMessage) + Send + Sync + 'static) -> Result<()> {
        if let Some(handlers) = self.handlers {
            let handle = move |message| {
                observe(&message);
                future::ready(Ok::<_, Infallible>(()))
            };
            return Ok(self.consumer.run(handlers as usize, handle).await?);
        }
        while let Some(received) = self.consumer.receive().await {
            let message = received?;
            observe(&message);
            message.acknowledge();
        }
        Ok(())
    }
}

/// Waits until `count` gives `expected`, or until messages still come after `deadline`. It fails if they stop coming.
pub(super) async fn wait_for(expected: u64, count: impl Fn() -> u64, deadline: Option<Instant>) -> Result<()> {
    let (mut received, mut last_change) = (count(), Instant::now());
    while received < expected {
        sleep(CHECK_INTERVAL).await;
        if count() > received {
            (received, last_change) = (count(), Instant::now());
            if deadline.is_some_and(|deadline| last_change >= deadline) {
                break;
            }
        } else if last_change.elapsed() >= MAX_SILENCE {
            bail!("{received} of {expected} messages came, and then none for {MAX_SILENCE:?}");
        }
    }
    Ok(())
}
