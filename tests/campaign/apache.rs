//! Apache's servers, restarted under Ogive's producer and consumer.

use std::time::Duration;

use ogive_tests::apache::{BrokerConfig, Cluster, Version};

use crate::load::{Load, Vendor};
use crate::sleep_up_to;

/// The quick run has the first two.
const OUTAGES: [fn(&mut Cluster, &Load); 5] = [
    |cluster, _| cluster.broker.restart(),
    |cluster, load| {
        cluster.name_server.kill();
        load.flood_until(|| cluster.broker.kill());
        cluster.name_server.restart();
        cluster.broker.restart();
    },
    |cluster, _| cluster.name_server.restart(),
    |cluster, load| {
        load.flood_until(|| cluster.broker.kill());
        cluster.broker.restart();
    },
    |cluster, load| {
        cluster.name_server.kill();
        // The routes that the clients have must see them through.
        load.wait_for_progress();
        cluster.name_server.restart();
    },
];

pub(crate) fn run(quick: bool) -> String {
    let count = if quick { 2 } else { 2 * OUTAGES.len() };
    let results = Version::ALL.map(|version| {
        // The least period that Apache allows, and checks enough for a producer that is slow to come back.
        let config = BrokerConfig::new().set("registerNameServerPeriod", 10_000).set("transactionCheckMax", 1000);
        let mut cluster = Cluster::start(version, config);
        let mut load = Load::start(Vendor::Apache, cluster.namesrv(), 500);
        load.wait_for_progress();
        for outage in OUTAGES.iter().cycle().take(count) {
            sleep_up_to(Duration::from_secs(3));
            outage(&mut cluster, &load);
            cluster.broker.wait_until_registered();
            load.wait_for_progress();
        }
        let counts = load.drain();
        load.read_back();
        format!("{version:?}: {counts}")
    });
    format!("{count} outages each; {}; none lost", results.join("; "))
}
