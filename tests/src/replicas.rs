//! Ogive's masters and slaves, and a way to read all that one broker holds.

use std::path::{Path, PathBuf};

use ogive_core::message::Record;
use ogive_core::wire::commands::{PullFlags, PullRequest};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::{Server, ServerConfig};

use crate::apache::{self, Port, eventually};
use crate::call;
use crate::runtimes::block_on_tokio;

/// The settings of a broker in `role`, Apache's or Ogive's, with log files so small that a few messages fill one.
pub fn settings(role: &str) -> apache::BrokerConfig {
    apache::BrokerConfig::new()
        .set("brokerRole", role)
        .set("brokerId", u8::from(role == "SLAVE"))
        .set("mappedFileSizeCommitLog", 65_536)
        .set("maxHashSlotNum", 100)
        .set("maxIndexNum", 10_000)
        .set("diskSpaceWarningLevelRatio", 100)
        .set("cleanFileForciblyEnable", false)
        .set("slaveTimeout", 60_000)
        .set("slaveSyncInterval", 50)
}

/// An Ogive broker that can be stopped, and started again with the same port and data.
#[derive(Debug)]
pub struct Replica {
    config: BrokerConfig,
    server: Option<Server>,
    _port: Port,
}

impl Replica {
    /// Starts a broker that registers with `namesrv`.
    pub fn start(namesrv: &str, settings: apache::BrokerConfig) -> Self {
        let port = Port::reserve();
        let settings = settings.set("namesrvAddr", namesrv).set("listenPort", port.number());
        let pairs = settings.text().lines().filter_map(|line| line.split_once('='));
        let (config, _) = BrokerConfig::from_pairs(pairs).expect("valid settings");
        let mut replica = Self { config, server: None, _port: port };
        replica.restart();
        replica
    }

    /// The running server.
    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("the broker runs")
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        self.config.advertised_address()
    }

    /// Its data directory.
    pub fn directory(&self) -> PathBuf {
        Path::new(self.config.store().root_dir.as_ref().expect("the settings name a directory")).into()
    }

    /// Cuts every connection at once, and saves no document.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Stops it cleanly, if it runs.
    pub fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            block_on_tokio(server.shutdown()).expect("a clean stop");
        }
    }

    /// Starts it again, once its directory and ports are free.
    pub fn restart(&mut self) {
        self.stop();
        self.server = Some(eventually("the broker to start", || {
            let config = ServerConfig::default().broker(self.config.clone()).without_name_server();
            block_on_tokio(Server::start(config.data_directory(self.directory()))).ok()
        }));
    }

    /// Waits until it is a master with a slave that lacks nothing.
    pub fn wait_for_slave(&self) {
        let lag = || self.server().with_broker(|broker, _| broker.replication_lag());
        eventually("a slave to catch up", || lag().filter(|&lag| lag == 0));
    }
}

/// One pull, which does not wait.
pub fn pull(address: &str, topic: &str, queue_id: u32, offset: i64) -> Frame {
    let request = PullRequest::default()
        .group("TOOLS_CONSUMER")
        .topic(topic)
        .queue_id(queue_id)
        .queue_offset(offset)
        .max_count(32)
        .flags(PullFlags::EXPRESSION)
        .expression(Some("*"));
    call(address, RequestCode::PULL_MESSAGE, &request)
}

/// The bodies in a queue of the broker at `address`, from `offset` on.
pub fn bodies(address: &str, topic: &str, queue_id: u32, offset: usize) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    loop {
        let answer = pull(address, topic, queue_id, (offset + bodies.len()) as i64);
        if answer.response_code() != ResponseCode::SUCCESS {
            return bodies;
        }
        bodies.extend(Record::parse_all(&answer.body).map(|record| record.expect("a sound record").body.to_vec()));
    }
}
