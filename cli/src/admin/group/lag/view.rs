//! A group's lag as lines of text or of JSON.

use std::time::Duration;

use ogive_core::admin::ShellWord;
use ogive_tokio::admin::{LagReport, QueueLag, QueueReport, Rates};
use serde_json::{Value, json};

use crate::admin::table::{Figures, Table, row};
use crate::output::Json;

/// How to show a report.
#[derive(Clone, Copy)]
pub(super) struct Format<'a> {
    pub(super) group: &'a str,
    pub(super) summary: bool,
    pub(super) json: bool,
}

/// What to print.
pub(super) struct View {
    /// For standard output, with all text from peers escaped.
    pub(super) lines: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Format<'_> {
    /// `rates` has an entry for each queue of the report. Without it, no rates are shown.
    pub(super) fn view(self, report: &LagReport, rates: Option<&[Option<Rates>]>) -> View {
        let mut figures = Figures::new(self.json);
        let totals = self.totals(report, &mut figures);
        let mut lines = match (self.json, self.summary) {
            (true, true) => vec![Json(summary_object(report, &totals, rates)).to_string()],
            (true, false) => queue_objects(report, rates, &mut figures).iter().map(|it| Json(it).to_string()).collect(),
            (false, true) => Vec::new(),
            (false, false) => [queue_lines(report, rates, &mut figures), vec![String::new()]].concat(),
        };
        if !self.json {
            lines.extend(totals.vertical_lines());
            lines.extend(total_in_flight(report).map(|count| format!("IN FLIGHT        {count}")));
            lines.extend(rates.map(total_rates).map(|(stored, committed)| {
                let show = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{rate:.1}"));
                format!("PER SECOND       {} in, {} out", show(stored), show(committed))
            }));
        }

        let mut warnings: Vec<_> = report.failed_brokers.iter().map(|it| format!("queues are missing: {it}")).collect();
        // A broker that fails is the reason for every total, and is named once.
        if warnings.is_empty() {
            warnings.extend(figures.warnings());
        }
        if report.queues.is_empty() && report.failed_brokers.is_empty() {
            warnings.push("brokers list no queue for the group; if it has no offsets yet, name a topic with -t".into());
        }
        warnings.extend(report.conflicts.iter().map(ToString::to_string));
        warnings.extend(hidden_queue_warnings(report));
        View { lines, warnings }
    }

    fn totals(self, report: &LagReport, figures: &mut Figures) -> Table<5> {
        let row = row![
            self.group,
            figures.show("lag", &report.total_lag()),
            figures.show("waiting retries", &report.retries.waiting),
            figures.show("due retries", &report.retries.due),
            figures.show("dead letters", &report.dead_letters),
        ];
        Table::new(["group", "lag", "waiting_retries", "due_retries", "dead_letters"], [row])
    }
}

fn offsets(report: &LagReport) -> Table<8> {
    let rows = report.queues.iter().map(|report| {
        let QueueLag { queue, committed, end, lag, last_consumed_ms, is_hidden, .. } = &report.progress;
        row![queue.topic, queue.broker, queue.id, committed, end, lag, last_consumed_ms, is_hidden]
    });
    Table::new(["topic", "broker", "queue_id", "committed", "end", "lag", "last_consumed_ms", "hidden"], rows)
}

fn queue_lines(report: &LagReport, rates: Option<&[Option<Rates>]>, figures: &mut Figures) -> Vec<String> {
    let details = report.queues.iter().map(|queue| {
        let age = queue.oldest_waiting_age().map(|age| age.map(show_age));
        [figures.show("age", &age), figures.show("owner", &queue.owners)]
    });
    let Some(rates) = rates else { return offsets(report).beside(&Table::new(["oldest", "owner"], details)) };
    let rows = details.zip(rates).map(|([age, owners], rates)| {
        row![rates.map(|it| it.in_per_second), rates.map(|it| it.out_per_second), age, owners]
    });
    offsets(report).beside(&Table::new(["in/s", "out/s", "oldest", "owner"], rows))
}

