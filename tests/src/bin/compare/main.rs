//! Measures Ogive beside Apache's programs on loopback, and prints a table for each measure. Run it through
//! `tests/compare`, which builds the programs that it starts.

mod load;
mod programs;
mod table;

use std::process::ExitCode;

use ogive_tests::apache::Version;
use programs::{Client, Plan, Server, Sink, Vendor};
use table::Table;

const USAGE: &str = "usage: tests/compare [quick] [producer|broker|broker-sync|end-to-end|one-at-a-time|start]...";
const VENDORS: [Vendor; 3] = [Vendor::Ogive, Vendor::Apache(Version::V4), Vendor::Apache(Version::V5)];
const IN_FLIGHT: u32 = 256;

type Measure = fn(Plan) -> Table;

const MEASURES: [(&str, Measure); 6] = [
    ("producer", producer),
    ("broker", |plan| broker(plan, "ASYNC_FLUSH")),
    ("broker-sync", |plan| broker(plan, "SYNC_FLUSH")),
    ("end-to-end", |plan| end_to_end(plan, IN_FLIGHT)),
    ("one-at-a-time", |plan| end_to_end(plan, 1)),
    ("start", start),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (plan, wanted) = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["load", runtime, name_server, seconds] => return load::run(runtime, name_server, seconds),
        ["quick", wanted @ ..] => (Plan { rounds: 1, seconds: 3 }, wanted.to_vec()),
        wanted => (Plan { rounds: 3, seconds: 4 }, wanted.to_vec()),
    };
    if wanted.iter().any(|name| MEASURES.iter().all(|(known, _)| known != name)) {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }
    for (_, measure) in MEASURES.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name)) {
        println!("{}", measure(plan));
    }
    ExitCode::SUCCESS
}

fn producer(plan: Plan) -> Table {
    let sink = Sink::start();
    let mut table = Table::new("Producers into the sink", &["per_second"]);
    let runtimes = ["tokio", "async-std", "smol"].map(Client::Runtime);
    let clients = [&VENDORS.map(Client::Of)[..], &runtimes, &[Client::Blast]].concat();
    for client in plan.interleave(&clients) {
        table.add(client, client.run(&sink.address(), IN_FLIGHT, plan.seconds));
    }
    table
}

fn broker(plan: Plan, flush_mode: &str) -> Table {
    let mut table =
        Table::new(&format!("Pre-encoded sends into each broker, {flush_mode}"), &["per_second", "memory_mb"]);
    let servers = VENDORS.map(|vendor| Server::start_warm(vendor, flush_mode));
    for server in plan.interleave(&servers) {
        let sample = Client::Blast.run(&server.broker_address(), IN_FLIGHT, plan.seconds);
        table.add(server.vendor, sample.with("memory_mb", server.memory_mb()));
    }
    table
}

fn end_to_end(plan: Plan, in_flight: u32) -> Table {
    let title = format!("Each producer to its own broker, {in_flight} in flight");
    let mut table = Table::new(&title, &["per_second", "p50_us", "p99_us"]);
    let servers = VENDORS.map(|vendor| Server::start_warm(vendor, "ASYNC_FLUSH"));
    for server in plan.interleave(&servers) {
        table.add(server.vendor, Client::Of(server.vendor).run(&server.name_server_address(), in_flight, plan.seconds));
    }
    table
}

fn start(plan: Plan) -> Table {
    let mut table = Table::new("From the start to the first route", &["start_ms", "memory_mb"]);
    for &vendor in plan.interleave(&VENDORS) {
        let server = Server::start(vendor, "ASYNC_FLUSH");
        let sample = table::Sample::default().with("start_ms", server.start_time.as_secs_f64() * 1000.0);
        table.add(vendor, sample.with("memory_mb", server.memory_mb()));
    }
    table
}
