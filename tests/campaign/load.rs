//! A producer and a consumer that run in the background, and note in a history all that they are told.

use std::future;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ogive_tokio::admin::NewTopic;
use ogive_tokio::producer::SendStatus;
use ogive_tokio::{
    Admin, AdminConfig, Consumer, ConsumerConfig, Decision, Message, Position, Producer, ProducerConfig,
};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time;

use crate::history::{Counts, Expectation, History};
use crate::message::{self, Kind, TOPIC};
use crate::{read_back, sleep_up_to, wait_while};

const TICKS_PER_SECOND: u32 = 500;
const MAX_IN_FLIGHT: u64 = 512;
/// Short, so that lookups meet every outage of the name server.
const ROUTE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vendor {
    Ogive,
    /// Gets no timers, which 4.9 lacks, and no searches by key: its index is not what is tested.
    Apache,
}

pub(crate) struct Load {
    clients: Arc<Clients>,
    producer: Producer,
    consumer: Consumer,
    sending: JoinHandle<()>,
    runtime: Runtime,
}

/// What all the clients of a load share.
pub(crate) struct Clients {
    pub(crate) name_server: String,
    pub(crate) vendor: Vendor,
    history: Mutex<History>,
    sends_per_tick: AtomicU64,
}

impl Load {
    /// Makes the topic, and sends to it at this rate, which is a multiple of 500.
    pub(crate) fn start(vendor: Vendor, name_server: &str, per_second: u32) -> Self {
        let sends_per_tick = u64::from(per_second / TICKS_PER_SECOND).into();
        let clients =
            Arc::new(Clients { name_server: name_server.into(), vendor, history: Mutex::default(), sends_per_tick });
        let runtime = Runtime::new().expect("start tokio");
        let (producer, consumer) = runtime.block_on(async {
            clients.admin().await.create_topic(NewTopic::new(TOPIC).queue_count(4)).await.expect("make the topic");
            (clients.start_producer().await, clients.start_consumer().await)
        });
        let sending = runtime.spawn(clients.clone().send_steadily(producer.clone()));
        Self { clients, producer, consumer, sending, runtime }
    }

    /// Sends flat out for a random moment, at the end of which `fault` strikes.
    pub(crate) fn flood_until(&self, fault: impl FnOnce()) {
        let usual = self.clients.sends_per_tick.swap(MAX_IN_FLIGHT, Ordering::Relaxed);
        sleep_up_to(Duration::from_millis(50));
        fault();
        self.clients.sends_per_tick.store(usual, Ordering::Relaxed);
    }

    /// Waits until a message that is not yet sent has been consumed.
    pub(crate) fn wait_for_progress(&self) {
        let next = Some(self.clients.history().counts.begun);
        wait_while(|| (self.clients.history().newest_consumed < next).then(|| "no new message got through".into()));
    }

    /// Waits until the broker refuses a send with code 14, and gives `reason` for that.
    pub(crate) fn wait_for_refusal(&self, reason: &str) {
        self.clients.history().last_refusal.clear();
        wait_while(|| {
            let refusal = &self.clients.history().last_refusal;
            let is_it = refusal.contains("answered 14 ") && refusal.contains(reason);
            (!is_it).then(|| format!("no send was refused with 14 and {reason:?}"))
        });
    }

    /// Runs more clients beside the load's own.
    pub(crate) fn visit(&self, visit: impl AsyncFnOnce(&Arc<Clients>)) {
        self.runtime.block_on(visit(&self.clients));
    }

    /// Has a new consumer read the whole topic, and holds that against the history.
    pub(crate) fn read_back(&self) {
        self.runtime.block_on(read_back::check(&self.clients));
    }

    /// Stops sending, and waits until the consumer is done with every acknowledged message.
    pub(crate) fn drain(&mut self) -> Counts {
        self.clients.sends_per_tick.store(0, Ordering::Relaxed);
        self.runtime.block_on(&mut self.sending).expect("the sending ends well");
        wait_while(|| {
            let history = self.clients.history();
            let (in_flight, count) = (history.counts.in_flight(), history.unconsumed().count());
            let first = Vec::from_iter(history.unconsumed().take(8).map(|number| (number, Kind::of(number))));
            (in_flight > 0 || count > 0)
                .then(|| format!("{in_flight} sends have not ended, and {count} acknowledged ones not come: {first:?}"))
        });
        self.runtime.block_on(self.producer.close());
        self.runtime.block_on(self.consumer.close()).expect("the consumer commits");
        self.clients.history().counts
    }
}

