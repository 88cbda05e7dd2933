//! A server with a data directory under tokio's paused clock. `runtime-tokio/tests` has the cases that need no disk.

use std::time::Duration;

use ogive_tokio::server::{BrokerConfig, FlushMode, StoreConfig};
use ogive_tokio::{Message, Server, ServerConfig, Tokio};
use tokio::time::{Instant, sleep};

use crate::producer;

#[tokio::test(start_paused = true)]
async fn the_clock_waits_for_writes_and_syncs_and_then_moves_on() {
    for (flush, blocking_appends) in [(FlushMode::Async, false), (FlushMode::Sync, false), (FlushMode::Sync, true)] {
        let directory = tempfile::tempdir().unwrap();
        let store = StoreConfig::default().with_flush(flush).with_disk_full_percent(100);
        let config = ServerConfig::default().broker(BrokerConfig::default().with_port(0).with_store(store));
        let config = config.data_directory(directory.path()).blocking_appends(blocking_appends);
        let server = Server::start(config).await.unwrap();
        let producer = producer::<Tokio>(server.name_servers()).await;

        let started = Instant::now();
        for _ in 0..20 {
            producer.send(Message::new("T", "stored")).await.unwrap();
        }
        assert_eq!(started.elapsed(), Duration::ZERO);

        // A clock that was still held would never end this.
        sleep(Duration::from_secs(60)).await;
        server.shutdown().await.unwrap();
    }
}
