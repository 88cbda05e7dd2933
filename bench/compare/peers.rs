//! Ogive beside Apache's programs and the crate `rocketmq-client-rust`.

use std::time::Duration;
use std::{fmt, fs, thread};

use ogive_tests::apache::{Version, scratch_dir};

use crate::client::{Blast, Client};
use crate::runs::{Plan, Runs, Sample};
use crate::server::{Flush, Server, Sink, Vendor};
use crate::table::{Bar, Row, grouped};
use crate::workload::{Clients, DELIVERY_RATE, JVM_WARM_SECONDS, Workload};
use crate::{BODY_BYTES, system};

const SECONDS: u32 = 3;
const BLAST: Client = Client::Blast(Blast::USUAL);
const BROKER_BAR: Bar = Bar::Faster(7.0);
const LOADED_MEMORY_BAR: Bar = Bar::Ceiling(32.0);

pub(crate) fn producer(plan: Plan) -> Vec<Row> {
    let mut producers = vec![Producer::Other(BLAST)];
    producers.extend(vendors(plan).iter().copied().map(Producer::Of));
    if !plan.alone {
        producers.extend(["tasks", "callbacks"].map(|mode| Producer::Other(Client::Crate(mode))));
    }
    let (sink, mut clients) = (Sink::start(), Clients::default());
    let runs = plan.interleave(&producers, |producer| match *producer {
        Producer::Of(vendor) => clients.run(vendor, Workload::Pipelined, &sink.address(), SECONDS),
        Producer::Other(client) => sink.take(client, SECONDS),
    });
    vec![
        Row::new("Producer into the sink, per second", "per_second", Bar::Faster(9.0), &runs[1..]),
        Row::new("The same, beside the limit of loopback", "per_second", Bar::Faster(0.45), [&runs[1], &runs[0]]),
    ]
}

enum Producer {
    Of(Vendor),
    Other(Client),
}

impl fmt::Display for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(vendor) => vendor.fmt(f),
            Self::Other(client) => client.fmt(f),
        }
    }
}

pub(crate) fn broker(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.blast();
    vec![
        Row::new("Broker with ASYNC_FLUSH, per second", "per_second", BROKER_BAR, &runs),
        Row::new("Server's peak RssAnon under that load, MB", "peak_mb", LOADED_MEMORY_BAR, &runs),
    ]
}

/// The same race, without what a virtual machine pays for memory that its host has taken back.
pub(crate) fn touched(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race(brokers.plan, vendors(brokers.plan), |server| {
        system::touch_memory();
        server.take(BLAST, SECONDS)
    });
    vec![Row::new("The same broker on memory that was just used, per second", "per_second", BROKER_BAR, &runs)]
}

/// One long run, in which the disk has to keep up.
pub(crate) fn sustained(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race(Plan { rounds: 1, ..brokers.plan }, vendors(brokers.plan), |server| server.take(BLAST, 30));
    vec![
        Row::new("The same broker for 30 s on end, per second", "per_second", BROKER_BAR, &runs),
        Row::new("Server's peak RssAnon in those 30 s, MB", "peak_mb", LOADED_MEMORY_BAR, &runs),
    ]
}

/// Ogive's broker beside the limit of loopback and the page cache.
pub(crate) fn bare_append(plan: Plan) -> Vec<Row> {
    let race = |client| {
        plan.interleave(&["Ogive", "A bare append"], |&name| {
            if name == "Ogive" {
                return Server::ogive().warmed().take(client, SECONDS);
            }
            let file = scratch_dir().join("appended");
            let sample = Sink::appending_to(Some(&file)).take(client, SECONDS);
            fs::remove_file(file).expect("remove what the sink wrote");
            sample
        })
    };
    vec![
        Row::new("Broker beside the limit, per second", "per_second", Bar::Faster(0.5), &race(BLAST)),
        Row::new(
            "One send at a time beside the limit, median, µs",
            "p50_us",
            Bar::None,
            &race(Client::Bench(Workload::OneAtATime)),
        ),
    ]
}

pub(crate) fn broker_sync(brokers: &Brokers) -> Vec<Row> {
    vec![Row::new("Broker with SYNC_FLUSH, per second", "per_second", Bar::Faster(2.0), &brokers.blast())]
}

