//! What may cross threads, on any runtime. The compiler is the judge, so nothing here runs.

#![expect(dead_code, reason = "these functions only have to compile")]

use std::error::Error;
use std::net::SocketAddr;

use ogive_core::{acl, broker, namesrv, storage, wire};
use ogive_driver::admin::{self, Admin, AdminConfig, NewGroup, NewTopic, ResetTo};
use ogive_driver::consumer::{self, Consumer, ConsumerConfig};
use ogive_driver::producer::{self, Decision, Producer, ProducerBuilder, ProducerConfig};
use ogive_driver::server::{self, NameServer, Server, ServerConfig};
use ogive_driver::testing::{TestBroker, TestCluster};
use ogive_driver::{Message, Runtime, SocketOptions, message};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

fn movable<T: Send + 'static>() {}
fn shareable<T: Send + Sync + 'static>() {}
fn cloneable<T: Clone + Send + Sync + Unpin + 'static>() {}
fn error<T: Error + Send + Sync + 'static>() {}
fn spawnable(_: impl Future<Output = Outcome> + Send + 'static) {}

fn handles<R: Runtime>() {
    cloneable::<Producer<R>>();
    cloneable::<Consumer<R>>();
    cloneable::<Admin<R>>();
    shareable::<ProducerBuilder<R>>();
    shareable::<Server<R>>();
    shareable::<NameServer<R>>();
    shareable::<TestCluster<R>>();
    shareable::<TestBroker<R>>();
}

fn values() {
    cloneable::<(ProducerConfig, ConsumerConfig, AdminConfig, server::BrokerConfig, SocketOptions)>();
    cloneable::<(Message, producer::Receipt, consumer::ReceivedMessage)>();
    shareable::<(ServerConfig, producer::PendingSend, producer::Transaction, consumer::PendingMessage)>();
    #[cfg(feature = "tls")]
    cloneable::<(ogive_driver::tls::TlsClient, ogive_driver::tls::TlsServer)>();
}

fn machines() {
    shareable::<(ogive_core::producer::Producer, ogive_core::consumer::Consumer, namesrv::NameServer)>();
    // These two hold closures.
    movable::<(broker::Broker, ogive_core::admin::Admin<()>)>();
    shareable::<(storage::MemoryStore, storage::Batch, storage::Completion)>();
    #[cfg(feature = "store")]
    {
        movable::<(ogive_store::Store, ogive_store::Job, ogive_store::Finished)>();
        shareable::<ogive_store::StoreThread>();
    }
}

fn errors() {
    error::<producer::SendError>();
    error::<producer::BatchError>();
    error::<producer::ConfigError>();
    error::<producer::RouteError>();
    error::<producer::Failure>();
    error::<consumer::ConsumerError>();
    error::<consumer::Undecodable>();
    error::<admin::AdminError>();
    error::<server::ServerError>();
    error::<server::ConfigError>();
    error::<message::InvalidMessage>();
    error::<message::ParseIdError>();
    error::<message::RecordError>();
    error::<message::DecompressError>();
    error::<acl::RulesError>();
    error::<broker::StartError>();
    error::<broker::Refusal>();
    error::<storage::Error>();
    error::<wire::DecodeError>();
    error::<wire::JsonError>();
    #[cfg(feature = "store")]
    error::<ogive_store::Error>();
    #[cfg(feature = "tls")]
    error::<ogive_driver::tls::TlsError>();
}

fn producing<R: Runtime>(config: ProducerConfig, message: Message) {
    spawnable(async move {
        Producer::<R>::builder(config.clone()).checker(1, async |_| Decision::Commit).start().await?;
        let producer = Producer::<R>::start(config).await?;
        producer.send(message.clone()).await?;
        producer.enqueue(message.clone()).await?.await?;
        producer.send_oneway(message.clone()).await?;
        producer.send_batch([message.clone()]).await?;
        producer.begin_transaction(message.clone()).await?.commit().await?;
        producer.begin_transaction(message.clone()).await?.rollback().await?;
        producer.request(message).await?;
        producer.queues("topic").await?;
        producer.flush().await;
        producer.close().await;
        Ok(())
    });
}

fn consuming<R: Runtime>(config: ConsumerConfig) {
    spawnable(async move {
        Consumer::<R>::start_with(config.clone(), SocketOptions::default()).await?;
        let consumer = Consumer::<R>::start(config).await?;
        consumer.receive().await;
        consumer.run(1, async |_| Outcome::Ok(())).await?;
        consumer.commit().await?;
        Ok(consumer.close().await?)
    });
}

fn administering<R: Runtime>(admin: Admin<R>) {
    spawnable(async move {
        admin.list_brokers().await?;
        admin.list_topics().await?;
        admin.describe_topic("topic").await?;
        admin.create_topic(NewTopic::new("topic")).await?;
        admin.delete_topic("topic", None).await?;
        admin.list_groups().await?;
        admin.describe_group("group").await?;
        admin.create_group(NewGroup::new("group")).await?;
        admin.delete_group("group", None).await?;
        admin.lag("group", None).await?;
        admin.reset_offsets("group", "topic", ResetTo::First).await?;
        admin.find_by_key("topic", "key").await?;
        admin.find_by_id("id", None).await?;
        admin.diagnose(None).await?;
        Ok(())
    });
}

fn serving<R: Runtime>(address: SocketAddr) {
    spawnable(async move {
        NameServer::<R>::start(address, server::NameServerConfig::default()).await?.shutdown().await;
        let mut cluster = TestCluster::<R>::start().await;
        cluster.broker(0).kill().await;
        cluster.broker(0).restart().await;
        cluster.broker(0).stop().await;
        let server = Server::<R>::start(ServerConfig::default()).await?;
        server.store_status().await?;
        Ok(server.shutdown().await?)
    });
}
