//! Records whose store time lies in the future, because the clock was ahead then or is behind now.
//!
//! By their store times they would hold back their whole lane. But they were stored before the next record that has a
//! plausible time, and before the lane last grew. That gives the latest instant at which they are due, which is never
//! early, whichever of the two clocks was right.

use super::{State, read_from};
use crate::Instant;
use crate::broker::Broker;
use crate::broker::clock::{Alarm, between, is_in_future};
use crate::storage::{Error, Page, StoredRecords};

/// Such records, one after the other from the head of a lane.
#[derive(Clone, Copy)]
pub(super) struct FutureRecords {
    /// The offset after the last of them.
    pub(super) end: u64,
    /// What the clock said when they were found.
    pub(super) found_ms: i64,
    last_store_ms: i64,
    last_due: Instant,
}

impl FutureRecords {
    /// When the one stored at `store_ms` is due. Their times are wrong, but the distances between them are not.
    pub(super) fn due(self, store_ms: i64) -> Instant {
        let lead = between(store_ms, self.last_store_ms);
        Instant::START + self.last_due.duration_since(Instant::START).saturating_sub(lead)
    }
}

impl Broker {
    /// Reads on from `offset` to the end of the future records, of which the last so far has `last_store_ms`.
    pub(super) fn find_future_records(&mut self, index: usize, offset: u64, mut last_store_ms: i64) {
        let lane = &mut self.lanes.lanes[index];
        lane.state = State::Reading;
        let read = read_from(lane.queue.clone(), offset);
        self.fetch(read, move |broker, page: Result<Page, Error>| {
            let Ok(page) = page else { return broker.rest_lane(index) };
            let (now, lane) = (broker.now, &mut broker.lanes.lanes[index]);
            let mut plausible = None;
            for record in StoredRecords::new(&page.records) {
                if !is_in_future(record.store_time(), now.unix_ms) {
                    plausible = Some(record);
                    break;
                }
                last_store_ms = record.store_time();
            }
            let (end, last_due) = match plausible {
                Some(next) => {
                    (next.queue_offset(), Alarm::new(now, next.store_time().saturating_add(lane.delay_ms)).expected)
                }
                None if page.bounds.contains(page.next_offset) => {
                    return broker.find_future_records(index, page.next_offset, last_store_ms);
                }
                None => (page.next_offset, lane.grew_at + between(0, lane.delay_ms)),
            };
            lane.future = Some(FutureRecords { end, found_ms: now.unix_ms, last_store_ms, last_due });
            broker.read_lane(index);
        });
    }
}
