//! How busy a connection is, for an operator to see.

use crate::Instant;

/// The bytes that pass in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    last: Option<Instant>,
    /// Those of the second in which `last` lies, and those of the second before.
    bytes: [u64; 2],
}

impl Activity {
    /// When bytes last passed.
    pub(crate) fn last(&self) -> Option<Instant> {
        self.last
    }

    /// The bytes of the last whole second.
    pub(crate) fn bytes_per_second(&self, now: Instant) -> u64 {
        self.bytes_at(now)[1]
    }

    pub(super) fn add(&mut self, now: Instant, count: usize) {
        self.bytes = self.bytes_at(now);
        self.bytes[0] += count as u64;
        self.last = Some(now);
    }

    fn bytes_at(&self, now: Instant) -> [u64; 2] {
        let second = |instant: Instant| instant.duration_since(Instant::START).as_secs();
        match self.last.map(|last| second(now).saturating_sub(second(last))) {
            Some(0) => self.bytes,
            Some(1) => [0, self.bytes[0]],
            _ => [0, 0],
        }
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    #[test]
    fn the_rate_is_that_of_the_last_whole_second() {
        let at = |ms| Instant::START + Duration::from_millis(ms);
        let mut activity = Activity::default();
        [(100, 1), (900, 2), (1100, 40)].into_iter().for_each(|(ms, count)| activity.add(at(ms), count));
        assert_eq!([1500, 2500, 3500].map(|ms| activity.bytes_per_second(at(ms))), [3, 40, 0]);
    }
}
