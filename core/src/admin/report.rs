//! All that waits for a group: the lag of each queue with its owner and its age, the retries and the dead letters.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::group::Lookup;
use super::members::Statuses;
use super::operation::strip_topics;
use super::plan::Peer;
use super::retries::total_if_known;
use super::{
    AdminError, AdminErrorKind, Operation, Plan, QueueLag, Retries, SubscriptionConflict, group, lag, members,
    store_time, topic,
};
use crate::wire::Queue;
use crate::wire::commands::ConsumeStats;

/// All that waits for a group. A figure that could not be learnt is an error that says why, and never 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LagReport {
    /// Its queues on the brokers that answered, in order. Those of its retry topic are among them.
    pub queues: Vec<QueueReport>,
    /// Its failed messages that it will get again, from all of its topics.
    pub retries: Retries,
    /// How many of its dead letters have been neither redriven nor purged.
    pub dead_letters: Result<u64, AdminError>,
    /// The topics on which its members disagree. Brokers may leave such a topic out of `queues`.
    pub conflicts: Vec<SubscriptionConflict>,
    /// One error for each broker whose queues are missing.
    pub failed_brokers: Vec<AdminError>,
}

/// One queue in a [`LagReport`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReport {
    /// The queue, and how far the group has come in it.
    pub progress: QueueLag,
    /// When the offsets were read, in Unix milliseconds by this client's clock.
    pub measured_ms: i64,
    /// The client ids of the members that say they read it. There are several in a broadcasting group, and for a moment
    /// while a queue changes hands. It is an error if none says so and a member did not answer within 3 s.
    pub owners: Result<Vec<String>, AdminError>,
    /// When the oldest message that waits was stored, in Unix milliseconds. It is `None` if none waits.
    pub oldest_stored_ms: Result<Option<i64>, AdminError>,
}

/// How fast a queue has filled and emptied between two reports.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// Messages stored per second.
    pub in_per_second: f64,
    /// Messages committed per second.
    pub out_per_second: f64,
}

impl LagReport {
    /// The lag of all its queues, unless a broker's are missing.
    pub fn total_lag(&self) -> Result<u64, AdminError> {
        let missing = self.failed_brokers.iter().cloned().map(Err);
        total_if_known(missing.chain(self.queues.iter().map(|queue| Ok(queue.progress.lag))))
    }
}

impl QueueReport {
    /// How long the oldest waiting message had waited at the time of the report. A difference between the broker's clock
    /// and this client's shows in it.
    pub fn oldest_waiting_age(&self) -> Result<Option<Duration>, AdminError> {
        let age = |stored_ms| Duration::from_millis(self.measured_ms.saturating_sub(stored_ms).try_into().unwrap_or(0));
        self.oldest_stored_ms.clone().map(|stored_ms| stored_ms.map(age))
    }

    /// The rates since an `earlier` report of the same queue. There are none if no time has passed or an offset has gone
    /// back, as after a reset.
    pub fn rates_since(&self, earlier: &Self) -> Option<Rates> {
        let elapsed_ms = self.measured_ms.checked_sub(earlier.measured_ms).filter(|&elapsed| elapsed > 0)?;
        let rate = |now: u64, before: u64| Some(now.checked_sub(before)? as f64 * 1000.0 / elapsed_ms as f64);
        Some(Rates {
            in_per_second: rate(self.progress.end, earlier.progress.end)?,
            out_per_second: rate(self.progress.committed, earlier.progress.committed)?,
        })
    }
}

impl Operation<LagReport> {
    /// Reports all that waits for a group: in one topic or in all in which it has offsets, and as retries and dead
    /// letters. It fails only if no broker that knows the group answers.
    pub fn lag_report(group: &str, topic: Option<&str>) -> Self {
        let group = String::from(group);
        let topic = topic.map(String::from);
        Self::new(move |namespace| {
            let topic = topic.map(|topic| namespace.add_to(&topic).into());
            report(namespace.add_to(&group).into(), topic).map(move |mut report| {
                report.queues = strip_topics(&namespace, report.queues, |queue| &mut queue.progress.queue);
                for conflict in &mut report.conflicts {
                    conflict.topic = namespace.strip_from(&conflict.topic).into();
                }
                report
            })
        })
    }
}

/// What one broker adds to a report.
struct Part {
    broker: Peer,
    knows_group: bool,
    /// Their owners are filled in later.
    queues: Vec<QueueReport>,
    retries: Retries,
}

