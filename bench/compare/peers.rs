//! Ogive beside Apache's programs and the crate `rocketmq-client-rust`.

use std::time::Duration;
use std::{fs, thread};

use ogive_tests::apache::{Version, scratch_dir};

use crate::IN_FLIGHT;
use crate::client::{Blast, Client, JVM_WARM_SECONDS};
use crate::runs::{Plan, Runs, Sample};
use crate::server::{Flush, Server, Sink, Vendor};
use crate::system;
use crate::table::{Bar, Row};

const SECONDS: u32 = 3;
const BLAST: Client = Client::Blast(Blast::USUAL);

pub(crate) fn producer(plan: Plan) -> Vec<Row> {
    let mut clients = vec![BLAST];
    clients.extend(vendors(plan).iter().map(|&vendor| Client::Of(vendor, IN_FLIGHT)));
    if !plan.alone {
        clients.extend(["tasks", "callbacks"].map(Client::Crate));
    }
    let sink = Sink::start();
    let runs = plan.interleave(&clients, |&client| sink.take(client, SECONDS));
    vec![
        Row::new("Producer into the sink, per second", "per_second", Bar::Faster(6.0), &runs[1..]),
        Row::new("The same, beside the limit of loopback", "per_second", Bar::None, [&runs[1], &runs[0]]),
    ]
}

pub(crate) fn broker(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race(|_| BLAST);
    vec![
        Row::new("Broker with ASYNC_FLUSH, per second", "per_second", Bar::Faster(4.0), &runs),
        Row::new("Server's peak RssAnon under that load, MB", "peak_mb", Bar::Ceiling(64.0), &runs),
    ]
}

/// The same race, without what a virtual machine pays for memory that its host has taken back.
pub(crate) fn touched(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race_for(brokers.plan, |server| {
        system::touch_memory();
        server.take(BLAST, SECONDS)
    });
    vec![Row::new("The same broker on memory that was just used, per second", "per_second", Bar::Faster(4.0), &runs)]
}

/// One long run, in which the disk has to keep up.
pub(crate) fn sustained(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race_for(Plan { rounds: 1, ..brokers.plan }, |server| server.take(BLAST, 30));
    vec![
        Row::new("The same broker for 30 s on end, per second", "per_second", Bar::Faster(4.0), &runs),
        Row::new("Server's peak RssAnon in those 30 s, MB", "peak_mb", Bar::Ceiling(64.0), &runs),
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
        Row::new("Broker beside the limit, per second", "per_second", Bar::None, &race(BLAST)),
        Row::new(
            "One send at a time beside the limit, median, µs",
            "p50_us",
            Bar::None,
            &race(Client::Of(Vendor::Ogive, 1)),
        ),
    ]
}

pub(crate) fn broker_sync(brokers: &Brokers) -> Vec<Row> {
    vec![Row::new("Broker with SYNC_FLUSH, per second", "per_second", Bar::Faster(2.0), &brokers.race(|_| BLAST))]
}

pub(crate) fn end_to_end(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race(|vendor| Client::Of(vendor, IN_FLIGHT));
    vec![Row::new("Producer to its own broker, per second", "per_second", Bar::Faster(5.0), &runs)]
}

pub(crate) fn one_at_a_time(brokers: &Brokers) -> Vec<Row> {
    let runs = brokers.race(|vendor| Client::Of(vendor, 1));
    vec![
        Row::new("One send at a time, median, µs", "p50_us", Bar::Sooner(3.0), &runs),
        Row::new("One send at a time, p99, µs", "p99_us", Bar::Sooner(3.0), &runs),
    ]
}

pub(crate) fn start(plan: Plan) -> Vec<Row> {
    let runs = plan.interleave(vendors(plan), |&vendor| {
        let server = Server::start(vendor, Flush::Async);
        // What a server does just after its first route is part of its idle size.
        thread::sleep(Duration::from_secs(1));
        Sample::default().with("start_ms", server.start_ms).with("idle_mb", server.memory_mb())
    });
    vec![
        Row::new("Start to first route, ms", "start_ms", Bar::Sooner(50.0), &runs),
        Row::new("Server's idle RssAnon, MB", "idle_mb", Bar::Ceiling(10.0), &runs),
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

    fn race(&self, client: fn(Vendor) -> Client) -> Vec<Runs> {
        self.race_for(self.plan, |server| server.take(client(server.vendor), SECONDS))
    }

    fn race_for(&self, plan: Plan, run: impl Fn(&Server) -> Sample) -> Vec<Runs> {
        plan.interleave(vendors(plan), |&vendor| {
            match self.apache.iter().find(|server| server.vendor == vendor) {
                Some(server) => {
                    server.set_frozen(false);
                    // It first works off what fell due while it was frozen.
                    thread::sleep(Duration::from_secs(1));
                    let sample = run(server);
                    server.set_frozen(true);
                    sample
                }
                None => run(&Server::start(vendor, self.flush).warmed()),
            }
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