impl Clients {
    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("a panic ends the process")
    }

    pub(crate) async fn admin(&self) -> Admin {
        Admin::start(AdminConfig::new(&*self.name_server)).await.expect("start an admin client")
    }

    /// A producer that answers check-backs from the history.
    pub(crate) async fn start_producer(self: &Arc<Self>) -> Producer {
        let config = ProducerConfig::new("senders").name_servers(&*self.name_server).route_interval(ROUTE_INTERVAL);
        let clients = self.clone();
        let check = move |half: Message| future::ready(clients.decide(message::number_of(half.body(), half.keys())));
        let builder = Producer::builder(config.topics([TOPIC]).send_timeout(Duration::from_secs(10)));
        builder.checker(4, check).start().await.expect("start a producer")
    }

    /// A member of the one group, which consumes until it is closed.
    pub(crate) async fn start_consumer(self: &Arc<Self>) -> Consumer {
        let config = ConsumerConfig::new("readers").name_servers(&*self.name_server).route_interval(ROUTE_INTERVAL);
        let consumer = Consumer::start(config.subscribe(TOPIC).start_at(Position::First)).await;
        let consumer = consumer.expect("start a consumer");
        tokio::spawn(self.clone().consume(consumer.clone()));
        consumer
    }

    /// Has the next message accepted. A task of its own then sees it to its end.
    pub(crate) async fn send(self: &Arc<Self>, producer: &Producer) -> JoinHandle<()> {
        let number = self.history().begin();
        let (clients, kind, message) = (self.clone(), Kind::of(number), message::numbered(number));
        let accepted = match kind {
            Kind::Committed | Kind::RolledBack | Kind::LeftOpen => {
                return tokio::spawn(clients.transact(producer.clone(), number, message));
            }
            Kind::Plain | Kind::Retried => producer.enqueue(message).await,
            Kind::Keyed(key) => producer.ordered_by(key).enqueue(message).await,
            Kind::Timer if self.vendor == Vendor::Ogive => {
                producer.enqueue(message.with_delay(Duration::from_millis(1250))).await
            }
            Kind::Timer | Kind::Delayed => producer.enqueue(message.with_delay_level(1)).await,
        };
        tokio::spawn(async move {
            let is_direct = !matches!(kind, Kind::Delayed | Kind::Timer);
            let expectation = async { accepted?.await }.await.map(|receipt| match receipt.status() {
                SendStatus::Ok => {
                    Expectation::Required(is_direct.then_some((receipt.queue().id, receipt.queue_offset())))
                }
                _ => Expectation::Unknown,
            });
            clients.history().end(number, expectation);
        })
    }

    async fn send_steadily(self: Arc<Self>, producer: Producer) {
        let mut ticks = time::interval(Duration::from_secs(1) / TICKS_PER_SECOND);
        while let count @ 1.. = self.sends_per_tick.load(Ordering::Relaxed) {
            let room = MAX_IN_FLIGHT.saturating_sub(self.history().counts.in_flight());
            for _ in 0..count.min(room) {
                self.send(&producer).await;
            }
            ticks.tick().await;
        }
    }

    async fn transact(self: Arc<Self>, producer: Producer, number: u64, message: Message) {
        let transaction = match producer.begin_transaction(message).await {
            Ok(transaction) => transaction,
            Err(error) => return self.history().end(number, Err(error)),
        };
        let kind = Kind::of(number);
        self.history().end(
            number,
            Ok(if kind == Kind::RolledBack { Expectation::Forbidden } else { Expectation::Required(None) }),
        );
        // A decision that cannot be sent is left to a check-back.
        match kind {
            Kind::Committed => drop(transaction.commit().await),
            Kind::RolledBack => drop(transaction.rollback().await),
            _ => drop(transaction),
        }
    }

    fn decide(&self, number: u64) -> Decision {
        match self.history().expectation(number) {
            _ if Kind::of(number) == Kind::RolledBack => Decision::Rollback,
            Some(Expectation::Pending) => Decision::Unknown,
            Some(Expectation::Forbidden | Expectation::Unknown) => Decision::Rollback,
            Some(Expectation::Required(_)) | None => Decision::Commit,
        }
    }

    async fn consume(self: Arc<Self>, consumer: Consumer) {
        while let Some(received) = consumer.receive().await {
            let received = received.expect("every message can be decoded");
            let number = message::number_of(received.body(), received.keys());
            self.history().see(number);
            if Kind::of(number) == Kind::Retried && received.retries() == 0 {
                received.retry();
            } else {
                self.history().consume(number);
                received.acknowledge();
            }
        }
    }
}
