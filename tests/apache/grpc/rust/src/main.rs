//! Checks on Apache's gRPC SDK for Rust. `tests/apache/README.md` has the calling convention.
//!
//! The SDK has no push consumer and no recall, and cannot change how long a message stays invisible.

use std::collections::HashMap;
use std::env;
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use tokio::sync::mpsc;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(150);
/// Longer than any check, so that no message comes again unless the check asks for that.
const INVISIBLE: Duration = Duration::from_secs(600);

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [endpoint, prefix, names @ ..] = &arguments[..] else { panic!("usage: checks ENDPOINT PREFIX CHECK...") };
    let start = |name: &String| {
        let sdk = Sdk { endpoint: endpoint.clone(), topic: format!("{prefix}-{name}") };
        tokio::spawn(timeout(PATIENCE, run(name.clone(), sdk)))
    };
    let checks: Vec<_> = names.iter().map(start).collect();
    let mut status = ExitCode::SUCCESS;
    for (name, check) in names.iter().zip(checks) {
        match check.await {
            Ok(Ok(())) => println!("passed {name}"),
            failure => {
                println!("failed {name}: {failure:?}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

async fn run(name: String, sdk: Sdk) {
    match name.as_str() {
        "normal" => normal(sdk).await,
        "simple_retry" => simple_retry(sdk).await,
        "delay" => delay(sdk).await,
        "transaction" => transaction(sdk).await,
        "transaction_orphans" => transaction_orphans(sdk).await,
        "fifo" => fifo(sdk).await,
        _ => panic!("there is no check {name}"),
    }
}

async fn normal(sdk: Sdk) {
    let (producer, consumer) = (sdk.producer().await, sdk.consumer().await);
    let sent = sdk.message("火箭 🚀").set_tag("étiquette").set_keys(vec!["a", "键"]);
    let sent = sent.set_properties(HashMap::from([("颜色", "红")]));
    let receipt = producer.send(sent.build().unwrap()).await.unwrap();

    let message = consumer.take(1).await.remove(0);
    assert_eq!((message.message_id(), message.topic()), (receipt.message_id(), &*sdk.topic));
    assert_eq!((text(&message), message.tag()), ("火箭 🚀", Some("étiquette")));
    assert_eq!(message.keys(), ["a", "键"]);
    assert_eq!((&*message.properties()["颜色"], message.delivery_attempt()), ("红", 1));
    producer.shutdown().await.unwrap();
    consumer.inner.shutdown().await.unwrap();
}

async fn simple_retry(sdk: Sdk) {
    let (producer, consumer) = (sdk.producer().await, sdk.consumer().await);
    let receipt = producer.send(sdk.message("twice").build().unwrap()).await.unwrap();
    // Apache's proxy takes no shorter time.
    while consumer.receive(Duration::from_secs(10)).await.is_empty() {}
    let again = consumer.take(1).await.remove(0);
    assert_eq!((again.message_id(), again.delivery_attempt()), (receipt.message_id(), 2));
}

async fn delay(sdk: Sdk) {
    let (producer, consumer) = (sdk.producer().await, sdk.consumer().await);
    let unix_seconds = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed();
    let due = unix_seconds() + 4;
    producer.send(sdk.message("later").set_delivery_timestamp(due).build().unwrap()).await.unwrap();
    let message = consumer.take(1).await.remove(0);
    // Apache's timers go by whole seconds, and can be that early.
    assert!(unix_seconds() >= due - 1, "it is early");
    assert_eq!(message.delivery_timestamp(), Some(due));
}

async fn transaction(sdk: Sdk) {
    let producer = sdk.transaction_producer(|_| TransactionResolution::UNKNOWN).await;
    sdk.begin(&producer, "rolled back").await.rollback().await.unwrap();
    sdk.begin(&producer, "committed").await.commit().await.unwrap();
    sdk.consumer().await.expect_only("committed").await;
}

async fn transaction_orphans(sdk: Sdk) {
    let (sender, mut asked) = mpsc::unbounded_channel();
    let decide = move |body: &str| {
        sender.send(body.to_owned()).ok();
        if body == "commit" { TransactionResolution::COMMIT } else { TransactionResolution::ROLLBACK }
    };
    let producer = sdk.transaction_producer(decide).await;
    sdk.begin(&producer, "roll back").await;
    assert_eq!(asked.recv().await.unwrap(), "roll back");
    sdk.begin(&producer, "commit").await;
    sdk.consumer().await.expect_only("commit").await;
}

async fn fifo(sdk: Sdk) {
    let (producer, consumer) = (sdk.producer().await, sdk.consumer().await);
    let mut sent = Vec::from_iter((0..30).map(|step| (format!("order-{}", step % 3), format!("step {step}"))));
    for (group, body) in &sent {
        producer.send(sdk.message(body).set_message_group(group).build().unwrap()).await.unwrap();
    }
    let group_and_body = |it: &MessageView| (it.message_group().unwrap().to_owned(), text(it).to_owned());
    let mut received = Vec::from_iter(consumer.take(30).await.iter().map(group_and_body));
    // The sort is stable, so it keeps the order within a group.
    for list in [&mut sent, &mut received] {
        list.sort_by(|a, b| a.0.cmp(&b.0));
    }
    assert_eq!(received, sent);
}

fn text(message: &MessageView) -> &str {
    str::from_utf8(message.body()).unwrap()
}

/// Makes the clients of one check. Its group has the name of its topic.
struct Sdk {
    endpoint: String,
    topic: String,
}

impl Sdk {
    fn message(&self, body: &str) -> MessageBuilder {
        MessageBuilder::builder().set_topic(&self.topic).set_body(body.into())
    }

    async fn producer(&self) -> Producer {
        let mut producer = Producer::new(self.producer_option(), self.client_option()).unwrap();
        producer.start().await.unwrap();
        producer
    }

    async fn transaction_producer(
        &self,
        decide: impl Fn(&str) -> TransactionResolution + Send + Sync + 'static,
    ) -> Producer {
        let checker = Box::new(move |_, message: MessageView| decide(text(&message)));
        let mut producer =
            Producer::new_transaction_producer(self.producer_option(), self.client_option(), checker).unwrap();
        producer.start().await.unwrap();
        producer
    }

    async fn begin(&self, producer: &Producer, body: &str) -> impl Transaction {
        producer.send_transaction_message(self.message(body).enable_transaction().build().unwrap()).await.unwrap()
    }

    async fn consumer(&self) -> Consumer {
        let mut option = SimpleConsumerOption::default();
        option.set_topics(vec![&self.topic]);
        option.set_consumer_group(&self.topic);
        let mut inner = SimpleConsumer::new(option, self.client_option()).unwrap();
        inner.start().await.unwrap();
        Consumer { inner, topic: self.topic.clone() }
    }

    fn producer_option(&self) -> ProducerOption {
        let mut option = ProducerOption::default();
        option.set_topics(vec![&self.topic]);
        option
    }

    fn client_option(&self) -> ClientOption {
        let mut option = ClientOption::default();
        option.set_access_url(&self.endpoint);
        if let (Ok(access_key), Ok(secret_key)) = (env::var("ACCESS_KEY"), env::var("SECRET_KEY")) {
            option.set_access_key(access_key);
            option.set_secret_key(secret_key);
        }
        option
    }
}

struct Consumer {
    inner: SimpleConsumer,
    topic: String,
}

impl Consumer {
    async fn receive(&self, invisible: Duration) -> Vec<MessageView> {
        let all = FilterExpression::new(FilterType::Tag, "*");
        self.inner.receive_with(&self.topic, &all, 16, invisible).await.unwrap()
    }

    /// Receives and acknowledges until that many messages have come.
    async fn take(&self, count: usize) -> Vec<MessageView> {
        let mut taken = Vec::new();
        while taken.len() < count {
            for message in self.receive(INVISIBLE).await {
                self.inner.ack(&message).await.unwrap();
                taken.push(message);
            }
        }
        taken
    }

    /// Checks that this body comes, and then no other. The SDK's deadline is its wait, so the server must answer early.
    async fn expect_only(&self, body: &str) {
        let mut messages = self.take(1).await;
        messages.extend(self.receive(INVISIBLE).await);
        assert_eq!(Vec::from_iter(messages.iter().map(text)), [body]);
    }
}
