//! Finds groups whose members do not subscribe alike.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::check::{Check, MAX_CHECKED, Stage};
use crate::admin::members::{self, Statuses};
use crate::admin::plan::Peer;
use crate::admin::{Plan, topic};
use crate::client::Namespace;

const STAGE: Stage = Stage::Consumers;

/// Checks the groups of a topic.
pub(super) fn check_topic(brokers: Vec<Peer>, topic: &str) -> Plan<Vec<Check>> {
    let lists = Plan::all(brokers.iter().map(|broker| topic::groups(broker, topic)));
    let checks = lists.then(|lists| Ok(check_groups(brokers, lists.into_iter().flatten().collect())));
    STAGE.warn_on_error(checks, "the topic's groups")
}

/// Checks the groups of a namespace.
pub(super) fn check_all(brokers: Vec<Peer>, namespace: Namespace) -> Plan<Vec<Check>> {
    let checks = Plan::list_groups().then(move |groups| {
        let own = groups.into_iter().filter(|group| !group.is_system && group.is_in(&namespace));
        Ok(check_groups(brokers, own.map(|group| group.name).collect()))
    });
    STAGE.warn_on_error(checks, "the groups")
}

fn check_groups(brokers: Vec<Peer>, groups: BTreeSet<String>) -> Plan<Vec<Check>> {
    let too_many = STAGE.warn_if_too_many(groups.len(), "groups");
    let checks = Plan::in_turns(groups.into_iter().take(MAX_CHECKED).map(|group| check_group(&brokers, group)));
    checks.map(|checks| checks.into_iter().flatten().chain(too_many).collect())
}

fn check_group(brokers: &[Peer], group: String) -> Plan<Vec<Check>> {
    let what = format!("the group {group:?}");
    let checks = members::connected(brokers, &group)
        .then(|connected| Ok(members::statuses(&group, &connected).map(move |statuses| judge(&group, &statuses))));
    STAGE.warn_on_error(checks, &what)
}

fn judge(group: &str, statuses: &Statuses) -> Vec<Check> {
    let conflicts = members::conflicts(statuses).into_iter().map(|conflict| {
        let advice = "Give every member the same topics and filters, or give each kind of consumer a group of its own.";
        STAGE.warn(format!("in the group {group:?}, {conflict}"), advice)
    });
    let silent = statuses.values().filter_map(|status| status.as_ref().err()).map(|error| {
        let advice = "Its subscriptions could not be compared. If its process hangs, its queues are not being read.";
        STAGE.warn(format!("in the group {group:?}, {error}"), advice)
    });
    let mut checks: Vec<_> = conflicts.chain(silent).collect();
    if checks.is_empty() && statuses.len() > 1 {
        checks.push(STAGE.pass(format!("the {} members of the group {group:?} subscribe alike", statuses.len())));
    }
    checks
}
