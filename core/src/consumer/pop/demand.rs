//! How many messages to ask for. What one member has popped no other can work on, so it asks for no more than the
//! application waits for or will soon take.

use core::time::Duration;

use crate::Instant;

/// Messages are counted in periods of this length. Half of what this period and the last have seen is fetched ahead.
const PERIOD: Duration = Duration::from_millis(500);
/// The most messages that a broker gives for one POP.
pub(super) const MAX_POP_MESSAGES: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Demand {
    /// How many messages the application has asked for and not got.
    awaited: usize,
    period_end: Instant,
    taken_this_period: usize,
    taken_last_period: usize,
}

impl Demand {
    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn set_awaited(&mut self, count: usize) {
        self.awaited = count;
    }

    pub(super) fn count_taken(&mut self, now: Instant) {
        self.turn_period(now);
        self.taken_this_period += 1;
        self.awaited = 0;
    }

    /// How many more to ask for, beside the `supply` that is ready or has been asked for.
    pub(super) fn shortfall(&mut self, now: Instant, supply: usize) -> usize {
        self.turn_period(now);
        let ahead = (self.taken_this_period + self.taken_last_period) / 2;
        let shortfall = self.awaited.max(ahead).saturating_sub(supply);
        // Fetching ahead can wait until it fills a request.
        let is_worth_a_request = supply < self.awaited || shortfall >= (ahead / 2).min(MAX_POP_MESSAGES);
        if is_worth_a_request { shortfall } else { 0 }
    }

    fn turn_period(&mut self, now: Instant) {
        if now >= self.period_end {
            self.taken_last_period = if now < self.period_end + PERIOD { self.taken_this_period } else { 0 };
            self.taken_this_period = 0;
            self.period_end = now + PERIOD;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Instant = Instant::START;

    #[test]
    fn a_slow_application_gets_only_what_it_waits_for() {
        let mut demand = Demand::default();
        demand.count_taken(NOW);
        assert_eq!(demand.shortfall(NOW, 0), 0);
        demand.set_awaited(10);
        assert_eq!([0, 9, 10].map(|supply| demand.shortfall(NOW, supply)), [10, 1, 0]);
    }

    #[test]
    fn a_fast_one_is_fetched_ahead_for_in_whole_requests_until_it_stops() {
        let mut demand = Demand::default();
        (0..1_000).for_each(|_| demand.count_taken(NOW));
        assert_eq!([0, 468, 469].map(|supply| demand.shortfall(NOW, supply)), [500, 32, 0]);
        assert_eq!(demand.shortfall(NOW + PERIOD * 2, 0), 0);
    }
}
