//! When the message at an offset was stored.

use core::ops::Range;

use super::plan::Peer;
use super::{AdminError, Plan, queue};
use crate::message::Record;
use crate::wire::Queue;

/// A time in the year 2109, which no message has.
const FAR_FUTURE_MS: i64 = 1 << 42;

/// Gives Unix milliseconds. `end` is the end of the queue, and lies past `offset`.
///
/// The message is pulled. That is refused for a hidden queue, a topic that may not be read and an account with few
/// rights, and then its time is searched for.
pub(super) fn of_message(broker: Peer, queue: Queue, offset: u64, end: u64) -> Plan<i64> {
    queue::peek(&broker, &queue, offset, 1).then(move |answer| {
        let record = answer.frame().and_then(|frame| {
            Record::parse_unchecked(&frame.body).map(|(record, _)| record).map_err(|error| answer.malformed(error))
        });
        match record {
            Ok(record) => Ok(Plan::done(record.store_ms)),
            Err(error) if answer.response()?.head.is_from_apache_4() => Err(error),
            Err(error) => Ok(Search { broker, queue, offset }.start(end, error)),
        }
    })
}

/// A binary search for the latest time from which the first message is not past `offset`.
struct Search {
    broker: Peer,
    queue: Queue,
    offset: u64,
}

impl Search {
    fn start(self, end: u64, pull_error: AdminError) -> Plan<i64> {
        // Early releases of 5.x give the message nearest to a time, as 4.x does, and the search would go wrong. They
        // are known by never giving the end.
        queue::first_from(&self.broker, &self.queue, FAR_FUTURE_MS)
            .then(move |found| if found < end { Err(pull_error) } else { Ok(self.narrow(0..FAR_FUTURE_MS)) })
    }

    fn narrow(self, times: Range<i64>) -> Plan<i64> {
        let middle = times.start.midpoint(times.end);
        if middle == times.start {
            return Plan::done(middle);
        }
        queue::first_from(&self.broker, &self.queue, middle).then(move |found| {
            let half = if found <= self.offset { middle..times.end } else { times.start..middle };
            Ok(self.narrow(half))
        })
    }
}
