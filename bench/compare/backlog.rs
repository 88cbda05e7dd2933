//! Ogive's consumer beside Apache's push consumer, on one backlog in Ogive's broker.

use std::fmt;

use ogive_tests::apache::Version;

use crate::client::Blast;
use crate::runs::Plan;
use crate::server::{Server, Vendor};
use crate::table::{Bar, Row};
use crate::workload::{Clients, Workload};

const BACKLOG: usize = 300_000;
/// A run of no seconds reads the backlog once.
const ONE_PASS: u32 = 0;

/// Each form of Ogive's is held against the faster of Java's.
pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let (server, count) = (Server::ogive(), plan.scaled(BACKLOG));
    server.fill(Blast::USUAL, count);
    let vendors = if plan.alone { &[Vendor::Ogive][..] } else { &[Vendor::Ogive, Vendor::Apache(Version::V4)] };
    let both_forms = |&vendor| [Reader(vendor, Workload::Stream(count)), Reader(vendor, Workload::Handlers(count))];
    let mut clients = Clients::default();
    let runs = plan.interleave(&Vec::from_iter(vendors.iter().flat_map(both_forms)), |&Reader(vendor, workload)| {
        clients.run(vendor, workload, &server.name_server.address(), ONE_PASS)
    });
    let row = |measure, times, ours| {
        Row::new(measure, "per_second", Bar::Faster(times), [ours].into_iter().chain(&runs[2..]))
    };
    vec![
        row("Consuming a backlog as a stream, per second", 4.0, &runs[0]),
        row("Consuming a backlog with handlers, per second", 3.0, &runs[1]),
    ]
}

struct Reader(Vendor, Workload);

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Vendor::Ogive, Workload::Stream(_)) => f.write_str("Ogive as a stream"),
            Self(vendor, Workload::Stream(_)) => write!(f, "{vendor} with 32 messages in a call"),
            Self(vendor, _) => vendor.fmt(f),
        }
    }
}
