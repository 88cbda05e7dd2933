//! What the producer was told of each message, and what has been seen of it since.

use std::collections::BTreeMap;
use std::fmt;

use ogive_tokio::SendError;
use ogive_tokio::producer::Delivery;

use crate::message::Kind;

/// A queue's number, and an offset in it.
pub(crate) type Place = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expectation {
    /// Its send has not ended.
    Pending,
    /// It was acknowledged: at this place, unless it waits somewhere else first.
    Required(Option<Place>),
    /// It may be stored or not.
    Unknown,
    /// It was refused, not sent or rolled back, and must never appear.
    Forbidden,
}

#[derive(Default)]
pub(crate) struct History {
    entries: BTreeMap<u64, Entry>,
    pub(crate) counts: Counts,
    /// The newest message that the consumer is done with.
    pub(crate) newest_consumed: Option<u64>,
    pub(crate) last_refusal: String,
}

struct Entry {
    expectation: Expectation,
    seen: bool,
    consumed: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// Also the next message's number.
    pub(crate) begun: u64,
    pub(crate) acknowledged: u64,
    pub(crate) unknown: u64,
    pub(crate) refused: u64,
    pub(crate) not_sent: u64,
}

impl History {
    pub(crate) fn begin(&mut self) -> u64 {
        let number = self.counts.begun;
        self.counts.begun += 1;
        self.entries.insert(number, Entry { expectation: Expectation::Pending, seen: false, consumed: false });
        number
    }

    pub(crate) fn end(&mut self, number: u64, result: Result<Expectation, SendError>) {
        let counts = &mut self.counts;
        let (count, expectation) = match result.as_ref().map_err(SendError::delivery) {
            Ok(Expectation::Unknown) => (&mut counts.unknown, Expectation::Unknown),
            Ok(&expectation) => (&mut counts.acknowledged, expectation),
            // Its local transaction never ran, so a check-back rolls it back.
            Err(Delivery::Unknown) if Kind::of(number).is_transaction() => {
                (&mut counts.unknown, Expectation::Forbidden)
            }
            Err(Delivery::Unknown) => (&mut counts.unknown, Expectation::Unknown),
            Err(Delivery::Refused) => (&mut counts.refused, Expectation::Forbidden),
            Err(Delivery::NotSent) => (&mut counts.not_sent, Expectation::Forbidden),
        };
        *count += 1;
        let entry = self.entries.get_mut(&number).expect("a pending message is not forgotten");
        assert!(
            !(entry.seen && expectation == Expectation::Forbidden),
            "message {number} has appeared, and yet {result:?}"
        );
        entry.expectation = expectation;
        if let Some(error) = result.err().filter(|error| error.delivery() == Delivery::Refused) {
            self.last_refusal = error.to_string();
        }
    }

    /// Notes that a message was read. Panics if it must not be there.
    pub(crate) fn see(&mut self, number: u64) {
        assert!(number < self.counts.begun, "message {number} was never sent");
        let Some(entry) = self.entries.get_mut(&number) else {
            return assert!(Kind::of(number) != Kind::RolledBack, "message {number} was rolled back, and has appeared");
        };
        let (kind, expectation) = (Kind::of(number), entry.expectation);
        let is_undecided = expectation == Expectation::Pending && kind.is_transaction();
        assert!(
            expectation != Expectation::Forbidden && !is_undecided,
            "message {number} ({kind:?}, {expectation:?}) has appeared"
        );
        entry.seen = true;
    }

    pub(crate) fn consume(&mut self, number: u64) {
        self.entries.entry(number).and_modify(|entry| entry.consumed = true);
        self.newest_consumed = self.newest_consumed.max(Some(number));
    }

    /// `None` once it is forgotten.
    pub(crate) fn expectation(&self, number: u64) -> Option<Expectation> {
        self.entries.get(&number).map(|entry| entry.expectation)
    }

    /// The acknowledged messages that the consumer is not done with.
    pub(crate) fn unconsumed(&self) -> impl Iterator<Item = u64> {
        let is_due = |entry: &Entry| matches!(entry.expectation, Expectation::Required(_)) && !entry.consumed;
        self.entries.iter().filter(move |(_, entry)| is_due(entry)).map(|(&number, _)| number)
    }

    /// The acknowledged messages that must be in the topic by now.
    pub(crate) fn promised(&self) -> BTreeMap<u64, Option<Place>> {
        let promise = |(&number, entry): (&u64, &Entry)| match entry.expectation {
            Expectation::Required(place) if place.is_some() || entry.seen => Some((number, place)),
            _ => None,
        };
        self.entries.iter().filter_map(promise).collect()
    }

    /// Forgets the messages that ended as was meant, so that a long run takes no more memory than a short one.
    pub(crate) fn forget_finished(&mut self) {
        self.entries.retain(|&number, entry| match entry.expectation {
            Expectation::Required(_) => !entry.consumed,
            Expectation::Forbidden => Kind::of(number) != Kind::RolledBack,
            Expectation::Pending | Expectation::Unknown => true,
        });
    }
}

impl Counts {
    pub(crate) fn failed(self) -> u64 {
        self.unknown + self.refused + self.not_sent
    }

    pub(crate) fn in_flight(self) -> u64 {
        self.begun - self.acknowledged - self.failed()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged, unknown, refused, not_sent, .. } = self;
        write!(f, "{acknowledged} acknowledged, {unknown} unknown, {refused} refused, {not_sent} not sent")
    }
}
