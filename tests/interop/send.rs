//! Each runtime sends to Apache's brokers, and Apache's client reads the same back.

use ogive_driver::producer::{Encoding, Producer, ProducerConfig};
use ogive_driver::{Message, Runtime};
use ogive_tests::apache::{Cluster, Java, Version, unique_name};
use ogive_tests::runtimes::{AsyncStd, Smol, Tokio, block_on, block_on_tokio};

#[test]
fn java_reads_what_each_runtime_sent_to_a_new_topic() {
    for version in Version::ALL {
        let namesrv = Cluster::shared(version).namesrv();
        let java = Java::new(version, namesrv);
        for encoding in [Encoding::Json, Encoding::Binary] {
            check(&java, &block_on_tokio(send::<Tokio>(namesrv, encoding)));
            check(&java, &block_on::<AsyncStd, _>(send::<AsyncStd>(namesrv, encoding)));
            check(&java, &block_on::<Smol, _>(send::<Smol>(namesrv, encoding)));
        }
    }
}

/// Sends in every mode, and returns the messages with the keys that their receipts gave.
async fn send<R: Runtime>(namesrv: &str, encoding: Encoding) -> Vec<Message> {
    let topic = unique_name("from-rust");
    let message = |flag, body: Vec<u8>| {
        let message =
            Message::new(topic.as_str(), body).with_flag(flag).with_tag("标签").with_key("订单-1").with_key("k2");
        message.with_property("城市", "杭州 😀").with_property("escapes", "\"\\\n\t")
    };
    let noise = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let mut messages = vec![message(0, "你好".into()), message(1, noise), message(2, "压缩 ".repeat(150_000).into())];

    // A cold JVM on a busy machine can take longer than the default 3 s.
    let config = ProducerConfig::new("rust").name_servers(namesrv).encoding(encoding);
    let time_limit = std::time::Duration::from_secs(60);
    let producer = Producer::<R>::start(config.send_timeout(time_limit).request_timeout(time_limit)).await.unwrap();
    for message in &mut messages {
        let receipt = match message.flag() {
            0 => producer.send(message.clone()).await,
            _ => producer.enqueue(message.clone()).await.unwrap().await,
        };
        *message = message.clone().with_unique_key(receipt.unwrap().unique_key());
    }
    messages.push(message(3, "oneway".into()));
    producer.send_oneway(messages[3].clone()).await.unwrap();
    producer.close().await;
    messages
}

fn check(java: &Java, sent: &[Message]) {
    let mut read = java.read(sent[0].topic(), sent.len());
    read.sort_by_key(|stored| stored.flag);
    assert_eq!(read.len(), sent.len());
    for (read, sent) in read.iter().zip(sent) {
        assert!(read.body == sent.body()[..], "the body of message {} differs", sent.flag());
        assert_eq!((read.tag.as_deref(), &read.keys[..]), (Some("标签"), &["订单-1".to_owned(), "k2".to_owned()][..]));
        for (name, value) in sent.properties().iter() {
            assert_eq!(read.properties.get(name).map(String::as_str), Some(value), "{name}");
        }
        assert!(sent.unique_key().is_none_or(|key| key.as_str() == read.id));
    }
}