fn report(group: String, topic: Option<String>) -> Plan<LagReport> {
    let topic_exists = topic.as_deref().map_or(Plan::done(()), |topic| topic::route(topic).map(drop));
    let brokers = group::all_brokers().try_map(|brokers| {
        let none = || AdminError::new(AdminErrorKind::Unreachable, "no broker is registered with the name server");
        if brokers.is_empty() { Err(none()) } else { Ok(brokers) }
    });
    brokers.zip(topic_exists).then(move |(brokers, ())| {
        let parts = Plan::all(brokers.into_iter().map(|broker| part(broker, &group, topic.as_deref()).into_result()));
        let dead_letters = Plan::count_dead_letters(&group).into_result();
        Ok(parts.zip(dead_letters).then(move |(results, dead_letters)| {
            let failed: Vec<_> = results.iter().filter_map(|result| result.as_ref().err().cloned()).collect();
            let parts: Vec<_> = results.into_iter().flatten().collect();
            if !parts.iter().any(|part| part.knows_group) {
                return Err(failed.into_iter().next().unwrap_or_else(|| group::unknown(&group)));
            }
            let connected = members::connected(parts.iter().map(|part| &part.broker), &group);
            let statuses = connected.then(move |connected| Ok(members::statuses(&group, &connected)));
            Ok(statuses.into_result().map(move |statuses| combine(parts, failed, dead_letters, &statuses)))
        }))
    })
}

fn part(broker: Peer, group: &str, topic: Option<&str>) -> Plan<Part> {
    let progress = broker.ask(group::progress_request(group, topic));
    let group = String::from(group);
    group::knows(broker.clone(), group.clone(), Lookup::MayCreate).zip(progress).then(move |(knows_group, answer)| {
        let stats: ConsumeStats = answer.json()?;
        let waiting_retries = if knows_group { stats.waiting_retries } else { Some(0) };
        Ok(lag::of_progress(&broker, &group, stats).then(move |lags| {
            let retries = Retries::count(&broker, &group, waiting_retries, &lags);
            let queues = Plan::in_turns(lags.into_iter().map(|lag| with_age(&broker, lag, answer.received_ms)));
            Ok(queues.zip(retries).map(move |(queues, retries)| Part { broker, knows_group, queues, retries }))
        }))
    })
}

fn with_age(broker: &Peer, progress: QueueLag, measured_ms: i64) -> Plan<QueueReport> {
    let oldest = match progress.first_waiting() {
        Some(offset) => store_time::of_message(broker.clone(), progress.queue.clone(), offset, progress.end).map(Some),
        None => Plan::done(None),
    };
    oldest.into_result().map(move |oldest_stored_ms| QueueReport {
        progress,
        measured_ms,
        owners: Ok(Vec::new()),
        oldest_stored_ms,
    })
}

fn combine(
    parts: Vec<Part>,
    failed_brokers: Vec<AdminError>,
    dead_letters: Result<u64, AdminError>,
    statuses: &Result<Statuses, AdminError>,
) -> LagReport {
    let missing = failed_brokers.iter().map(|error| Retries { waiting: Err(error.clone()), due: Err(error.clone()) });
    let retries = Retries::total(missing.chain(parts.iter().map(|part| part.retries.clone())));

    let mut queues: Vec<_> = parts.into_iter().flat_map(|part| part.queues).collect();
    queues.sort_by(|a, b| a.progress.queue.cmp(&b.progress.queue));
    for report in &mut queues {
        report.owners = statuses.as_ref().map_err(Clone::clone).and_then(|it| owners(it, &report.progress.queue));
    }
    let conflicts = statuses.as_ref().map(members::conflicts).unwrap_or_default();
    LagReport { queues, retries, dead_letters, conflicts, failed_brokers }
}

fn owners(statuses: &Statuses, queue: &Queue) -> Result<Vec<String>, AdminError> {
    let readers = statuses.iter().filter(|(_, status)| status.as_ref().is_ok_and(|it| it.queues.contains(queue)));
    let owners: Vec<_> = readers.map(|(client_id, _)| client_id.clone()).collect();
    match statuses.values().find_map(|status| status.as_ref().err()) {
        Some(silent) if owners.is_empty() => Err(silent.clone()),
        _ => Ok(owners),
    }
}
