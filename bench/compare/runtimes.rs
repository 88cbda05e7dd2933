//! Ogive's producer on each runtime, and on one thread and two.

use crate::client::Client;
use crate::load::{Executor, Load};
use crate::runs::{Plan, Runs};
use crate::server::Sink;
use crate::table::{Bar, Row};

/// These differ by less than one machine does from minute to minute, so they get many short runs.
const RUNTIME_ROUNDS: usize = 9;
/// The most, since this ratio is nearest to its bar.
const TASK_ROUNDS: usize = 15;
const SECONDS: u32 = 1;

pub(crate) fn runtimes(plan: Plan) -> Vec<Row> {
    let mut rows = Vec::new();
    for threads in [1, 2] {
        let executors = [Executor::Tokio, Executor::AsyncStd, Executor::Smol];
        let runs = into_sink(
            Plan { rounds: RUNTIME_ROUNDS, ..plan },
            &executors.map(|executor| Load { executor, threads, ..Load::USUAL }),
        );
        rows.extend(runs[1..].iter().map(|other| {
            let measure = format!("Producer on {}, per second", other.name);
            Row::new(&measure, "per_second", Bar::Faster(0.85), [other, &runs[0]])
        }));
    }
    rows
}

pub(crate) fn tasks(plan: Plan) -> Vec<Row> {
    let runs = into_sink(
        Plan { rounds: TASK_ROUNDS, ..plan },
        &[2, 1].map(|threads| Load { threads, tasks: 64, ..Load::USUAL }),
    );
    vec![Row::new("64 tasks on tokio with 2 threads, per second", "per_second", Bar::Faster(1.0), &runs)]
}

fn into_sink(plan: Plan, loads: &[Load]) -> Vec<Runs> {
    let sink = Sink::start();
    plan.interleave(loads, |&load| sink.take(Client::Load(load), SECONDS))
}