pub(crate) fn end_to_end(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.own_clients(Workload::Pipelined, vendors(brokers.plan));
    vec![Row::new("Producer to its own broker, per second", "per_second", Bar::Faster(5.0), &runs)]
}

pub(crate) fn one_at_a_time(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.own_clients(Workload::OneAtATime, vendors(brokers.plan));
    vec![
        Row::new("One send at a time, median, µs", "p50_us", Bar::Sooner(3.0), &runs),
        Row::new("One send at a time, p99, µs", "p99_us", Bar::Sooner(3.0), &runs),
    ]
}

pub(crate) fn ordered(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.own_clients(Workload::Ordered, vendors(brokers.plan));
    vec![Row::new("One ordered key, per second", "per_second", Bar::Faster(20.0), &runs)]
}

pub(crate) fn delivery(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.own_clients(Workload::Delivery, vendors(brokers.plan));
    let row = |(name, figure, bar)| {
        Row::new(&format!("Send to delivery at {} a second, {name}, µs", grouped(DELIVERY_RATE)), figure, bar, &runs)
    };
    let quantiles = [
        ("median", "delivery_p50_us", Bar::None),
        ("p99", "delivery_p99_us", Bar::Sooner(5.0)),
        ("p99.9", "delivery_p999_us", Bar::Sooner(5.0)),
    ];
    quantiles.map(row).into()
}

/// The producer of 4.9 has no automatic batches.
pub(crate) fn batch(brokers: &Brokers) -> Vec<Row> {
    let mut vendors = vendors(brokers.plan).to_vec();
    vendors.retain(|&vendor| vendor != Vendor::Apache(Version::V4));
    let row = |body_bytes| {
        let runs = brokers.own_clients(Workload::Batched { body_bytes }, &vendors);
        let measure = format!("Automatic batches of {}-byte bodies, per second", grouped(body_bytes));
        Row::new(&measure, "per_second", Bar::Faster(5.0), &runs)
    };
    [128, BODY_BYTES].map(row).into()
}

pub(crate) fn start(plan: Plan) -> Vec<Row> {
    let runs = plan.interleave(vendors(plan), |&vendor| {
        let server = Server::start(vendor, Flush::Async);
        // What a server does just after its first route is part of its idle size.
        thread::sleep(Duration::from_secs(1));
        Sample::default().with("start_ms", server.start_ms).with("idle_mb", server.memory_mb())
    });
    vec![
        Row::new("Start to first route, ms", "start_ms", Bar::Sooner(300.0), &runs),
        Row::new("Server's idle RssAnon, MB", "idle_mb", Bar::Ceiling(5.0), &runs),
    ]
}

/// Apache's servers, warm, and frozen between their runs. Ogive's is started anew for each run, because its data
/// would soon fill the disk.
pub(crate) struct Brokers {
    pub(crate) flush: Flush,
    plan: Plan,
    apache: Vec<Server>,
}

impl Brokers {
    pub(crate) fn start(plan: Plan, flush: Flush) -> Self {
        let start_warm = |&vendor| {
            let server = Server::start(vendor, flush);
            server.take(BLAST, JVM_WARM_SECONDS);
            server.set_frozen(true);
            server
        };
        Self { flush, plan, apache: vendors(plan)[1..].iter().map(start_warm).collect() }
    }

    fn blast(&self) -> Vec<Runs> {
        self.race(self.plan, vendors(self.plan), |server| server.take(BLAST, SECONDS))
    }

    /// Each vendor's client on that vendor's server.
    fn own_clients(&self, workload: Workload, vendors: &[Vendor]) -> Vec<Runs> {
        let mut clients = Clients::default();
        self.race(self.plan, vendors, |server| {
            clients.run(server.vendor, workload, &server.name_server.address(), SECONDS)
        })
    }

    fn race(&self, plan: Plan, vendors: &[Vendor], mut run: impl FnMut(&Server) -> Sample) -> Vec<Runs> {
        plan.interleave(vendors, |&vendor| match self.apache.iter().find(|server| server.vendor == vendor) {
            Some(server) => server.thawed(|| run(server)),
            None => run(&Server::start(vendor, self.flush).warmed()),
        })
    }
}

/// Ogive is the first.
fn vendors(plan: Plan) -> &'static [Vendor] {
    if plan.alone {
        &[Vendor::Ogive]
    } else {
        &[Vendor::Ogive, Vendor::Apache(Version::V4), Vendor::Apache(Version::V5)]
    }
}
