//! The limits on what is in flight.

use super::prepare::Outgoing;

/// A copy of what is in flight and of the limits on that, from [`Producer::room`](super::Producer::room).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub(super) in_flight: Amount,
    /// A closing producer has none, since it fails each send at once.
    pub(super) limit: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

impl Room {
    /// Counts `outgoing` as in flight if it is within the limits, or nothing else is in flight. Returns whether it did.
    pub fn take(&mut self, outgoing: &Outgoing) -> bool {
        let total = Amount {
            messages: self.in_flight.messages + outgoing.message_count(),
            bytes: self.in_flight.bytes + outgoing.in_flight_bytes(),
        };
        let fits = self.limit.is_none_or(|limit| total.messages <= limit.messages && total.bytes <= limit.bytes);
        if !fits && self.in_flight.messages > 0 {
            return false;
        }
        self.in_flight = total;
        true
    }
}
