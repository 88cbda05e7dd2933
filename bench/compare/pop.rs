//! POP with acknowledgement, on Ogive's broker and on Apache 5's, from the same client.

use std::thread;
use std::time::Duration;

use ogive_tests::apache::Version;

use crate::client::{Blast, Client, JVM_WARM_SECONDS};
use crate::runs::Plan;
use crate::server::{Server, Vendor};
use crate::table::{Bar, Row};

const BACKLOG: usize = 1_000_000;
const SECONDS: u32 = 3;

/// Each run is a new group, which starts at the first message of one backlog.
pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let vendors = if plan.alone { &[Vendor::Ogive][..] } else { &[Vendor::Ogive, Vendor::Apache(Version::V5)] };
    let (count, mut group) = (plan.scaled(BACKLOG), 0);
    let mut consume = |server: &Server, is_batched, seconds| {
        server.set_frozen(false);
        // It first works off what fell due while it was frozen.
        thread::sleep(Duration::from_secs(1));
        group += 1;
        let sample = server.take(Client::Pop { group, count, is_batched }, seconds);
        server.set_frozen(true);
        sample
    };
    let start = |&vendor| {
        // The handles name the broker, and Apache's default name is the host's.
        let server = Server::start_with(vendor, "brokerName=broker-a");
        server.fill(Blast::USUAL, count);
        for is_batched in [false, true] {
            consume(&server, is_batched, JVM_WARM_SECONDS);
        }
        server
    };
    let servers: Vec<_> = vendors.iter().map(start).collect();
    let rows =
        [("POP with an ack for each message, per second", false), ("POP with batches of acks, per second", true)];
    let row = |(name, is_batched)| {
        let runs = plan.interleave(vendors, |&vendor| {
            let server = servers.iter().find(|server| server.vendor == vendor).expect("each has a server");
            consume(server, is_batched, SECONDS)
        });
        Row::new(name, "per_second", Bar::Faster(4.0), &runs)
    };
    rows.map(row).into()
}
