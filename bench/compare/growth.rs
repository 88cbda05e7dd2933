//! Ogive at a larger size beside Ogive at the usual one.

use std::fmt;

use ogive_tests::apache::Process;

use crate::client::{Blast, Client};
use crate::connection::Connection;
use crate::load::Load;
use crate::runs::{Plan, Runs, Sample};
use crate::server::{Server, Sink, Vendor};
use crate::table::{Bar, Row, grouped};
use crate::{BODY_BYTES, IN_FLIGHT, TOPIC};

const SECONDS: u32 = 1;
/// The cost of one at ten times the size.
pub(crate) const LINEAR: Bar = Bar::Within(1.5);

/// The largest leaves room for headers in 4 MiB.
const BODIES: [usize; 5] = [128, BODY_BYTES, 16 << 10, 256 << 10, (4 << 20) - 1024];
/// Well within what the producer and the broker hold by default.
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
const QUEUES_PER_TOPIC: usize = 10;
/// What a usual message takes in the log, rounded down.
const RECORD_BYTES: usize = 1200;
/// How much log starts a checkpoint.
const CHECKPOINT_BYTES: usize = 256 << 20;
/// The sends that come just before a stop, so that a kill leaves a tail to recover.
const LAST_SENDS: usize = 10_000;

pub(crate) fn bodies(plan: Plan) -> Vec<Row> {
    let in_flight = |body_bytes| IN_FLIGHT.min(MAX_BYTES_IN_FLIGHT / body_bytes);
    let sink = Sink::start();
    let produce = |body_bytes, is_text| {
        let load = Load { body_bytes, in_flight: in_flight(body_bytes), is_text, ..Load::USUAL };
        sink.take(Client::Load(load), SECONDS)
    };
    let blast = |body_bytes| into_broker(Blast { body_bytes, in_flight: in_flight(body_bytes), ..Blast::USUAL });
    let sides = [
        body_rows(plan, "Producer", &BODIES, |body_bytes| produce(body_bytes, false)),
        // Compression begins at 4 KiB: first that step, and then the growth beyond it.
        body_rows(plan, "Producer of text", &BODIES[1..3], |body_bytes| produce(body_bytes, true)),
        body_rows(plan, "Producer of text", &BODIES[2..], |body_bytes| produce(body_bytes, true)),
        body_rows(plan, "Broker", &BODIES, blast),
    ];
    sides.into_iter().flatten().collect()
}

pub(crate) fn queues(plan: Plan) -> Vec<Row> {
    let runs = at_sizes(Plan { rounds: 3, ..plan }, &[10_000, 1_000], "queues", |queues| {
        let (server, topics) = (Server::ogive(), queues / QUEUES_PER_TOPIC);
        let mut connection = Connection::open(&server);
        (0..topics).for_each(|index| connection.make_topic(&format!("{TOPIC}-{index}"), QUEUES_PER_TOPIC));
        let blast = Blast { topics: Some((topics, QUEUES_PER_TOPIC)), ..Blast::USUAL };
        // Queues cost most at a checkpoint. The first one makes their files, and the run spans several more.
        server.fill(blast, 2 * CHECKPOINT_BYTES / RECORD_BYTES);
        server.take(Client::Blast(blast), 8 * SECONDS)
    });
    cost_rows("Broker", &runs).into()
}

/// Each connection has the same load. Fewer sends on each would only measure system calls that carry less. The ratio
/// is near its bar, so it gets more runs.
pub(crate) fn connections(plan: Plan) -> Vec<Row> {
    let blast = |connections| into_broker(Blast { connections, in_flight: 8 * connections, ..Blast::USUAL });
    cost_rows("Broker", &at_sizes(Plan { rounds: 15, ..plan }, &[1_000, 100], "connections", blast)).into()
}

/// The limits of the producer and of the broker are raised to fit.
pub(crate) fn in_flight(plan: Plan) -> Vec<Row> {
    let rows = |subject, take: &dyn Fn(Client) -> Sample| {
        let run = |in_flight| take(Client::Load(Load { in_flight, ..Load::USUAL }));
        cost_rows(subject, &at_sizes(plan, &[50_000, 5_000], "in flight", run))
    };
    let sink = Sink::start();
    let alone = rows("Producer", &|load| sink.take(load, SECONDS));
    let server = || Server::start_with(Vendor::Ogive, "sendThreadPoolQueueCapacity=50000").warmed();
    let both = rows("Producer and broker", &|load| server().take(load, SECONDS));
    alone.into_iter().chain(both).collect()
}

