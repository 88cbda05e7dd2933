//! POP with acknowledgement, on Ogive's broker and on Apache 5's, from the same client.

use ogive_tests::apache::Version;

use crate::client::{Blast, Client};
use crate::runs::Plan;
use crate::server::{Server, Vendor};
use crate::table::{Bar, Row};
use crate::workload::JVM_WARM_SECONDS;

const BACKLOG: usize = 1_000_000;
const SECONDS: u32 = 3;

/// Each run is a new group, which starts at the first message of one backlog.
pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let vendors = if plan.alone { &[Vendor::Ogive][..] } else { &[Vendor::Ogive, Vendor::Apache(Version::V5)] };
    let (count, mut group) = (plan.scaled(BACKLOG), 0);
    let mut consume = |server: &Server, is_batched, seconds| {
        group += 1;
        server.thawed(|| server.take(Client::Pop { group, count, is_batched }, seconds))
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
