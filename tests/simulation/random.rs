//! The one source of chance in a run.

use std::ops::{Deref, DerefMut, RangeInclusive};
use std::time::Duration;

pub(crate) struct Random(fastrand::Rng);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub(crate) fn percent(&mut self, chance: u8) -> bool {
        self.u8(..100) < chance
    }

    pub(crate) fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.choice(choices).expect("there is a choice")
    }

    pub(crate) fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.u64(range))
    }

    pub(crate) fn pick_millis<const N: usize>(&mut self, choices: [u64; N]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    pub(crate) fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.u64(..=longest.as_micros() as u64))
    }
}

impl Deref for Random {
    type Target = fastrand::Rng;

    fn deref(&self) -> &fastrand::Rng {
        &self.0
    }
}

impl DerefMut for Random {
    fn deref_mut(&mut self) -> &mut fastrand::Rng {
        &mut self.0
    }
}
