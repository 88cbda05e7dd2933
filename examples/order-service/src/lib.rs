//! A service that takes orders, and cancels those that are not paid in time.
//!
//! | It needs to | It uses |
//! |---|---|
//! | Announce an order if and only if the database has it | A transaction, with a checker |
//! | Apply an order's events in sequence | Sends by key, and an orderly consumer |
//! | Cancel an order later | A timer message, which queues up behind any payment that came first |
//! | Tell how far an order has come | A request and its reply |
//! | Keep every event for reports | A batch handler, in the [`archive`] |
//! | Make up for events that the archive refused | Dead letters with a reason, and a redrive |
//!
//! `cargo test -p order-service` runs it on tokio, async-std and smol, which is why it is generic over the [`Runtime`].
//! An application for one runtime imports the same names from its adapter, and has no `<R>`.

pub mod archive;
mod database;

use std::str;
use std::sync::Arc;
use std::time::Duration;

use ogive_driver::admin::{Admin, AdminConfig, NewTopic};
use ogive_driver::consumer::{Consumer, ConsumerConfig, Position, ReceivedMessage};
use ogive_driver::producer::{Decision, Producer, ProducerConfig};
use ogive_driver::{Message, Runtime};

use database::{Database, State};

/// The topic that has the history of every order. A message's body names the order, and its tag says what happened.
pub const EVENTS: &str = "order-events";
const QUESTIONS: &str = "order-questions";

/// How long an order waits for its payment.
pub const TIME_TO_PAY: Duration = Duration::from_secs(30 * 60);

/// Whatever went wrong.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// One instance of the service.
#[derive(Debug)]
pub struct OrderService<R> {
    shop: Arc<Shop<R>>,
    consumers: [Consumer<R>; 2],
}

impl<R: Runtime> OrderService<R> {
    /// Starts it on the cluster of these name servers.
    pub async fn start(name_servers: &str) -> Result<Self, Error> {
        // The first send would create a topic too, but its consumer would take seconds to find it.
        let admin = Admin::<R>::start(AdminConfig::new(name_servers)).await?;
        for topic in [EVENTS, QUESTIONS] {
            admin.create_topic(NewTopic::new(topic)).await?;
        }

        let database = Database::default();
        let checker = {
            let database = database.clone();
            move |half_message: Message| {
                let decision = half_message.unique_key().map_or(Decision::Rollback, |key| database.decide(key));
                async move { decision }
            }
        };
        let config = ProducerConfig::new("orders").name_servers(name_servers).topics([EVENTS]);
        let producer = Producer::builder(config).checker(1, checker).start().await?;
        let shop = Arc::new(Shop { producer, database });

        let group = |name| ConsumerConfig::new(name).name_servers(name_servers).start_at(Position::First);
        let consumers = [
            shop.consume(group("order-keepers").subscribe(EVENTS).orderly(true), Shop::apply).await?,
            shop.consume(group("order-clerks").subscribe(QUESTIONS), Shop::answer).await?,
        ];
        Ok(Self { shop, consumers })
    }

    /// Takes an order. Returns `false`, and announces nothing, if the database refuses it.
    pub async fn place(&self, order: &str) -> Result<bool, Error> {
        let Shop { producer, database } = &*self.shop;
        let transaction = producer.ordered_by(order).begin_transaction(event(order, "placed")).await?;
        let is_taken = database.insert(order, transaction.receipt().unique_key()) == Decision::Commit;
        let told = if is_taken { transaction.commit().await } else { transaction.rollback().await };
        if let Err(error) = told {
            // The database has decided, so this is no failure of the order.
            eprintln!("the broker will check back about {order}: {error}");
        }
        Ok(is_taken)
    }

    /// Reports that an order was paid. That counts only if its time to pay has not run out.
    pub async fn pay(&self, order: &str) -> Result<(), Error> {
        self.shop.send(order, event(order, "paid")).await
    }

    /// Reports that an order was shipped. That counts only after its payment.
    pub async fn ship(&self, order: &str) -> Result<(), Error> {
        self.shop.send(order, event(order, "shipped")).await
    }

    /// Asks through the broker how far an order has come, as another service would.
    pub async fn ask(&self, order: &str) -> Result<String, Error> {
        let reply = self.shop.producer.request(Message::new(QUESTIONS, order.to_owned())).await?;
        Ok(str::from_utf8(reply.body())?.to_owned())
    }

    /// Finishes the work in hand. The consumers go first, because their handlers still send.
    pub async fn close(self) -> Result<(), Error> {
        for consumer in &self.consumers {
            consumer.close().await?;
        }
        self.shop.producer.close().await;
        Ok(())
    }
}

/// What the handlers share.
#[derive(Debug)]
struct Shop<R> {
    producer: Producer<R>,
    database: Database,
}

impl<R: Runtime> Shop<R> {
    /// Runs `handler` in the background, until the consumer is closed.
    async fn consume<F>(
        self: &Arc<Self>,
        config: ConsumerConfig,
        handler: fn(Arc<Self>, ReceivedMessage) -> F,
    ) -> Result<Consumer<R>, Error>
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let consumer = Consumer::start(config).await?;
        let (running, shop) = (consumer.clone(), self.clone());
        // Whoever closes the consumer gets the same result.
        R::spawn(async move { _ = running.run(16, move |message| handler(shop.clone(), message)).await });
        Ok(consumer)
    }

    async fn apply(self: Arc<Self>, message: ReceivedMessage) -> Result<(), Error> {
        // An error would be retried for ever, and hold up the queue.
        let Ok(order) = str::from_utf8(message.body()) else { return Ok(()) };
        match message.tag() {
            Some("placed") => {
                let placed_at = Duration::from_millis(message.born_ms().unsigned_abs());
                self.send(order, event(order, "expired").with_delivery_time(placed_at + TIME_TO_PAY)).await?;
            }
            Some("paid") => self.database.advance(order, State::Placed, State::Paid),
            Some("shipped") => self.database.advance(order, State::Paid, State::Shipped),
            Some("expired") => self.database.advance(order, State::Placed, State::Cancelled),
            _ => {}
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, question: ReceivedMessage) -> Result<(), Error> {
        let answer = match self.database.state(str::from_utf8(question.body())?) {
            Some(State::Placed) => "placed",
            Some(State::Paid) => "paid",
            Some(State::Shipped) => "shipped",
            Some(State::Cancelled) => "cancelled",
            None => "unknown",
        };
        self.producer.send(Message::reply_to(question.properties(), answer)).await?;
        Ok(())
    }

    async fn send(&self, order: &str, event: Message) -> Result<(), Error> {
        self.producer.ordered_by(order).send(event).await?;
        Ok(())
    }
}

fn event(order: &str, what: &str) -> Message {
    Message::new(EVENTS, order.to_owned()).with_tag(what).with_key(order)
}
