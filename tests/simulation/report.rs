//! The report of a run: a trace for people, and counts that show what it has exercised.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Arguments};
use std::iter::Sum;
use std::rc::Rc;
use std::time::Duration;

/// How often each notable thing happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts(BTreeMap<&'static str, u64>);

impl Counts {
    /// The count of one thing, by the name that it is displayed with.
    #[cfg(test)]
    pub(crate) fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = BTreeMap::new();
        all.flat_map(|counts| counts.0).for_each(|(what, count)| *total.entry(what).or_default() += count);
        Self(total)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}

type Trace = Box<dyn FnMut(Arguments<'_>)>;

/// Clones write to the same report.
#[derive(Clone)]
pub(crate) struct Report(Rc<RefCell<State>>);

struct State {
    trace: Option<Trace>,
    counts: Counts,
    time: Duration,
    node: Rc<str>,
}

impl Report {
    pub(crate) fn new(trace: Option<Trace>) -> Self {
        Self(Rc::new(RefCell::new(State { trace, counts: Counts::default(), time: Duration::ZERO, node: "".into() })))
    }

    /// Sets when and where the next lines happen.
    pub(crate) fn set_context(&self, time: Duration, node: &Rc<str>) {
        let mut state = self.0.borrow_mut();
        state.time = time;
        state.node = node.clone();
    }

    pub(crate) fn trace(&self, line: Arguments<'_>) {
        if let State { trace: Some(trace), time, node, .. } = &mut *self.0.borrow_mut() {
            trace(format_args!("{:>11.6} {node:<13} {line}", time.as_secs_f64()));
        }
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.0.borrow_mut().counts.0.entry(what).or_default() += 1;
    }

    pub(crate) fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.0.borrow_mut().counts)
    }
}
