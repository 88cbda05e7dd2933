//! What the wire has shown of one message's deliveries to the POP group, and what may come of it next.
//!
//! A broker acts at some moment between a request's arrival and its response's leaving, and a full socket can put those
//! far apart. So each rule takes the end of that span that is kinder to the broker. Times are those that have
//! [passed](super::log::Clock::passed_ms) for the broker, because a start goes by its Unix clock.

/// What rounding to milliseconds may take from an invisible time, over several restarts.
const ROUNDING_MS: i64 = 5;
/// An ack that is this old outlives a crash.
pub(super) const ACK_SAFE_MS: i64 = 1000;

/// A handle's `popTime`, which tells the deliveries of one message apart.
pub(super) type Handle = i64;
/// A request's connection and opaque.
pub(super) type RequestId = (usize, i32);

#[derive(Default)]
pub(super) struct Deliveries {
    /// The newest, unless the broker may have lost it.
    last: Option<Last>,
    given: Vec<Handle>,
    /// Those that a newer one is known to have replaced.
    stale: Vec<Handle>,
    /// Whether an ack has arrived with a handle that may have been good.
    may_be_acknowledged: bool,
    /// The true time by which an ack has surely been taken.
    acknowledged_ms: Option<i64>,
}

/// One message in the response to a POP.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub(super) handle: Handle,
    pub(super) retries: i32,
    pub(super) invisible_ms: i64,
    /// When both the POP and the message had reached the broker.
    pub(super) earliest_ms: i64,
    pub(super) left_ms: i64,
}

struct Last {
    delivery: Delivery,
    /// The earliest that its invisible time may end.
    hidden_until_ms: i64,
    /// The newest request to change it, until that succeeds.
    change: Option<RequestId>,
}

impl Deliveries {
    pub(super) fn may_be_acknowledged(&self) -> bool {
        self.may_be_acknowledged
    }

    pub(super) fn has_any(&self) -> bool {
        !self.given.is_empty()
    }

    /// Returns the kind of this delivery, or the promise that it breaks.
    pub(super) fn deliver(&mut self, new: Delivery) -> Result<&'static str, String> {
        self.given.push(new.handle);
        let (mut start_ms, mut kind) = (new.earliest_ms, "pop: deliveries");
        if let Some(Last { delivery: last, hidden_until_ms, .. }) = self.last {
            if new.retries < last.retries && new.earliest_ms + new.invisible_ms <= last.left_ms + ROUNDING_MS {
                return Ok("pop: responses overtaken by the next delivery");
            }
            if self.acknowledged_ms.is_some() {
                return Err("comes again though it was acknowledged".into());
            }
            if new.left_ms + ROUNDING_MS < hidden_until_ms {
                return Err(format!("comes again {} ms within its invisible time", hidden_until_ms - new.left_ms));
            }
            if new.retries <= last.retries {
                return Err(format!("comes again with a count of {}, after {}", new.retries, last.retries));
            }
            (start_ms, kind) = (start_ms.max(hidden_until_ms - ROUNDING_MS), "pop: redeliveries");
            self.stale.push(last.handle);
        }
        self.stale.retain(|&handle| handle != new.handle);
        self.last = Some(Last { delivery: new, hidden_until_ms: start_ms + new.invisible_ms, change: None });
        Ok(kind)
    }

    /// Returns whether the handle may be good.
    pub(super) fn ack_arrived(&mut self, handle: Handle) -> bool {
        let may_be_good = self.given.contains(&handle) && !self.stale.contains(&handle);
        self.may_be_acknowledged |= may_be_good;
        may_be_good
    }

    /// Returns whether the message is surely finished.
    pub(super) fn ack_answered(&mut self, handle: Handle, now_ms: i64, true_ms: i64) -> bool {
        let is_good =
            self.last_with(handle).is_some_and(|it| it.change.is_none() && now_ms + ROUNDING_MS < it.hidden_until_ms);
        if is_good {
            self.acknowledged_ms.get_or_insert(true_ms);
        }
        is_good
    }

    /// Whether or not the broker answers, the invisible time may now end at `until_ms`.
    pub(super) fn change_arrived(&mut self, request: RequestId, handle: Handle, until_ms: i64) {
        if let Some(last) = self.last_with(handle) {
            last.hidden_until_ms = last.hidden_until_ms.min(until_ms);
            last.change = Some(request);
        }
    }

    pub(super) fn change_succeeded(&mut self, request: RequestId, old: Handle, new: Handle, until_ms: i64) {
        self.given.push(new);
        if let Some(last) = self.last_with(old) {
            last.delivery.handle = new;
            if last.change.take_if(|newest| *newest == request).is_some() {
                last.hidden_until_ms = until_ms;
            }
            self.stale.push(old);
        }
        self.stale.retain(|&handle| handle != new);
    }

    /// A crash may have lost an ack from `true_ms` on. Returns whether there is an earlier one.
    pub(super) fn lose_ack_since(&mut self, true_ms: i64) -> bool {
        self.acknowledged_ms.take_if(|at_ms| *at_ms >= true_ms);
        self.acknowledged_ms.is_some()
    }

    /// The broker may have gone back to any earlier state.
    pub(super) fn lose_state(&mut self) {
        self.last = None;
        self.stale.clear();
        self.acknowledged_ms = None;
    }

    fn last_with(&mut self, handle: Handle) -> Option<&mut Last> {
        self.last.as_mut().filter(|last| last.delivery.handle == handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A delivery for one second, whose handle is its time.
    fn at(now_ms: i64, retries: i32) -> Delivery {
        Delivery { handle: now_ms, retries, invisible_ms: 1000, earliest_ms: now_ms, left_ms: now_ms }
    }

    fn delivered() -> Deliveries {
        let mut deliveries = Deliveries::default();
        deliveries.deliver(at(0, 0)).unwrap();
        deliveries
    }

    #[test]
    fn a_delivery_within_the_invisible_time_fails() {
        assert_eq!(delivered().deliver(at(900, 1)), Err("comes again 100 ms within its invisible time".into()));
        assert_eq!(delivered().deliver(at(1000, 1)), Ok("pop: redeliveries"));
    }

    #[test]
    fn a_delivery_within_a_changed_invisible_time_fails() {
        let mut deliveries = delivered();
        deliveries.change_arrived((1, 1), 0, 5000);
        deliveries.change_succeeded((1, 1), 0, 500, 5000);
        assert!(deliveries.deliver(at(4000, 1)).is_err());
    }

    #[test]
    fn a_count_that_is_not_raised_fails() {
        assert_eq!(delivered().deliver(at(2000, 0)), Err("comes again with a count of 0, after 0".into()));
    }

    #[test]
    fn a_delivery_after_an_ack_fails_unless_a_crash_may_have_lost_that() {
        for (lost_since_ms, is_allowed) in [(501, false), (500, true)] {
            let mut deliveries = delivered();
            assert!(deliveries.ack_answered(0, 500, 500));
            deliveries.lose_ack_since(lost_since_ms);
            assert_eq!(deliveries.deliver(at(2000, 1)).is_ok(), is_allowed);
        }
    }

    #[test]
    fn a_stale_or_made_up_handle_leaves_the_message_owed() {
        let mut deliveries = delivered();
        deliveries.deliver(at(1000, 1)).unwrap();
        assert!(!deliveries.ack_arrived(0) && !deliveries.ack_arrived(7) && !deliveries.may_be_acknowledged());
        assert!(deliveries.ack_arrived(1000) && deliveries.may_be_acknowledged());
    }
}
