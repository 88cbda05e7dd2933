//! What tells one delivery of a message from the others.

use serde::{Deserialize, Serialize};

/// A token that is further ahead of the clock than this is from before the clock was set back, or weeks old.
const MAX_LEAD_MS: u32 = 60_000;

/// The low bits of a delivery's `popTime`, which every client returns in its handle.
///
/// A message never gets the same one twice, so the handle of an earlier delivery does not match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Token(u32);

impl Token {
    pub(crate) fn of(pop_ms: i64) -> Self {
        Self(pop_ms as u32)
    }

    /// The first `popTime` from `unix_ms` on that is later than this token's.
    pub(crate) fn next_pop_ms(self, unix_ms: i64) -> i64 {
        match self.0.wrapping_sub(unix_ms as u32) {
            lead_ms @ ..MAX_LEAD_MS => unix_ms.saturating_add(i64::from(lead_ms) + 1),
            _ => unix_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_pop_time_differs_even_within_one_millisecond() {
        let now_ms = (1 << 40) - 1;
        assert_eq!(Token::of(now_ms - 1).next_pop_ms(now_ms), now_ms);
        assert_eq!(Token::of(now_ms).next_pop_ms(now_ms), now_ms + 1);
        assert_eq!(Token::of(now_ms + 1).next_pop_ms(now_ms), now_ms + 2);
    }

    #[test]
    fn a_token_from_before_the_clock_went_back_does_not_hold_the_time_ahead() {
        assert_eq!(Token::of(5_000_000).next_pop_ms(1000), 1000);
    }
}
