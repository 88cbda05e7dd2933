//! Figures for metrics and for tests.

use alloc::string::String;
use core::time::Duration;

use crate::remoting::LimitCloses;

/// What a broker has done since it started, and what it has in hand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests received.
    pub requests: u64,
    /// Requests turned down.
    pub refusals: u64,
    /// Those among them that were turned down as busy.
    pub busy_refusals: u64,
    /// Messages stored for producers.
    pub messages_in: u64,
    /// The size of their records.
    pub bytes_in: u64,
    /// How long their sends took, from arrival to answer.
    pub send_latencies: Latencies,
    /// Messages handed to consumers.
    pub messages_out: u64,
    /// The size of their records.
    pub bytes_out: u64,
    /// Messages sent back to come again.
    pub retries: u64,
    /// Popped messages that were handed out again, because their invisible time had ended.
    pub redeliveries: u64,
    /// Messages put in a dead-letter topic.
    pub dead_letters: u64,
    /// Delayed messages moved on: to their topic or, for a timer, to a shorter wait.
    pub delayed_copies: u64,
    /// Delayed and transactional messages that were dropped because their topic had been deleted.
    pub dropped_with_topic: u64,
    /// Timer messages that were dropped because they had been cancelled.
    pub cancelled_timers: u64,
    /// Transactions committed.
    pub commits: u64,
    /// Transactions rolled back.
    pub rollbacks: u64,
    /// Transactions that ended without a decision.
    pub undecided_transactions: u64,
    /// Check-backs that a socket has taken.
    pub check_backs: u64,
    /// Requests and syncs that the store failed.
    pub storage_failures: u64,
    /// Damaged records that readers have passed over. One that many readers meet counts once.
    pub bad_records: u64,
    /// Jumps of the Unix clock by over two seconds, either way.
    pub clock_jumps: u64,
    /// Connections that were closed at a limit.
    pub limit_closes: LimitCloses,
    /// Connections that are open now, those to name servers included.
    pub connections: usize,
    /// Appends that wait for the store now.
    pub pending_appends: usize,
    /// Reads that wait for the store now.
    pub pending_reads: usize,
    /// Pulls that wait for a message now.
    pub parked_pulls: usize,
    /// POPs that wait for a message now.
    pub held_pops: usize,
    /// Popped messages that are not acknowledged yet.
    pub in_flight_messages: usize,
    /// Transactions that are open now.
    pub open_transactions: usize,
    /// Cancellations of timers that are kept now. Each is kept until a little after its timer was due.
    pub timer_cancellations: usize,
    /// The bytes that are held for clients now. `maxTotalBufferSize` limits them.
    pub client_bytes: usize,
}

/// A histogram whose buckets end at 16 µs and then at each fourfold, up to 17 s.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    counts: [u64; Self::BOUND_COUNT + 1],
    sum: Duration,
}

impl Latencies {
    const BOUND_COUNT: usize = 11;

    /// Each bucket's upper bound, which the last lacks, and how many fell in it and in no earlier one.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        Self::bounds().map(Some).chain([None]).zip(self.counts)
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    pub(crate) fn record(&mut self, latency: Duration) {
        self.counts[Self::bounds().take_while(|&bound| bound < latency).count()] += 1;
        self.sum = self.sum.saturating_add(latency);
    }

    fn bounds() -> impl Iterator<Item = Duration> {
        (0..Self::BOUND_COUNT).map(|index| Duration::from_micros(16 << (2 * index)))
    }
}

/// How far one group has come in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The group.
    pub group: &'a str,
    /// The queue's topic.
    pub topic: &'a str,
    /// The queue's number.
    pub queue_id: u32,
    /// The offset that the group has committed.
    pub offset: u64,
    /// How many messages the queue holds from there on, less those that POP consumers have acknowledged.
    pub lag: u64,
}

/// What waits for one group on one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupLag {
    /// The group.
    pub group: String,
    /// How many members are connected.
    pub member_count: usize,
    /// How many messages it has yet to finish, in all topics.
    pub lag: u64,
    /// How many of those POP consumers have been given and have not acknowledged.
    pub in_flight: u64,
    /// The age of the oldest message in its lag. It is looked up in the 10,000 queues with the greatest lag of all
    /// groups.
    pub oldest_waiting: Option<Duration>,
    /// How many messages that it has failed on wait out the delay before a retry. A slave does not know, nor does a
    /// broker that is still counting after its start.
    pub waiting_retries: Option<u64>,
    /// How many of its dead letters have been neither redriven nor purged.
    pub dead_letters: u64,
}
