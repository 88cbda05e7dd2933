//! The name of a call whose result comes later.

/// Ties an [`Event`](super::Event) to the call that it ends. A producer never gives the same ticket twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

impl Ticket {
    /// The ticket of the message at `index` in the batch whose first ticket this is.
    pub fn nth(self, index: usize) -> Self {
        Self(self.0 + index as u64)
    }
}
