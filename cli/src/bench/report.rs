//! The figures of a run, and how they are printed.

use std::time::Duration;

use anyhow::{Error, Result};
use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};

use crate::output;

/// Figures by their keys, in the order in which they are printed.
#[derive(Default)]
pub(super) struct Report {
    figures: Vec<(&'static str, Figure)>,
    failure: Option<Error>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Figure {
    Whole(u64),
    Seconds(f64),
}

impl Report {
    pub(super) fn with(mut self, key: &'static str, value: u64) -> Self {
        self.figures.push((key, Figure::Whole(value)));
        self
    }

    /// Adds `seconds` and `per_second`.
    pub(super) fn with_rate(mut self, count: u64, elapsed: Duration) -> Self {
        self.figures.push(("seconds", Figure::Seconds(elapsed.as_secs_f64())));
        self.with("per_second", (count as f64 / elapsed.as_secs_f64()) as u64)
    }

    /// Keeps the first failure, since it may have caused a later one.
    pub(super) fn with_failure(self, failure: Option<Error>) -> Self {
        Self { failure: self.failure.or(failure), ..self }
    }

    /// Prints the figures even if the run has failed, and then returns that failure.
    pub(super) fn print(self, is_json: bool) -> Result<()> {
        if is_json {
            output::json_line(&self)?;
        } else {
            let words = self.figures.iter().map(|(key, figure)| match figure {
                Figure::Whole(value) => format!("{key}={value}"),
                Figure::Seconds(value) => format!("{key}={value:.2}"),
            });
            output::line(Vec::from_iter(words).join(" "))?;
        }
        self.failure.map_or(Ok(()), Err)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.figures.iter().map(|(key, figure)| (key, figure)))
    }
}

/// Latencies in microseconds, exact to three digits.
pub(super) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(super) fn new() -> Self {
        Self(Histogram::new(3).expect("a histogram can have three digits"))
    }

    pub(super) fn record(&mut self, latency: Duration) {
        self.0.record(latency.as_micros() as u64).expect("this histogram grows as needed");
    }

    pub(super) fn count(&self) -> u64 {
        self.0.len()
    }

    /// The latency that this share of all do not exceed.
    pub(super) fn quantile_us(&self, share: f64) -> u64 {
        self.0.value_at_quantile(share)
    }
}
