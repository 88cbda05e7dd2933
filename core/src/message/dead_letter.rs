//! Which of a group's dead letters are still waiting.
//!
//! A broker cannot remove single messages. So one consumer offset divides each queue of the topic `%DLQ%<group>`: the
//! dead letters before it are redriven or purged, and those from it on are waiting. It is the offset of
//! [`TOOLS_GROUP`](super::name::TOOLS_GROUP), so it outlives the group whose dead letters these are.

use core::ops::Range;

/// The offsets of the waiting dead letters, among those that a queue has `stored`. A missing `offset` counts as 0.
pub(crate) fn waiting(stored: Range<u64>, offset: u64) -> Range<u64> {
    // Apache 4.x keeps the offset of a deleted topic, and it then lies past the end of the new one.
    if offset > stored.end { stored } else { stored.start.max(offset)..stored.end }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_counts_only_within_its_queue() {
        assert_eq!([0, 5, 7, 9, 10].map(|offset| waiting(5..9, offset)), [5..9, 5..9, 7..9, 9..9, 5..9]);
    }
}
