//! One question to the brokers' index of keys.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::FoundMessage;
use super::found::records;
use super::reader::Items;
use crate::admin::cluster::readable;
use crate::admin::plan::{Answer, Peer};
use crate::admin::{AdminError, AdminErrorKind, Plan};
use crate::remoting::Request;
use crate::route::excerpt;
use crate::wire::commands::{QueryMessageRequest, TopicRoute};
use crate::wire::{RequestCode, ResponseCode};

/// The most that a broker returns for one key.
const MAX_ANSWER_COUNT: usize = 64;
/// Ogive's broker also stops before an answer outgrows its frame. One of this size may have been stopped so.
const LARGE_ANSWER_BYTES: usize = 1 << 20;

/// The newest records that one broker has under a key. Apache compares only hashes, so some may not have that key.
pub(super) struct IndexAnswer {
    pub items: Items,
    /// Whether the broker may have older ones too.
    pub is_full: bool,
}

/// Asks each broker of a topic. Apache rounds store times down by up to a second before it compares them with `times`.
pub(super) fn ask_index(
    route: &TopicRoute,
    topic: &str,
    key: &str,
    times: RangeInclusive<i64>,
) -> Plan<Vec<IndexAnswer>> {
    let (begin_ms, end_ms) = times.into_inner();
    let max_count = MAX_ANSWER_COUNT as i32;
    let header = QueryMessageRequest { topic, key, max_count, begin_ms, end_ms, by_unique_key: None };
    let request = Request::new(RequestCode::QUERY_MESSAGE, &header);
    let ask = |broker: Peer| {
        broker.ask(request.clone()).try_map(|answer| {
            let items = messages_in(&answer, ResponseCode::QUERY_NOT_FOUND)?;
            let is_full = items.len() >= MAX_ANSWER_COUNT || answer.response()?.body.len() >= LARGE_ANSWER_BYTES;
            Ok(IndexAnswer { items, is_full })
        })
    };
    Plan::all(readable(&route.brokers).map(ask))
}

pub(super) fn check_key(key: &str) -> Result<(), AdminError> {
    if key.is_empty() {
        return Err(AdminError::new(AdminErrorKind::InvalidInput, "an empty key or id names no message"));
    }
    Ok(())
}

/// The messages in the answer to a look-up. The code `not_found` says that there are none.
pub(super) fn messages_in(answer: &Answer, not_found: ResponseCode) -> Result<Items, AdminError> {
    // Apache 4.x denies access with code 1, which is also how it says that an offset holds nothing.
    let is_denied = answer.outcome.as_ref().is_ok_and(|frame| excerpt(&frame.remark).contains("AclException"));
    if answer.code() == Some(not_found) && !is_denied {
        return Ok(Vec::new());
    }
    let records = records(&answer.peer, &answer.frame()?.body);
    Ok(records.map(|record| Ok(FoundMessage::new(&answer.peer, &record?))).collect())
}

/// Messages and damaged records that look-ups have brought, in any order.
#[derive(Default)]
pub(super) struct Findings {
    pub messages: Vec<FoundMessage>,
    pub damaged: Vec<AdminError>,
}

impl Findings {
    pub(super) fn add(&mut self, items: Items, is_wanted: impl Fn(&FoundMessage) -> bool) {
        for item in items {
            match item {
                Ok(message) if is_wanted(&message) => self.messages.push(message),
                Err(damage) if !self.damaged.contains(&damage) => self.damaged.push(damage),
                Ok(_) | Err(_) => {}
            }
        }
    }

    /// Puts the oldest first, and leaves one of each.
    pub(super) fn sort(&mut self) {
        self.messages.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        // A key that a message lists twice is indexed twice.
        self.messages.dedup();
    }

    /// The messages, oldest first. Damage is an error only if there is no message to report it with.
    pub(super) fn into_list(mut self) -> Result<Vec<FoundMessage>, AdminError> {
        self.sort();
        let Self { mut messages, mut damaged } = self;
        if messages.is_empty() && !damaged.is_empty() {
            return Err(damaged.swap_remove(0));
        }
        for message in &mut messages {
            message.damaged_records.clone_from(&damaged);
        }
        Ok(messages)
    }
}
