//! gRPC on each runtime. What the calls do is tested in the crate `ogive-grpc`.

use bytes::Bytes;
use futures_lite::future::zip;
use ogive_driver::Runtime;
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::TestCluster;
use ogive_grpc::Grpc;
use ogive_tests::on_every_runtime;
use tokio_util::compat::FuturesAsyncReadCompatExt;

on_every_runtime!(a_send_is_stored_and_a_stop_closes_its_connection);

/// A protobuf field of fewer than 128 bytes.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len() as u8], content].concat()
}

async fn a_send_is_stored_and_a_stop_closes_its_connection<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start_with_grpc(Grpc::<R>::new(), [BrokerConfig::default()]).await;
    let stream = R::watch_stream(R::connect(&cluster.grpc_address()).await.unwrap()).unwrap();
    let (mut client, connection) = h2::client::handshake(stream.compat()).await.unwrap();

    let calls = async {
        let message = [field(1, &field(2, b"orders")), field(3, &field(3, b"id")), field(4, b"2 coffees")].concat();
        let request = field(1, &message);
        let head = hyper::Request::post("http://localhost/apache.rocketmq.v2.MessagingService/SendMessage");
        let (response, mut body) =
            client.send_request(head.header("x-mq-client-id", "shop").body(()).unwrap(), false).unwrap();
        body.send_data(Bytes::from([&[0, 0, 0, 0, request.len() as u8], &request[..]].concat()), true).unwrap();
        let response = response.await.unwrap().into_body().data().await.unwrap().unwrap();
        assert!(response.windows(2).any(|text| text == b"OK"), "{response:?}");
        assert_eq!(cluster.messages("orders")[0].message.body(), "2 coffees");
        cluster.broker(0).stop().await;
    };
    // The client is still there, so only the server can have ended the connection.
    drop(zip(calls, connection).await);
}
