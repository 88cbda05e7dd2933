//! Proptest strategies from the generators of `arbitrary`: a value is made from bytes, and shrinks as they do.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Debug};

use arbitrary::Unstructured;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// Enough for the largest command.
const INPUT_BYTES: usize = 2048;

/// A proptest strategy for whatever `generate` makes. Its values shrink.
///
/// A strategy's values must own their data, so this is the way to use a type that borrows:
///
/// ```
/// use ogive_core::generate::strategy;
/// use ogive_core::wire::Fields;
/// use ogive_core::wire::commands::PullRequest;
/// use proptest::prelude::*;
///
/// let pulls = strategy(|input| Ok(Fields::new(&input.arbitrary::<PullRequest>()?)));
/// proptest!(|(fields in pulls)| prop_assert!(fields.parse::<PullRequest>().is_ok()));
/// ```
///
/// `generate` gets up to 2 KiB of input, and must give the same result for the same input. An error rejects the input.
pub fn strategy<T: Debug>(
    generate: impl Fn(&mut Unstructured<'_>) -> arbitrary::Result<T>,
) -> impl Strategy<Value = T> {
    FromBytes(Arc::new(generate))
}

struct FromBytes<F>(Arc<F>);

impl<F> Debug for FromBytes<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromBytes").finish_non_exhaustive()
    }
}

impl<T: Debug, F: Fn(&mut Unstructured<'_>) -> arbitrary::Result<T>> Strategy for FromBytes<F> {
    type Tree = Shrinker<F>;
    type Value = T;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        loop {
            let bytes = random_bytes(proptest::num::u64::ANY.new_tree(runner)?.current());
            if (self.0)(&mut Unstructured::new(&bytes)).is_ok() {
                let edit = Some(Edit::first(bytes.len()));
                return Ok(Shrinker {
                    generate: self.0.clone(),
                    failing: bytes,
                    candidate: None,
                    edit,
                    has_shrunk: false,
                });
            }
            runner.reject_local("the generator refused its input")?;
        }
    }
}

/// Most are ASCII, because text is borrowed from the input and must be UTF-8.
fn random_bytes(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..INPUT_BYTES).map(|_| if random.u8(..4) == 0 { random.u8(..) } else { random.u8(..0x80) }).collect()
}

/// Tries one edit of the input after another, and keeps each with which the test still fails.
struct Shrinker<F> {
    generate: Arc<F>,
    /// The simplest input that is known to fail the test.
    failing: Vec<u8>,
    /// The input that is being tried: `failing` with `edit` applied.
    candidate: Option<Vec<u8>>,
    /// `None` once no edit is left to try.
    edit: Option<Edit>,
    /// Whether this round of edits has kept one, so that another round may find more.
    has_shrunk: bool,
}

impl<T: Debug, F: Fn(&mut Unstructured<'_>) -> arbitrary::Result<T>> ValueTree for Shrinker<F> {
    type Value = T;

    fn current(&self) -> T {
        let bytes = self.candidate.as_ref().unwrap_or(&self.failing);
        (self.generate)(&mut Unstructured::new(bytes)).expect("this input has given a value before")
    }

    /// The current value has failed the test.
    fn simplify(&mut self) -> bool {
        if let Some(candidate) = self.candidate.take() {
            self.failing = candidate;
            self.has_shrunk = true;
        }
        self.find_candidate();
        self.candidate.is_some()
    }

    /// The current value has passed the test. With no further candidate, the value goes back to the failing one.
    fn complicate(&mut self) -> bool {
        if self.candidate.take().is_none() {
            return false;
        }
        self.next_edit();
        self.find_candidate();
        true
    }
}

impl<T, F: Fn(&mut Unstructured<'_>) -> arbitrary::Result<T>> Shrinker<F> {
    /// Goes on from the present edit to the first that changes the input and gives a value.
    fn find_candidate(&mut self) {
        while let Some(edit) = self.edit {
            let gives_value = |bytes: &Vec<u8>| (self.generate)(&mut Unstructured::new(bytes)).is_ok();
            self.candidate = edit.apply(&self.failing).filter(gives_value);
            if self.candidate.is_some() {
                return;
            }
            self.next_edit();
        }
    }

    fn next_edit(&mut self) {
        let length = self.failing.len();
        self.edit = self.edit.and_then(|edit| edit.next(length));
        if self.edit.is_none() && core::mem::take(&mut self.has_shrunk) {
            self.edit = Some(Edit::first(length));
        }
    }
}

/// A change to `length` bytes from `start`. A round goes from the whole input down to single bytes.
#[derive(Clone, Copy)]
struct Edit {
    start: usize,
    length: usize,
    change: Change,
}

#[derive(Clone, Copy)]
enum Change {
    Remove,
    Zero,
    /// This and the next apply to single bytes only.
    Halve,
    Decrement,
}

impl Edit {
    fn first(input_length: usize) -> Self {
        Self { start: 0, length: input_length.next_power_of_two(), change: Change::Remove }
    }

    fn next(self, input_length: usize) -> Option<Self> {
        let change = match self.change {
            Change::Remove => Change::Zero,
            Change::Zero if self.length == 1 => Change::Halve,
            Change::Halve => Change::Decrement,
            Change::Zero | Change::Decrement => return self.next_range(input_length),
        };
        Some(Self { change, ..self })
    }

    fn next_range(self, input_length: usize) -> Option<Self> {
        let start = self.start + self.length;
        if start < input_length {
            return Some(Self { start, change: Change::Remove, ..self });
        }
        (self.length > 1).then_some(Self { start: 0, length: self.length / 2, change: Change::Remove })
    }

    /// The edited input, unless that is the same.
    fn apply(self, input: &[u8]) -> Option<Vec<u8>> {
        let range = self.start.min(input.len())..(self.start + self.length).min(input.len());
        let mut edited = input.to_vec();
        match self.change {
            Change::Remove => drop(edited.drain(range)),
            Change::Zero => edited[range].fill(0),
            Change::Halve => edited[range].iter_mut().for_each(|byte| *byte /= 2),
            Change::Decrement => edited[range].iter_mut().for_each(|byte| *byte = byte.saturating_sub(1)),
        }
        (edited != input).then_some(edited)
    }
}
