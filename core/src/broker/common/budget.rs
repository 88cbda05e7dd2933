//! The one limit on the memory that is held for clients, `maxTotalBufferSize`, and how it is divided.
//!
//! | Held for a client | May take | When that is used up |
//! |---|---|---|
//! | Members, subscriptions, locks, and requests that wait | A half, as [`Charge`]s | A request that needs more is refused |
//! | Sends that are not acknowledged | A quarter | Sends are refused |
//! | Unfinished frames, and what clients have yet to read | All that the others leave | Reads wait, then a connection is closed |
//!
//! The shares keep clients that use up one kind from stopping those that need another.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::refusal::Refusal;
use crate::remoting::Limits;

/// More than this on the way to the disk would only make sends wait longer.
const MAX_SEND_BYTES: usize = 64 << 20;

/// The limit, and how much of it is charged. Clones share the count.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    total_bytes: usize,
    connection_bytes: usize,
    /// It is atomic only so that a broker can move between threads.
    charged_bytes: Arc<AtomicUsize>,
}

/// Bytes that count against the budget until this is dropped. It is a field of whatever it pays for, so no path can
/// forget to give them back.
#[derive(Debug)]
pub(crate) struct Charge {
    bytes: usize,
    charged_bytes: Arc<AtomicUsize>,
}

/// How long a charge is still granted as the budget fills up.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Priority {
    /// What one client can ask for in bulk: locks, filters and held pulls.
    Low,
    /// What a client needs to take part at all: its places in groups, and its subscriptions.
    Normal,
    /// A request that waits only for the store.
    High,
}

impl Budget {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            total_bytes: limits.max_total_buffered_bytes,
            connection_bytes: limits.max_buffered_bytes,
            charged_bytes: Arc::default(),
        }
    }

    /// Takes `bytes` from the budget.
    pub(crate) fn charge(&self, priority: Priority, bytes: usize) -> Result<Charge, Refusal> {
        self.check_room(priority, bytes)?;
        self.charged_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(Charge { bytes, charged_bytes: self.charged_bytes.clone() })
    }

    /// Refuses if [`charge`](Self::charge) would. As many `bytes` again must stay free, so that large charges leave
    /// room for small ones.
    pub(crate) fn check_room(&self, priority: Priority, bytes: usize) -> Result<(), Refusal> {
        let share = self.total_bytes / 2;
        let limit = match priority {
            Priority::Low => share / 8 * 6,
            Priority::Normal => share / 8 * 7,
            Priority::High => share,
        };
        if bytes > limit.saturating_sub(self.charged_bytes()) / 2 {
            return Err(Refusal::busy(format_args!(
                "members, filters, locks and waiting requests may take {share} bytes, half of maxTotalBufferSize"
            )));
        }
        Ok(())
    }

    pub(crate) fn charged_bytes(&self) -> usize {
        self.charged_bytes.load(Ordering::Relaxed)
    }

    /// What is left while `used_bytes` are held, charges included.
    pub(crate) fn free_bytes(&self, used_bytes: usize) -> usize {
        self.total_bytes.saturating_sub(used_bytes)
    }

    /// The most bytes of sends that may wait for their acknowledgement.
    pub(crate) fn max_send_bytes(&self) -> usize {
        MAX_SEND_BYTES.min(self.total_bytes / 4)
    }

    /// The most that the broker, of its own accord, lets pile up for one client to read. It is well under the limits
    /// at which a connection is closed, so a client is never closed for what it had no chance to read.
    pub(crate) fn max_backlog_bytes(&self) -> usize {
        (self.connection_bytes / 2).min(self.total_bytes / 4)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.charged_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
impl Budget {
    pub(crate) fn of(total_bytes: usize) -> Self {
        Self::new(&Limits { max_total_buffered_bytes: total_bytes, ..Limits::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_counts_until_it_is_dropped() {
        let budget = Budget::of(1000);
        let charge = budget.clone().charge(Priority::Normal, 200).unwrap();
        assert_eq!(budget.charged_bytes(), 200);
        assert!(budget.charge(Priority::Normal, 200).unwrap_err().remark().contains("maxTotalBufferSize"));
        drop(charge);
        assert_eq!(budget.charged_bytes(), 0);
    }

    #[test]
    fn large_charges_leave_room_for_a_small_one() {
        let budget = Budget::of(1000);
        let large: alloc::vec::Vec<_> = core::iter::from_fn(|| budget.charge(Priority::Normal, 100).ok()).collect();
        assert_eq!(large.len(), 3);
        assert!(budget.charge(Priority::Normal, 10).is_ok());
    }

    #[test]
    fn a_lower_priority_leaves_room_for_a_higher() {
        let budget = Budget::of(1 << 20);
        let _kept: alloc::vec::Vec<_> = core::iter::from_fn(|| budget.charge(Priority::Normal, 100).ok()).collect();
        assert!(budget.charge(Priority::High, 10_000).is_ok());
    }
}
