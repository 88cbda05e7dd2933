//! Measures Ogive beside its peers on loopback, and prints one table. Run it through `bench/run`, which builds
//! the programs that it starts. Each run is reported on standard error as it ends.

mod client;
mod growth;
mod grpc;
mod idle;
mod load;
mod peers;
mod pop;
mod replica_set;
mod runs;
mod runtimes;
mod server;
mod system;
mod table;

use std::collections::BTreeSet;
use std::process::ExitCode;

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

/// Each measure, with the words that ask for it.
const MEASURES: [(&[&str], Measure); 21] = [
    (&["producer"], Measure::Plain(peers::producer)),
    (&["runtimes"], Measure::Plain(runtimes::runtimes)),
    (&["tasks"], Measure::Plain(runtimes::tasks)),
    (&["broker", "memory"], Measure::OnBrokers(Flush::Async, peers::broker)),
    (&["touched"], Measure::OnBrokers(Flush::Async, peers::touched)),
    (&["sustained", "memory"], Measure::OnBrokers(Flush::Async, peers::sustained)),
    (&["end-to-end"], Measure::OnBrokers(Flush::Async, peers::end_to_end)),
    (&["one-at-a-time"], Measure::OnBrokers(Flush::Async, peers::one_at_a_time)),
    (&["broker-sync"], Measure::OnBrokers(Flush::Sync, peers::broker_sync)),
    (&["replica-set"], Measure::Plain(replica_set::measure)),
    (&["pop"], Measure::Plain(pop::measure)),
    (&["grpc"], Measure::Plain(grpc::measure)),
    (&["bare-append"], Measure::Plain(peers::bare_append)),
    (&["start", "memory"], Measure::Plain(peers::start)),
    (&["bodies"], Measure::Plain(growth::bodies)),
    (&["queues"], Measure::Plain(growth::queues)),
    (&["connections"], Measure::Plain(growth::connections)),
    (&["in-flight"], Measure::Plain(growth::in_flight)),
    (&["restart"], Measure::Plain(growth::restart)),
    (&["delayed"], Measure::Plain(growth::delayed)),
    (&["idle"], Measure::Plain(idle::measure)),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--load", name_server, load] => load::run(name_server, load),
        ["--idle", name_server, role] => idle::run(name_server, role),
        ref words => return compare(words),
    }
    ExitCode::SUCCESS
}

fn compare(words: &[&str]) -> ExitCode {
    let plan = Plan { quick: words.contains(&"quick"), alone: words.contains(&"alone"), rounds: 5 };
    let wanted: Vec<_> = words.iter().filter(|word| !["quick", "alone"].contains(word)).collect();
    let known: BTreeSet<_> = MEASURES.iter().flat_map(|(names, _)| *names).copied().collect();
    if !wanted.iter().all(|&name| known.contains(name)) {
        eprintln!("usage: bench/run [quick] [alone] [{}]...", Vec::from_iter(known).join("|"));
        return ExitCode::from(2);
    }

    system::raise_descriptor_limit();
    let (mut rows, mut brokers) = (Vec::new(), None::<Brokers>);
    let is_wanted = |names: &[&str]| wanted.is_empty() || names.iter().any(|name| wanted.contains(&name));
    for (names, measure) in MEASURES.iter().filter(|(names, _)| is_wanted(names)) {
        eprintln!("== {}", names[0]);
        brokers.take_if(|brokers| !matches!(measure, Measure::OnBrokers(flush, _) if *flush == brokers.flush));
        rows.extend(match *measure {
            Measure::Plain(run) => run(plan),
            Measure::OnBrokers(flush, run) => run(brokers.get_or_insert_with(|| Brokers::start(plan, flush))),
        });
    }
    println!("{}", table::HEADINGS);
    rows.iter().for_each(|row| println!("{row}"));
    ExitCode::SUCCESS
}
