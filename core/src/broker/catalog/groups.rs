//! The settings of the consumer groups that the broker knows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::mem;

use serde::Serialize;

use super::recent::remove_last_change;
use super::{Change, SharedMap};
use crate::broker::common::Refusal;
use crate::broker::config::BrokerConfig;
use crate::message::name;
use crate::wire::commands::{DataVersion, GroupConfig, GroupTable, OtherFields};
use crate::wire::{Permissions, ResponseCode};

/// The groups that Apache's tools consume in.
const BUILT_IN: [&str; 2] = ["TOOLS_CONSUMER", "SELF_TEST_C_GROUP"];
/// Such a group is created on first use, whatever the settings say.
pub(crate) const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

pub(crate) struct Groups {
    table: Table,
    max_count: usize,
    auto_create: bool,
    /// Whether the table has changed in a way that `changed_names` does not tell.
    has_changed: bool,
    changed_names: BTreeSet<String>,
}

/// A [`GroupTable`] whose clone is a cheap snapshot.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Table {
    #[serde(rename = "dataVersion")]
    pub(super) version: DataVersion,
    #[serde(rename = "subscriptionGroupTable")]
    groups: SharedMap<GroupConfig>,
    #[serde(rename = "forbiddenTable", skip_serializing_if = "BTreeMap::is_empty")]
    forbidden: Arc<BTreeMap<String, BTreeMap<String, Permissions>>>,
    #[serde(flatten)]
    other: OtherFields,
}

impl Groups {
    pub(super) fn new(config: &BrokerConfig, table: GroupTable) -> Self {
        Self {
            table: with_built_in(table),
            max_count: config.max_groups as usize,
            auto_create: config.auto_create_groups,
            has_changed: false,
            changed_names: BTreeSet::new(),
        }
    }

    pub(super) fn reconfigure(&mut self, config: &BrokerConfig) {
        self.max_count = config.max_groups as usize;
        self.auto_create = config.auto_create_groups;
    }

    pub(crate) fn get(&self, group: &str) -> Option<&GroupConfig> {
        self.table.groups.get(group)
    }

    /// The group, or code 26.
    pub(crate) fn require(&self, group: &str) -> Result<&GroupConfig, Refusal> {
        name::check_group(group)?;
        self.get(group).ok_or_else(|| missing(group, "create it with `mqadmin updateSubGroup`"))
    }

    /// The group, which is created if the settings allow it, or code 26.
    pub(crate) fn ensure(&mut self, now_ms: i64, group: &str) -> Result<&GroupConfig, Refusal> {
        if self.get(group).is_none() {
            name::check_group(group)?;
            if self.auto_create || group.starts_with(SYSTEM_GROUP_PREFIX) {
                self.put(now_ms, GroupConfig::new(group))?;
            }
        }
        let advice = "create it with `mqadmin updateSubGroup`, or set autoCreateSubscriptionGroup";
        self.get(group).ok_or_else(|| missing(group, advice))
    }

    /// Whether the `forbiddenTable` of Apache 5 keeps `group` from reading `topic`.
    pub(crate) fn is_forbidden(&self, group: &str, topic: &str) -> bool {
        let forbidden = self.table.forbidden.get(group).and_then(|topics| topics.get(topic));
        forbidden.is_some_and(|forbidden| forbidden.contains(Permissions::READ))
    }

    /// Creates or changes a group.
    pub(crate) fn put(&mut self, now_ms: i64, group: GroupConfig) -> Result<(), Refusal> {
        name::check_group(&group.name)?;
        if self.get(&group.name).is_none() {
            self.check_room(&group.name, 0)?;
        }
        self.note_change(now_ms, &group.name);
        self.table.groups.insert(group.name.clone(), group);
        Ok(())
    }

    /// Creates or changes all of `groups`, or none.
    pub(crate) fn put_all(&mut self, now_ms: i64, groups: Vec<GroupConfig>) -> Result<(), Refusal> {
        groups.iter().try_for_each(|group| name::check_group(&group.name))?;
        let new = BTreeSet::from_iter(groups.iter().map(|group| &*group.name).filter(|name| self.get(name).is_none()));
        new.iter().enumerate().try_for_each(|(index, name)| self.check_room(name, index))?;
        groups.into_iter().try_for_each(|group| self.put(now_ms, group))
    }

    pub(crate) fn remove(&mut self, now_ms: i64, group: &str) {
        self.table.groups.remove(group);
        Arc::make_mut(&mut self.table.forbidden).remove(group);
        self.note_change(now_ms, group);
    }

    pub(super) fn len(&self) -> usize {
        self.table.groups.len()
    }

    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    pub(super) fn adopt(&mut self, table: GroupTable) {
        let table = with_built_in(table);
        self.has_changed |= self.table != table;
        self.table = table;
    }

    pub(super) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }

    /// The present state of a group that has changed since it was last returned.
    pub(super) fn pop_changed(&mut self) -> Option<Change> {
        let name = self.changed_names.pop_first()?;
        Some(self.get(&name).cloned().map_or(Change::GroupDeleted(name), Change::Group))
    }

    /// Refuses a new `group` that would be one too many after `other_count` other new ones.
    fn check_room(&self, group: &str, other_count: usize) -> Result<(), Refusal> {
        let limit = self.max_count;
        if self.table.groups.len() + other_count >= limit {
            return Err(missing(group, format_args!("it has its limit of {limit} groups (maxGroupNums)")));
        }
        Ok(())
    }

    fn note_change(&mut self, now_ms: i64, group: &str) {
        self.changed_names.insert(group.into());
        self.table.version.advance(now_ms);
    }
}

fn with_built_in(mut table: GroupTable) -> Table {
    for group in BUILT_IN {
        table.groups.entry(group.into()).or_insert_with(|| GroupConfig::new(group));
    }
    remove_last_change(&mut table.other);
    let GroupTable { version, groups, forbidden, other } = table;
    Table { version, groups: groups.into(), forbidden: forbidden.into(), other }
}

fn missing(group: &str, advice: impl Display) -> Refusal {
    let remark = format_args!("the broker has no consumer group {group:?}: {advice}");
    Refusal::new(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, remark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_auto_creation_only_system_groups_appear() {
        let mut groups = Groups::new(&BrokerConfig::default().with_auto_create_groups(false), GroupTable::default());
        assert_eq!(groups.ensure(0, "g").unwrap_err().code(), ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST);
        assert_eq!(groups.pop_changed(), None);
        assert!(groups.ensure(0, "CID_RMQ_SYS_X").is_ok() && groups.pop_changed().is_some());
    }
}
