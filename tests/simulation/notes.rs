//! What a run tells of itself: a trace for people, and counts that show what it has exercised.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Arguments};
use std::iter::Sum;
use std::rc::Rc;
use std::time::Duration;

/// How often each notable thing happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// The count of one thing, by the name that it is displayed with.
    #[cfg(test)]
    pub(crate) fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = BTreeMap::new();
        tallies.flat_map(|tally| tally.0).for_each(|(what, count)| *total.entry(what).or_default() += count);
        Self(total)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}

type Trace = Box<dyn FnMut(Arguments<'_>)>;

/// Clones write to the same notes.
#[derive(Clone)]
pub(crate) struct Notes(Rc<RefCell<Book>>);

struct Book {
    trace: Option<Trace>,
    tally: Tally,
    time: Duration,
    node: Rc<str>,
}

impl Notes {
    pub(crate) fn new(trace: Option<Trace>) -> Self {
        Self(Rc::new(RefCell::new(Book { trace, tally: Tally::default(), time: Duration::ZERO, node: "".into() })))
    }

    /// Sets when and where the next lines happen.
    pub(crate) fn set_scene(&self, time: Duration, node: &Rc<str>) {
        let mut book = self.0.borrow_mut();
        (book.time, book.node) = (time, node.clone());
    }

    pub(crate) fn trace(&self, line: Arguments<'_>) {
        if let Book { trace: Some(trace), time, node, .. } = &mut *self.0.borrow_mut() {
            trace(format_args!("{:>11.6} {node:<13} {line}", time.as_secs_f64()));
        }
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.0.borrow_mut().tally.0.entry(what).or_default() += 1;
    }

    pub(crate) fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.0.borrow_mut().tally)
    }
}
