//! The settings of the consumer groups that the broker knows.

use super::documents::Document;
use super::{Broker, Refusal};
use crate::message::name;
use crate::wire::commands::{GroupConfig, GroupTable};
use crate::wire::{Permissions, ResponseCode};

/// The groups that Apache's tools consume in.
const BUILT_IN: [&str; 2] = ["TOOLS_CONSUMER", "SELF_TEST_C_GROUP"];
/// Such a group is created on first use, whatever the settings say.
pub(super) const SYSTEM_PREFIX: &str = "CID_RMQ_SYS_";

pub(super) struct Groups(GroupTable);

impl Groups {
    pub(super) fn new(mut table: GroupTable) -> Self {
        for group in BUILT_IN {
            table.groups.entry(group.into()).or_insert_with(|| GroupConfig::new(group));
        }
        Self(table)
    }

    pub(super) fn table(&self) -> &GroupTable {
        &self.0
    }

    pub(super) fn get(&self, group: &str) -> Option<&GroupConfig> {
        self.0.groups.get(group)
    }

    pub(super) fn is_barred_from(&self, group: &str, topic: &str) -> bool {
        let forbidden = self.0.forbidden.get(group).and_then(|topics| topics.get(topic));
        forbidden.is_some_and(|forbidden| forbidden.contains(Permissions::READ))
    }

    /// The group, or code 26.
    pub(super) fn require(&self, group: &str) -> Result<&GroupConfig, Refusal> {
        name::check_group(group)?;
        self.get(group).ok_or_else(|| missing(group, "create it with `mqadmin updateSubGroup`"))
    }
}

impl Broker {
    /// Creates or changes a group, and saves it.
    pub(super) fn put_group(&mut self, group: GroupConfig) -> Result<(), Refusal> {
        name::check_group(&group.name)?;
        let limit = self.config.max_groups;
        if self.groups.get(&group.name).is_none() && self.groups.0.groups.len() >= limit as usize {
            return Err(missing(&group.name, format_args!("it has its limit of {limit} groups (maxGroupNums)")));
        }
        self.groups.0.groups.insert(group.name.clone(), group);
        self.groups_changed();
        Ok(())
    }

    pub(super) fn remove_group(&mut self, group: &str) {
        self.groups.0.groups.remove(group);
        self.groups.0.forbidden.remove(group);
        self.groups_changed();
    }

    /// The group, which is created if the settings allow it, or code 26.
    pub(super) fn ensure_group(&mut self, group: &str) -> Result<&GroupConfig, Refusal> {
        if self.groups.get(group).is_none() {
            name::check_group(group)?;
            if self.config.auto_create_groups || group.starts_with(SYSTEM_PREFIX) {
                self.put_group(GroupConfig::new(group))?;
            }
        }
        let advice = "create it with `mqadmin updateSubGroup`, or set autoCreateSubscriptionGroup";
        self.groups.get(group).ok_or_else(|| missing(group, advice))
    }

    fn groups_changed(&mut self) {
        self.groups.0.version.advance(self.now.unix_ms);
        self.documents.save_now(Document::Groups);
    }
}

fn missing(group: &str, advice: impl core::fmt::Display) -> Refusal {
    let remark = format_args!("the broker has no consumer group {group:?}: {advice}");
    Refusal::new(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, remark)
}
