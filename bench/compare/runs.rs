//! Interleaved runs, and their figures.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Index;

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// One round, and a tenth of the stored messages.
    pub(crate) quick: bool,
    /// Without Apache's programs and the other crate.
    pub(crate) alone: bool,
    /// How often each contestant runs, unless it is `quick`.
    pub(crate) rounds: usize,
}

impl Plan {
    /// Runs each in turn and then again, so that a slow minute of the machine hits them all.
    pub(crate) fn interleave<T: Display>(self, contestants: &[T], mut run: impl FnMut(&T) -> Sample) -> Vec<Runs> {
        let mut all: Vec<_> = contestants.iter().map(|contestant| Runs::new(contestant, Vec::new())).collect();
        for _ in 0..if self.quick { 1 } else { self.rounds } {
            for (contestant, runs) in contestants.iter().zip(&mut all) {
                let sample = run(contestant);
                let figures: String = sample.0.iter().map(|(name, value)| format!(" {name}={value:.2}")).collect();
                eprintln!("{contestant}:{figures}");
                runs.samples.push(sample);
            }
        }
        all
    }

    pub(crate) fn scaled(self, stored: usize) -> usize {
        if self.quick { stored / 10 } else { stored }
    }
}

/// All the runs of one contestant.
pub(crate) struct Runs {
    pub(crate) name: String,
    samples: Vec<Sample>,
}

impl Runs {
    pub(crate) fn new(name: impl Display, samples: Vec<Sample>) -> Self {
        Self { name: name.to_string(), samples }
    }

    /// The least, the median and the most.
    pub(crate) fn spread(&self, figure: &str) -> [f64; 3] {
        let mut values: Vec<f64> = self.samples.iter().map(|sample| sample[figure]).collect();
        values.sort_by(f64::total_cmp);
        [values[0], values[values.len() / 2], values[values.len() - 1]]
    }

    pub(crate) fn failed(&self) -> f64 {
        self.samples.iter().filter_map(|sample| sample.get("failed")).sum()
    }
}

/// The figures of one run.
#[derive(Default)]
pub(crate) struct Sample(BTreeMap<String, f64>);

impl Sample {
    /// Reads the `name=number` words that a load program prints.
    pub(crate) fn parse(output: &str) -> Self {
        let figure = |word: &str| {
            let (name, value) = word.split_once('=')?;
            Some((if name == "per_s" { "per_second" } else { name }.to_owned(), value.parse().ok()?))
        };
        Self(output.split_whitespace().filter_map(figure).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    pub(crate) fn with(mut self, name: &str, value: f64) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }
}

impl Index<&str> for Sample {
    type Output = f64;

    fn index(&self, name: &str) -> &f64 {
        self.0.get(name).unwrap_or_else(|| panic!("a run has no {name}, only {:?}", self.0))
    }
}
