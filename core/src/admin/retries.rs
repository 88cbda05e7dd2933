//! The messages that a group has failed and will get again.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::plan::Peer;
use super::{AdminError, Plan, QueueLag, delayed, lag};
use crate::message::name::RETRY_PREFIX;

/// How many messages a group has failed and will get again. A count that is not known says why.
///
/// An orderly consumer retries in place, so its failed message is part of the lag of its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// Those that wait out their delay. No queue's lag shows them.
    ///
    /// Apache's broker keeps no such count, so there all delayed messages are read: at most 50,000 or 64 MiB on each
    /// broker. Those that wait for a timer of 5.x are not seen.
    pub waiting: Result<u64, AdminError>,
    /// Those whose delay is over, which is the lag of the retry topic.
    pub due: Result<u64, AdminError>,
}

impl Retries {
    /// Counts them on one broker. `waiting` is what the broker has told, and `lags` are those known already.
    pub(super) fn count(broker: &Peer, group: &str, waiting: Option<u64>, lags: &[QueueLag]) -> Plan<Self> {
        let topic = format!("{RETRY_PREFIX}{group}");
        let waiting = waiting.map_or_else(|| delayed::count(broker, &topic), Plan::done);
        let listed: Vec<_> = lags.iter().filter(|it| *it.queue.topic == topic).cloned().collect();
        // A group that has never read its retry topic has no offset there, so it must be asked for by name.
        let lags = if listed.is_empty() {
            lag::lag_on_broker(broker.clone(), String::from(group), Some(&topic))
        } else {
            Plan::done(listed)
        };
        let due = lags.map(|lags| lag::total(lags.iter().map(|it| it.lag)));
        waiting.into_result().zip(due.into_result()).map(|(waiting, due)| Self { waiting, due })
    }

    /// Adds up the counts of several brokers.
    pub(super) fn total(all: impl IntoIterator<Item = Self>) -> Self {
        let (waiting, due): (Vec<_>, Vec<_>) = all.into_iter().map(|it| (it.waiting, it.due)).unzip();
        Self { waiting: total_if_known(waiting), due: total_if_known(due) }
    }
}

/// The sum, or the reason for the first count that is not known.
pub(super) fn total_if_known(counts: impl IntoIterator<Item = Result<u64, AdminError>>) -> Result<u64, AdminError> {
    counts.into_iter().collect::<Result<Vec<_>, _>>().map(lag::total)
}