fn queue_objects(report: &LagReport, rates: Option<&[Option<Rates>]>, figures: &mut Figures) -> Vec<Value> {
    let mut objects = offsets(report).to_objects();
    for (index, (object, queue)) in objects.iter_mut().zip(&report.queues).enumerate() {
        object["owner"] = json!(queue.owners.as_ref().ok().and_then(|owners| owners.first()));
        object["owners"] = figures.show("owner", &queue.owners);
        object["oldest_stored_ms"] = figures.show("age", &queue.oldest_stored_ms);
        object["oldest_waiting_seconds"] = json!(age_in_seconds(queue));
        object["group_waiting_retries"] = json!(report.retries.waiting.as_ref().ok());
        object["group_due_retries"] = json!(report.retries.due.as_ref().ok());
        object["group_dead_letters"] = json!(report.dead_letters.as_ref().ok());
        if queue.progress.in_flight > 0 {
            object["in_flight"] = json!(queue.progress.in_flight);
        }
        if let Some(rates) = rates {
            object["measured_ms"] = json!(queue.measured_ms);
            object["in_per_second"] = json!(rates[index].map(|it| it.in_per_second));
            object["out_per_second"] = json!(rates[index].map(|it| it.out_per_second));
        }
    }
    objects
}

fn summary_object(report: &LagReport, totals: &Table<5>, rates: Option<&[Option<Rates>]>) -> Value {
    let mut object = totals.to_objects().remove(0);
    if let Some(count) = total_in_flight(report) {
        object["in_flight"] = json!(count);
    }
    if let Some((stored, committed)) = rates.map(total_rates) {
        object["measured_ms"] = json!(report.queues.iter().map(|queue| queue.measured_ms).max());
        object["in_per_second"] = json!(stored);
        object["out_per_second"] = json!(committed);
    }
    object
}

/// How much of the lag POP consumers hold. `None` if that is nothing, as in every group that pulls.
fn total_in_flight(report: &LagReport) -> Option<u64> {
    let total = report.queues.iter().map(|queue| queue.progress.in_flight).fold(0, u64::saturating_add);
    (total > 0).then_some(total)
}

/// In and out, unless the rates of a queue are not known.
fn total_rates(rates: &[Option<Rates>]) -> (Option<f64>, Option<f64>) {
    let total = |rate: fn(Rates) -> f64| rates.iter().try_fold(0.0, |sum, &rates| Some(sum + rate(rates?)));
    (total(|rates| rates.in_per_second), total(|rates| rates.out_per_second))
}

fn age_in_seconds(queue: &QueueReport) -> Option<f64> {
    Some(queue.oldest_waiting_age().ok()??.as_millis() as f64 / 1000.0)
}

/// One word, so that the columns can still be split at spaces.
fn show_age(age: Duration) -> String {
    let seconds = age.as_secs();
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match (hours / 24, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m{:02}s", seconds % 60),
        (0, ..) => format!("{hours}h{:02}m", minutes % 60),
        (days, ..) => format!("{days}d{:02}h", hours % 24),
    }
}

fn hidden_queue_warnings(report: &LagReport) -> impl Iterator<Item = String> {
    report.queues.chunk_by(|a, b| a.progress.queue.topic == b.progress.queue.topic).filter_map(|of_topic| {
        let lags = of_topic.iter().map(|queue| &queue.progress);
        let count = lags.clone().filter(|it| it.is_hidden).map(|it| it.lag).fold(0, u64::saturating_add);
        let last = lags.map(|it| &it.queue).max_by_key(|queue| queue.id).filter(|_| count > 0)?;
        Some(format!(
            "{count} messages wait in hidden queues, which no consumer reads; \
             `ogive topic update {topic} --queues {needed}` makes them readable",
            topic = ShellWord(&last.topic),
            needed = u64::from(last.id) + 1,
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_shows_its_two_largest_units() {
        let ages = [0, 59, 60, 3599, 3660, 86_399, 93_600].map(|seconds| show_age(Duration::from_secs(seconds)));
        assert_eq!(ages, ["0s", "59s", "1m00s", "59m59s", "1h01m", "23h59m", "1d02h"]);
    }
}
