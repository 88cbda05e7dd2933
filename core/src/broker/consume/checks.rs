//! The checks and limits that pulls and POPs share.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::Consume;
use crate::broker::clients::SharedFilter;
use crate::broker::common::Refusal;
use crate::filter::Filter;
use crate::message::{Properties, Record};
use crate::wire::commands::TopicConfig;
use crate::wire::{Permissions, ResponseCode};

/// The longest that a request is held: well within the time after which a silent connection is closed.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);
/// A queue is young while its first message is among the log's newest so many bytes. A new group starts a young queue
/// at 0 even if it asks for the end, and so misses nothing that was sent while it was starting. Apache draws the line
/// at 40% of the machine's memory.
pub(super) const YOUNG_BYTES: u64 = 4 << 30;

impl Consume<'_> {
    /// Checks the settings of the broker, the group and the topic. The group is created if it may be.
    pub(super) fn check_readable(&mut self, group: &str, topic: &str) -> Result<&TopicConfig, Refusal> {
        if !self.env.allows(Permissions::READ) {
            return Err(Refusal::forbidden("the broker is write-only (brokerPermission)"));
        }
        if !self.catalog.groups.ensure(self.env.now.unix_ms, group)?.may_consume {
            return Err(Refusal::forbidden(format_args!("the group {group:?} may not consume (consumeEnable)")));
        }
        if self.catalog.groups.is_forbidden(group, topic) {
            let remark = format_args!("the group {group:?} may not read {topic:?} (forbiddenTable)");
            return Err(Refusal::forbidden(remark));
        }
        let config = self.catalog.topics.require(topic)?;
        if !config.permissions.contains(Permissions::READ) {
            return Err(Refusal::forbidden(format_args!("the topic {topic:?} may not be read")));
        }
        Ok(config)
    }

    /// In controller mode a slave sends consumers to the master, unless it may serve them and knows what is confirmed.
    pub(crate) fn check_serves_pulls(&self) -> Result<(), Refusal> {
        let config = &self.env.config;
        if !config.is_controller_mode()
            || config.replication.slave_reads && self.log.queues().is_readable_part_confirmed()
        {
            return Ok(());
        }
        self.log.role().check_master(ResponseCode::SYSTEM_BUSY)
    }

    pub(super) fn check_filter(&self, filter: &SharedFilter) -> Result<(), Refusal> {
        if filter.is_sql() && !self.env.config.sql_filters {
            return Err(Refusal::error("the broker does not filter by SQL92; set enablePropertyFilter"));
        }
        let limit = self.env.config.max_filter_depth;
        if filter.depth() > limit as usize {
            let remark = format_args!("the filter is nested more than {limit} levels deep (maxFilterDepth)");
            return Err(Refusal::new(ResponseCode::SUBSCRIPTION_PARSE_FAILED, remark));
        }
        Ok(())
    }
}

/// Whether `filter` takes a stored record. Unlike the store, it compares tags and not their hashes.
pub(super) fn passes(filter: &Filter, stored: &[u8]) -> bool {
    if !filter.is_sql() && filter.tag_codes().is_none() {
        return true;
    }
    let Ok((record, _)) = Record::parse_unchecked(stored) else { return false };
    if !filter.is_sql() {
        return filter.matches(|name| record.properties.get(name));
    }
    // A condition may ask for thousands of names, and each lookup would scan them all.
    let text = record.properties.to_text();
    let properties: BTreeMap<_, _> = Properties::new(&*text).iter().collect();
    filter.matches(|name| properties.get(name).copied())
}
