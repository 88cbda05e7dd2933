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

impl Budget {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            total_bytes: limits.max_total_buffered_bytes,
            connection_bytes: limits.max_buffered_bytes,
            charged_bytes: Arc::default(),
        }
    }

    /// Takes `bytes` from the budget, for something that may be kept for long.
    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge, Refusal> {
        self.check_room_to_keep(bytes)?;
        self.charge_briefly(bytes)
    }

    /// Takes `bytes` for a request that waits only for the store. An eighth of the share is reserved for those, so
    /// that they are served however much is kept.
    pub(crate) fn charge_briefly(&self, bytes: usize) -> Result<Charge, Refusal> {
        self.check_room(bytes, self.total_bytes / 2)?;
        self.charged_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(Charge { bytes, charged_bytes: self.charged_bytes.clone() })
    }

    /// Refuses if [`charge`](Self::charge) would.
    pub(crate) fn check_room_to_keep(&self, bytes: usize) -> Result<(), Refusal> {
        self.check_room(bytes, self.total_bytes / 16 * 7)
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

    /// As many `bytes` again must stay free, so that large charges leave room for small ones.
    fn check_room(&self, bytes: usize, limit: usize) -> Result<(), Refusal> {
        if bytes > limit.saturating_sub(self.charged_bytes()) / 2 {
            return Err(Refusal::busy(format_args!(
                "members, filters, locks and waiting requests may take {} bytes, half of maxTotalBufferSize",
                self.total_bytes / 2
            )));
        }
        Ok(())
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
        let charge = budget.clone().charge(200).unwrap();
        assert_eq!(budget.charged_bytes(), 200);
        assert!(budget.charge(200).unwrap_err().remark().contains("maxTotalBufferSize"));
        drop(charge);
        assert_eq!(budget.charged_bytes(), 0);
    }

    #[test]
    fn large_charges_leave_room_for_a_small_one() {
        let budget = Budget::of(1000);
        let large: alloc::vec::Vec<_> = core::iter::from_fn(|| budget.charge(100).ok()).collect();
        assert_eq!(large.len(), 3);
        assert!(budget.charge(10).is_ok());
    }

    #[test]
    fn what_is_kept_leaves_room_for_what_waits_briefly() {
        let budget = Budget::of(1 << 20);
        let _kept: alloc::vec::Vec<_> = core::iter::from_fn(|| budget.charge(100).ok()).collect();
        assert!(budget.charge_briefly(10_000).is_ok());
    }
}
