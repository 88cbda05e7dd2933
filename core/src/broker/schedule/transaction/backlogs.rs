//! The check-backs that each producer has yet to take.
//!
//! Only a few are given to a connection at a time. The others wait here without their messages, so a slow producer
//! takes little memory, loses no check-back to a timeout, and holds up no other producer.

use alloc::collections::{BTreeMap, VecDeque};
use core::mem;

use crate::ConnectionId;
use crate::broker::work::CheckBack;

/// A producer is given no more while this much is on its way to it.
const MAX_SENDING_BYTES: usize = 256 << 10;
/// A smaller check-back counts as this much, which bounds their number.
const MIN_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Backlogs {
    by_producer: BTreeMap<ConnectionId, Backlog>,
    /// Those that have waited, and now have room.
    admitted: VecDeque<CheckBack>,
}

#[derive(Default)]
struct Backlog {
    sending_bytes: usize,
    waiting: VecDeque<CheckBack>,
}

impl Backlogs {
    /// Returns whether there is room to send `check_back` now. If not, it will come from
    /// [`pop_admitted`](Self::pop_admitted). Either way, [`release`](Self::release) gives the room back.
    pub(super) fn admit(&mut self, check_back: CheckBack) -> bool {
        let backlog = self.by_producer.entry(check_back.producer).or_default();
        let has_room = backlog.sending_bytes < MAX_SENDING_BYTES;
        if has_room {
            backlog.sending_bytes += weight(check_back);
        } else {
            backlog.waiting.push_back(check_back);
        }
        has_room
    }

    pub(super) fn pop_admitted(&mut self) -> Option<CheckBack> {
        self.admitted.pop_front()
    }

    pub(super) fn release(&mut self, check_back: CheckBack) {
        let Some(backlog) = self.by_producer.get_mut(&check_back.producer) else { return };
        backlog.sending_bytes -= weight(check_back);
        while backlog.sending_bytes < MAX_SENDING_BYTES
            && let Some(next) = backlog.waiting.pop_front()
        {
            backlog.sending_bytes += weight(next);
            self.admitted.push_back(next);
        }
        if backlog.sending_bytes == 0 {
            self.by_producer.remove(&check_back.producer);
        }
    }

    /// Takes out all that wait for `producer`.
    pub(super) fn take_waiting(&mut self, producer: ConnectionId) -> VecDeque<CheckBack> {
        self.by_producer.get_mut(&producer).map(|backlog| mem::take(&mut backlog.waiting)).unwrap_or_default()
    }
}

fn weight(check_back: CheckBack) -> usize {
    check_back.bytes.max(MIN_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to(producer: u64, transaction: u64, bytes: usize) -> CheckBack {
        CheckBack { transaction, producer: ConnectionId(producer), bytes }
    }

    #[test]
    fn a_full_producer_holds_up_only_its_own_check_backs_and_gets_them_in_order() {
        let mut backlogs = Backlogs::default();
        let [large, second, third, other] = [to(1, 0, 4 << 20), to(1, 1, 100), to(1, 2, 100), to(2, 3, 100)];
        assert_eq!([large, second, third, other].map(|it| backlogs.admit(it)), [true, false, false, true]);
        assert_eq!(backlogs.pop_admitted(), None);
        backlogs.release(large);
        assert_eq!([(); 3].map(|()| backlogs.pop_admitted()), [Some(second), Some(third), None]);
        [second, third, other].into_iter().for_each(|it| backlogs.release(it));
        assert!(backlogs.by_producer.is_empty());
    }
}
