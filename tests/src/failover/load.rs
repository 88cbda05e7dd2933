use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use ogive_tokio::admin::NewTopic;
use ogive_tokio::producer::{Receipt, SendStatus};
use ogive_tokio::{Message, Producer, ProducerConfig, SendError};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::{self, MissedTickBehavior};

use super::ReplicaSet;
use crate::apache::eventually;
use crate::replicas::bodies;

const QUEUE_COUNT: u32 = 4;
const TICKS_PER_SECOND: u32 = 200;
/// So many that sends to a frozen master never keep a new one from starting.
const MAX_IN_FLIGHT: usize = 50_000;
/// How long a broker may take to serve the last messages that it has stored.
const READ_TIME_LIMIT: Duration = Duration::from_secs(30);

/// Ogive's producer, sending numbered messages at a steady rate, whether or not earlier ones have been answered.
#[derive(Debug)]
pub struct Load {
    history: Arc<Mutex<History>>,
    topic: String,
    sending: JoinHandle<()>,
    _runtime: Runtime,
}

/// A moment in a [`Load`], which parts the sends that had begun from those that had not.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    number: u64,
    acknowledged_count: usize,
}

/// What the producer of a [`Load`] was told.
#[derive(Debug)]
pub struct Outcome {
    /// Why each send failed that did not get the status OK.
    pub failures: Vec<String>,
    topic: String,
    acknowledged: Vec<Acknowledged>,
}

#[derive(Debug, Default)]
struct History {
    /// Also the next message's number.
    begun: u64,
    acknowledged: Vec<Acknowledged>,
    failures: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
struct Acknowledged {
    number: u64,
    queue_id: u32,
    queue_offset: u64,
    at: Instant,
}

impl Load {
    /// Creates `topic`, sends to it at a multiple of 200 a second, and waits until a send is acknowledged.
    ///
    /// `configure` gets a producer's default settings.
    pub fn start(
        set: &ReplicaSet<'_>,
        topic: &str,
        per_second: u32,
        configure: fn(ProducerConfig) -> ProducerConfig,
    ) -> Self {
        set.create_topic(NewTopic::new(topic).queue_count(QUEUE_COUNT));
        let config = ProducerConfig::new("failover").name_servers(set.namesrv()).max_in_flight(MAX_IN_FLIGHT);
        let runtime = Runtime::new().expect("start tokio");
        let producer = runtime.block_on(Producer::start(configure(config))).expect("start a producer");
        let first = || runtime.block_on(producer.send(Message::new(topic, "first"))).ok();
        eventually("the topic to take a message", first);

        let history = Arc::default();
        let sending = send_steadily(producer, topic.into(), per_second / TICKS_PER_SECOND, Arc::clone(&history));
        let load = Self { history, topic: topic.to_owned(), sending: runtime.spawn(sending), _runtime: runtime };
        load.wait_for_acknowledgement(load.mark());
        load
    }

    /// This moment.
    pub fn mark(&self) -> Mark {
        let history = lock(&self.history);
        Mark { number: history.begun, acknowledged_count: history.acknowledged.len() }
    }

    /// Waits until a send that began after `mark` is acknowledged, and returns when the first was.
    pub fn wait_for_acknowledgement(&self, mark: Mark) -> Instant {
        eventually("a send to be acknowledged", || {
            let history = lock(&self.history);
            let mut since = history.acknowledged[mark.acknowledged_count..].iter();
            since.find(|send| send.number >= mark.number).map(|send| send.at)
        })
    }

    /// How many sends have failed so far.
    pub fn failure_count(&self) -> usize {
        lock(&self.history).failures.len()
    }

    /// Starts no more sends, and waits until all have ended.
    pub fn finish(self) -> Outcome {
        self.sending.abort();
        let History { acknowledged, failures, .. } = eventually("the last sends to end", || {
            // Each task that still runs holds the history too.
            (Arc::strong_count(&self.history) == 1).then(|| std::mem::take(&mut *lock(&self.history)))
        });
        Outcome { failures, topic: self.topic, acknowledged }
    }
}

impl Outcome {
    /// How many sends got the status OK.
    pub fn acknowledged_count(&self) -> usize {
        self.acknowledged.len()
    }

    /// How many of those the broker at `address` does not serve at the place that their receipts name.
    pub fn lost_on(&self, address: &str) -> usize {
        let mut queues = vec![Vec::new(); QUEUE_COUNT as usize];
        let mut last_growth = Instant::now();
        loop {
            for (id, queue) in (0..).zip(&mut queues) {
                let more = bodies(address, &self.topic, id, queue.len());
                if !more.is_empty() {
                    last_growth = Instant::now();
                }
                queue.extend(more);
            }
            let is_lost = |send: &&Acknowledged| {
                queues[send.queue_id as usize].get(send.queue_offset as usize) != Some(&body(send.number))
            };
            let lost = self.acknowledged.iter().filter(is_lost).count();
            if lost == 0 || last_growth.elapsed() > READ_TIME_LIMIT {
                return lost;
            }
            thread::sleep(Duration::from_millis(200));
        }
    }
}

impl History {
    fn begin(&mut self) -> u64 {
        self.begun += 1;
        self.begun - 1
    }

    fn end(&mut self, number: u64, result: Result<Receipt, SendError>) {
        match result {
            Ok(receipt) if receipt.status() == SendStatus::Ok => self.acknowledged.push(Acknowledged {
                number,
                queue_id: receipt.queue().id,
                queue_offset: receipt.queue_offset(),
                at: Instant::now(),
            }),
            Ok(receipt) => self.failures.push(format!("the status was {:?}", receipt.status())),
            Err(error) => self.failures.push(error.to_string()),
        }
    }
}

async fn send_steadily(producer: Producer, topic: Arc<str>, per_tick: u32, history: Arc<Mutex<History>>) {
    let mut ticks = time::interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        for _ in 0..per_tick {
            let (producer, topic, history) = (producer.clone(), topic.clone(), history.clone());
            tokio::spawn(async move {
                let number = lock(&history).begin();
                let result = producer.send(Message::new(topic, body(number))).await;
                lock(&history).end(number, result);
            });
        }
    }
}

/// Sizes differ, so that the frames of replication end at every kind of place.
fn body(number: u64) -> Vec<u8> {
    format!("{number:10}").repeat(1 + (number % 37) as usize).into()
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().expect("nothing panics while it holds the history")
}