/// The log is still in the page cache, as far as that holds it.
pub(crate) fn restart(plan: Plan) -> Vec<Row> {
    let sizes = [10_000, 1_000].map(|megabytes| plan.scaled(megabytes));
    let mut servers = sizes.map(|megabytes| {
        let server = Server::ogive();
        server.fill(Blast::USUAL, megabytes * 1_000_000 / RECORD_BYTES);
        server
    });
    let runs = at_sizes(plan, &sizes, "MB of log", |megabytes| {
        with_restarts(Sample::default(), &mut servers[usize::from(megabytes == sizes[1])])
    });
    restart_rows(&runs).into()
}

pub(crate) fn delayed(plan: Plan) -> Vec<Row> {
    let mut rows = Vec::new();
    // Both wait for two hours.
    for (unit, property) in [("delayed by level", "DELAY=18"), ("delayed by timer", "TIMER_DELAY_SEC=7200")] {
        let blast = Blast { property: Some(property), ..Blast::USUAL };
        let runs = at_sizes(plan, &[1_000_000, 100_000].map(|count| plan.scaled(count)), unit, |pending| {
            let mut server = Server::ogive();
            server.fill(blast, pending);
            // Seconds of further sends would outnumber those that are pending.
            with_restarts(server.fill(blast, plan.scaled(50_000)), &mut server)
        });
        rows.extend(cost_rows("Broker", &runs).into_iter().chain(restart_rows(&runs)));
        rows.push(Row::new(&format!("Peak RssAnon, {}, MB", runs[0].name), "peak_mb", Bar::None, &runs));
    }
    rows
}

/// A number of something.
struct Size(usize, &'static str);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", grouped(self.0), self.1)
    }
}

/// Interleaves runs at each size. Those with a rate get its inverse as `wall_us`.
pub(crate) fn at_sizes(
    plan: Plan,
    sizes: &[usize],
    unit: &'static str,
    mut run: impl FnMut(usize) -> Sample,
) -> Vec<Runs> {
    plan.interleave(&Vec::from_iter(sizes.iter().map(|&size| Size(size, unit))), |size| {
        let sample = run(size.0);
        match sample.get("per_second") {
            Some(rate) => sample.with("wall_us", 1e6 / rate),
            None => sample,
        }
    })
}

fn cost_rows(subject: &str, runs: &[Runs]) -> [Row; 2] {
    [("wall_us", "µs"), ("cpu_us", "µs of CPU")].map(|(figure, unit)| {
        Row::new(&format!("{subject}, {}, {unit} per message", runs[0].name), figure, LINEAR, runs)
    })
}

fn restart_rows(runs: &[Runs]) -> [Row; 2] {
    [("stopped_ms", "SIGTERM"), ("killed_ms", "SIGKILL")].map(|(figure, signal)| {
        Row::new(&format!("Restart after {signal}, {}, ms", runs[0].name), figure, LINEAR, runs)
    })
}

/// Cost may grow as a body does, so no byte of a larger body may cost more than one of a smaller.
fn body_rows(plan: Plan, subject: &str, sizes: &[usize], run: impl Fn(usize) -> Sample) -> Vec<Row> {
    let runs = at_sizes(plan, sizes, "bytes", |bytes| {
        let sample = run(bytes);
        let ns_per_byte = 1e3 * sample["cpu_us"] / bytes as f64;
        sample.with("ns_per_byte", ns_per_byte)
    });
    let usual = sizes.iter().position(|&bytes| bytes == BODY_BYTES).unwrap_or(0);
    let row = |other: usize| {
        let (larger, smaller) = (&runs[other.max(usual)], &runs[other.min(usual)]);
        let measure = format!("{subject}, {}, ns of CPU per byte", larger.name);
        Row::new(&measure, "ns_per_byte", Bar::Within(1.0), [larger, smaller])
    };
    (0..runs.len()).filter(|&other| other != usual).map(row).collect()
}

fn into_broker(blast: Blast) -> Sample {
    Server::ogive().warmed().take(Client::Blast(blast), SECONDS)
}

fn with_restarts(sample: Sample, server: &mut Server) -> Sample {
    let mut restart = |end| {
        server.fill(Blast::USUAL, LAST_SENDS);
        server.restart(end)
    };
    let stop: fn(&mut Process) = |process| assert!(process.stop().success(), "the server did not stop cleanly");
    sample.with("stopped_ms", restart(stop)).with("killed_ms", restart(Process::kill))
}
