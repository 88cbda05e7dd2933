//! Measures Ogive beside its peers on loopback, and prints one table. Run it through `bench/run`, which builds
//! the programs that it starts. Each run is reported on standard error as it ends.

mod backlog;
mod catalog;
mod chart;
mod client;
mod compression;
mod connection;
mod growth;
mod grpc;
mod idle;
mod load;
mod page;
mod peers;
mod pop;
mod probe;
mod reads;
mod replica_set;
mod runs;
mod runtimes;
mod server;
mod system;
mod table;
mod workload;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Instant;

use peers::Brokers;
use runs::Plan;
use server::Flush;
use table::Row;

const TOPIC: &str = "load";
const BODY_BYTES: usize = 1024;
const IN_FLIGHT: usize = 256;

enum Measure {
    Plain(fn(Plan) -> Vec<Row>),
    /// Neighbours with one flush mode share Apache's servers, which are slow to start and to warm up.
    OnBrokers(Flush, fn(&Brokers) -> Vec<Row>),
}

/// Measures, each with the words that ask for it.
type Section = &'static [(&'static [&'static str], Measure)];

/// By the heading of their table in the page.
const MEASURES: [(&str, Section); 3] = [
    ("Beside Apache and rocketmq-client-rust", BESIDE_PEERS),
    ("Growth and idling", BESIDE_ITSELF),
    ("Compression", &[(&["compression"], Measure::Plain(compression::measure))]),
];

const BESIDE_PEERS: Section = &[
    (&["producer"], Measure::Plain(peers::producer)),
    (&["runtimes"], Measure::Plain(runtimes::runtimes)),
    (&["tasks"], Measure::Plain(runtimes::tasks)),
    (&["broker", "memory"], Measure::OnBrokers(Flush::Async, peers::broker)),
    (&["touched"], Measure::OnBrokers(Flush::Async, peers::touched)),
    (&["sustained", "memory"], Measure::OnBrokers(Flush::Async, peers::sustained)),
    (&["end-to-end"], Measure::OnBrokers(Flush::Async, peers::end_to_end)),
    (&["one-at-a-time"], Measure::OnBrokers(Flush::Async, peers::one_at_a_time)),
    (&["ordered"], Measure::OnBrokers(Flush::Async, peers::ordered)),
    (&["delivery"], Measure::OnBrokers(Flush::Async, peers::delivery)),
    (&["batch"], Measure::OnBrokers(Flush::Async, peers::batch)),
    (&["broker-sync"], Measure::OnBrokers(Flush::Sync, peers::broker_sync)),
    (&["replica-set"], Measure::Plain(replica_set::measure)),
    (&["backlog"], Measure::Plain(backlog::measure)),
    (&["pop"], Measure::Plain(pop::measure)),
    (&["grpc"], Measure::Plain(grpc::measure)),
    (&["bare-append"], Measure::Plain(peers::bare_append)),
    (&["start", "memory"], Measure::Plain(peers::start)),
];

const BESIDE_ITSELF: Section = &[
    (&["bodies"], Measure::Plain(growth::bodies)),
    (&["queues"], Measure::Plain(growth::queues)),
    (&["connections"], Measure::Plain(growth::connections)),
    (&["in-flight"], Measure::Plain(growth::in_flight)),
    (&["restart"], Measure::Plain(growth::restart)),
    (&["delayed"], Measure::Plain(growth::delayed)),
    (&["idle"], Measure::Plain(idle::measure)),
    (&["reads"], Measure::Plain(reads::measure)),
    (&["topics"], Measure::Plain(catalog::topics)),
    (&["offsets"], Measure::Plain(catalog::offsets)),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--load", name_server, load] => load::run(name_server, load),
        ["--idle", name_server, role] => idle::run(name_server, role),
        ["chart"] => page::draw_chart(),
        ref words => return compare(words),
    }
    ExitCode::SUCCESS
}

fn compare(words: &[&str]) -> ExitCode {
    const OPTIONS: [&str; 3] = ["quick", "alone", "write"];
    let [quick, alone, write] = OPTIONS.map(|option| words.contains(&option));
    let wanted: Vec<_> = words.iter().filter(|word| !OPTIONS.contains(word)).collect();
    let measures = MEASURES.iter().flat_map(|(_, section)| *section);
    let known: BTreeSet<_> = measures.flat_map(|(names, _)| *names).copied().collect();
    if !wanted.iter().all(|&name| known.contains(name)) {
        eprintln!("usage: bench/run [quick] [alone] [write] [{}]...", Vec::from_iter(known).join("|"));
        return ExitCode::from(2);
    }
    if write && (quick || alone || cfg!(debug_assertions)) {
        eprintln!("the page takes only full runs of a release build, so `write` goes with neither `quick` nor `alone`");
        return ExitCode::from(2);
    }

    system::raise_descriptor_limit();
    let plan = Plan { quick, alone, rounds: 5 };
    let (mut all_rows, mut brokers) = (Vec::new(), None::<Brokers>);
    let is_wanted = |names: &[&str]| wanted.is_empty() || names.iter().any(|name| wanted.contains(&name));
    let started = Instant::now();
    for (heading, section) in MEASURES {
        let mut rows = Vec::new();
        for (names, measure) in section.iter().filter(|(names, _)| is_wanted(names)) {
            eprintln!("== [{}s] {}", started.elapsed().as_secs(), names[0]);
            brokers.take_if(|brokers| !matches!(measure, Measure::OnBrokers(flush, _) if *flush == brokers.flush));
            rows.extend(match *measure {
                Measure::Plain(run) => run(plan),
                Measure::OnBrokers(flush, run) => run(brokers.get_or_insert_with(|| Brokers::start(plan, flush))),
            });
            // At once, so that a later measure that fails does not cost this one.
            if write {
                page::write(heading, &rows);
            }
        }
        all_rows.extend(rows);
    }
    println!("{}", table::HEADINGS);
    all_rows.iter().for_each(|row| println!("{row}"));
    ExitCode::SUCCESS
}
