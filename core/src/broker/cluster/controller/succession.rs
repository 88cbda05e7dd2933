//! What a broker does that has restarted, and finds that it is still the master of a sync-state set with others.
//!
//! It may have lost the end of its log, which they still have. So one of them is to take over. A controller that has
//! restarted too does not know yet who is alive, so they are tried for as long as a live broker may stay silent.

use alloc::collections::BTreeSet;

use super::call::Call;
use crate::Instant;

pub(super) struct Succession {
    give_up_at: Instant,
    tries: usize,
}

impl Succession {
    pub(super) fn new(give_up_at: Instant) -> Self {
        Self { give_up_at, tries: 0 }
    }

    /// Proposes the others in turn. In the end the broker `id` goes on alone, since it may be the only one left.
    pub(super) fn next_call(&mut self, now: Instant, id: u64, members: &BTreeSet<u64>) -> Call {
        let mut others = members.iter().copied().filter(|&member| member != id).cycle();
        let is_trying = now < self.give_up_at || self.tries < members.len();
        let successor = others.nth(self.tries % members.len().saturating_sub(1).max(1)).filter(|_| is_trying);
        self.tries += 1;
        successor.map_or_else(|| Call::AlterSet { id, members: [id].into() }, |to| Call::HandOver { to })
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    #[test]
    fn the_others_are_tried_in_turn_until_the_time_is_up() {
        let (end, members) = (Instant::START + Duration::from_secs(10), [1, 2, 3].into());
        let mut succession = Succession::new(end);
        for to in [1, 3, 1, 3] {
            assert_eq!(succession.next_call(Instant::START, 2, &members), Call::HandOver { to });
        }
        assert_eq!(succession.next_call(end, 2, &members), Call::AlterSet { id: 2, members: [2].into() });
    }
}
