//! Runs, and their medians.

use std::collections::BTreeMap;
use std::fmt;

/// The figures of one run.
#[derive(Debug, Default)]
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

    pub(crate) fn with(mut self, name: &str, value: f64) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }
}

/// Prints as Markdown: each figure's median and range, and the first row's median over this one's.
pub(crate) struct Table {
    title: String,
    figures: &'static [&'static str],
    rows: Vec<(String, Vec<Sample>)>,
}

impl Table {
    pub(crate) fn new(title: &str, figures: &'static [&'static str]) -> Self {
        Self { title: title.to_owned(), figures, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, contestant: impl fmt::Display, sample: Sample) {
        let name = contestant.to_string();
        eprintln!("{name}: {:?}", sample.0);
        match self.rows.iter_mut().find(|(known, _)| *known == name) {
            Some((_, samples)) => samples.push(sample),
            None => self.rows.push((name, vec![sample])),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings: String = self.figures.iter().map(|figure| format!(" {figure} | Ogive's ratio |")).collect();
        writeln!(f, "{}\n\n| |{headings} failed |\n|{}", self.title, "---|".repeat(2 * self.figures.len() + 2))?;
        for (name, samples) in &self.rows {
            write!(f, "| {name} |")?;
            for figure in self.figures {
                let [least, median, most] = spread(samples, figure);
                write!(
                    f,
                    " {median:.0} ({least:.0} to {most:.0}) | {:.3} |",
                    spread(&self.rows[0].1, figure)[1] / median
                )?;
            }
            writeln!(
                f,
                " {} |",
                samples.iter().filter_map(|sample| sample.0.get("failed")).fold(0.0, |sum, failed| sum + failed)
            )?;
        }
        Ok(())
    }
}

fn spread(samples: &[Sample], figure: &str) -> [f64; 3] {
    let mut values: Vec<f64> = samples.iter().map(|sample| sample.0[figure]).collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}
