//! The messages of the load. All about one follows from its number, so that nothing has to be kept to check it.

use std::iter;

use ogive_tokio::Message;

pub(crate) const TOPIC: &str = "campaign";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    /// In order with the others that have this key.
    Keyed(i32),
    Delayed,
    Timer,
    /// The consumer sends it back once.
    Retried,
    Committed,
    RolledBack,
    /// Only a check-back commits it.
    LeftOpen,
}

impl Kind {
    /// So many numbers in a row have every kind.
    pub(crate) const CYCLE: u64 = 16;

    pub(crate) fn of(number: u64) -> Self {
        match number % Self::CYCLE {
            0..6 => Self::Plain,
            6..10 => Self::Keyed((number / Self::CYCLE % 8) as i32),
            10 => Self::Delayed,
            11 => Self::Timer,
            12 => Self::Retried,
            13 => Self::Committed,
            14 => Self::RolledBack,
            _ => Self::LeftOpen,
        }
    }

    pub(crate) fn is_transaction(self) -> bool {
        matches!(self, Self::Committed | Self::RolledBack | Self::LeftOpen)
    }
}

pub(crate) fn numbered(number: u64) -> Message {
    Message::new(TOPIC, body(number)).with_key(&key(number))
}

pub(crate) fn key(number: u64) -> String {
    format!("key-{number}")
}

/// The number of a message that was read. Panics unless its body and its key are whole.
pub(crate) fn number_of<'a>(read: &[u8], keys: impl Iterator<Item = &'a str>) -> u64 {
    let number = u64::from_be_bytes(*read.first_chunk().expect("a body starts with its number"));
    assert!(read == body(number) && keys.eq([key(number)]), "message {number} is damaged");
    number
}

/// Sizes differ, so that files end at every kind of place. A few bodies are large enough to be compressed.
fn body(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let words = if random.u8(..100) == 0 { 1000 } else { random.usize(..128) };
    let filler = iter::repeat_with(|| random.u64(..) & 0x0F0F_0F0F_0F0F_0F0F).take(words);
    Vec::from_iter(iter::once(number).chain(filler).map(u64::to_be_bytes)).into_flattened()
}
