//! The summary, as Markdown.

use std::fmt;

use crate::runs::Runs;

pub(crate) const HEADINGS: &str = "| Measure | Ogive | Beside | Ratio | Bar | Holds |\n|---|---|---|---|---|---|";
/// The words before and after the number of a bar, by which the chart knows its kind.
pub(crate) const AT_LEAST: &str = "ratio at least";
pub(crate) const SOONER: &str = "times sooner";

/// What Ogive's median must do. A ratio is always taken to the best of the others.
#[derive(Clone, Copy)]
pub(crate) enum Bar {
    /// A rate, at least this many times theirs.
    Faster(f64),
    /// A time, at least this many times shorter than theirs.
    Sooner(f64),
    /// A cost, at most this many times theirs.
    Within(f64),
    /// At most this, whatever theirs is.
    Ceiling(f64),
    /// The figure is only shown.
    None,
}

/// One figure of Ogive's, beside the same figure of others.
pub(crate) struct Row {
    measure: String,
    ours: Cell,
    others: Vec<Cell>,
    bar: Bar,
}

impl Row {
    /// The first of `runs` is the one that must meet the bar.
    pub(crate) fn new<'a>(measure: &str, figure: &str, bar: Bar, runs: impl IntoIterator<Item = &'a Runs>) -> Self {
        let cell = |runs: &Runs| Cell { name: runs.name.clone(), spread: runs.spread(figure), failed: runs.failed() };
        let mut cells = runs.into_iter().map(cell);
        Self { measure: measure.to_owned(), ours: cells.next().expect("Ogive has run"), others: cells.collect(), bar }
    }

    fn ratio(&self) -> Option<f64> {
        let (ours, others) = (self.ours.median(), self.others.iter().map(Cell::median));
        Some(match self.bar {
            Bar::Faster(_) => ours / others.reduce(f64::max)?,
            Bar::Sooner(_) => others.reduce(f64::min)? / ours,
            Bar::Within(_) | Bar::Ceiling(_) | Bar::None => ours / others.reduce(f64::min)?,
        })
    }

    /// No bar is met with sends that failed.
    fn holds(&self) -> Option<bool> {
        let is_met = match self.bar {
            Bar::Faster(times) | Bar::Sooner(times) => self.ratio()? >= times,
            Bar::Within(times) => self.ratio()? <= times,
            Bar::Ceiling(most) => self.ours.median() <= most,
            Bar::None => return None,
        };
        Some(is_met && self.ours.failed == 0.0)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others: Vec<_> = self.others.iter().map(|cell| format!("{}: {cell}", cell.name)).collect();
        let ratio = self.ratio().map(rounded).unwrap_or_default();
        let bar = match self.bar {
            Bar::Faster(times) => format!("{AT_LEAST} {times}"),
            Bar::Sooner(times) => format!("{times} {SOONER}"),
            Bar::Within(times) => format!("ratio at most {times}"),
            Bar::Ceiling(most) => format!("at most {most}"),
            Bar::None => String::new(),
        };
        let holds = self.holds().map_or("", |holds| if holds { "yes" } else { "**no**" });
        write!(f, "| {} | {} | {} | {ratio} | {bar} | {holds} |", self.measure, self.ours, others.join("; "))
    }
}

struct Cell {
    name: String,
    spread: [f64; 3],
    failed: f64,
}

impl Cell {
    fn median(&self) -> f64 {
        self.spread[1]
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, median, most] = self.spread.map(rounded);
        f.write_str(&median)?;
        if least != most {
            write!(f, " ({least} to {most})")?;
        }
        if self.failed > 0.0 {
            write!(f, ", {} failed", grouped(self.failed as usize))?;
        }
        Ok(())
    }
}

/// With commas between the thousands.
pub(crate) fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

fn rounded(value: f64) -> String {
    match value {
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => grouped(value.round() as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runs::Sample;

    fn row(bar: Bar, contestants: &[(&str, &[&str])]) -> String {
        let parse = |outputs: &[&str]| outputs.iter().copied().map(Sample::parse).collect();
        let runs: Vec<_> = contestants.iter().map(|(name, outputs)| Runs::new(name, parse(outputs))).collect();
        Row::new("m", "x", bar, &runs).to_string()
    }

    #[test]
    fn a_median_is_held_against_the_best_of_the_others() {
        let all = [("Ogive", &["x=9000", "x=1", "x=1200"][..]), ("a", &["x=200"]), ("b", &["x=600"])];
        let verdict = |bar| row(bar, &all).replace("| m | 1,200 (1.00 to 9,000) | a: 200; b: 600 ", "");
        assert_eq!(verdict(Bar::Faster(2.0)), "| 2.00 | ratio at least 2 | yes |");
        assert_eq!(verdict(Bar::Faster(6.0)), "| 2.00 | ratio at least 6 | **no** |");
        assert_eq!(verdict(Bar::Sooner(3.0)), "| 0.167 | 3 times sooner | **no** |");
        assert_eq!(verdict(Bar::Within(5.0)), "| 6.00 | ratio at most 5 | **no** |");
        assert_eq!(verdict(Bar::Ceiling(1200.0)), "| 6.00 | at most 1200 | yes |");
    }

    #[test]
    fn no_bar_holds_without_a_peer_or_with_failures() {
        assert_eq!(row(Bar::Faster(2.0), &[("Ogive", &["x=5"])]), "| m | 5.00 |  |  | ratio at least 2 |  |");
        let failing = [("Ogive", &["x=5 failed=2"][..])];
        assert_eq!(row(Bar::Ceiling(9.0), &failing), "| m | 5.00, 2 failed |  |  | at most 9 | **no** |");
    }
}
