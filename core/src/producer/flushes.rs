//! Calls of `flush`, which each wait for the sends that were accepted before them.

use alloc::vec::Vec;

use super::ticket::Ticket;

#[derive(Debug, Default)]
pub(super) struct Flushes(Vec<Flush>);

#[derive(Debug)]
struct Flush {
    ticket: Ticket,
    /// How many messages with an earlier ticket have not ended.
    remaining: usize,
}

impl Flushes {
    pub(super) fn add(&mut self, ticket: Ticket, remaining: usize) {
        self.0.push(Flush { ticket, remaining });
    }

    /// Counts the end of a message, and calls `flushed` for each flush that was waiting only for it.
    pub(super) fn handle_ended(&mut self, message: Ticket, mut flushed: impl FnMut(Ticket)) {
        self.0.retain_mut(|flush| {
            if message < flush.ticket {
                flush.remaining -= 1;
            }
            if flush.remaining == 0 {
                flushed(flush.ticket);
            }
            flush.remaining > 0
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_waits_for_earlier_messages_only() {
        let mut flushes = Flushes::default();
        flushes.add(Ticket(2), 2);
        for (ended, expected) in [(0, None), (3, None), (1, Some(Ticket(2)))] {
            let mut flushed = None;
            flushes.handle_ended(Ticket(ended), |flush| flushed = Some(flush));
            assert_eq!(flushed, expected);
        }
        assert!(flushes.is_empty());
    }
}
