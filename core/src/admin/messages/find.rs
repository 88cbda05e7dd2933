//! Finding stored messages by id or by key.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;

use bytes::Bytes;

use crate::admin::cluster::{cluster_info, readable};
use crate::admin::plan::{Answer, Peer};
use crate::admin::{AdminError, AdminErrorKind, Plan, topic};
use crate::message::{OffsetId, Record, decompress, property};
use crate::remoting::Request;
use crate::route::excerpt;
use crate::wire::commands::{QueryMessageRequest, ViewMessageRequest};
use crate::wire::{Queue, RequestCode, ResponseCode};

/// The most that a broker returns for one key.
const MAX_MATCHES: i32 = 64;
const MAX_BODY_BYTES: usize = 32 << 20;

/// A message as a broker holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundMessage {
    /// Its queue.
    pub queue: Queue,
    /// Its position there.
    pub queue_offset: u64,
    /// The id of this copy, which names its broker and its place in the log.
    pub offset_id: OffsetId,
    /// When the producer sent it, in Unix milliseconds.
    pub born_ms: i64,
    /// Where the producer sent it from.
    pub born_host: SocketAddr,
    /// When the broker stored it, in Unix milliseconds.
    pub store_ms: i64,
    /// How often consumers have sent it back.
    pub retries: u32,
    /// All its properties, RocketMQ's own included.
    pub properties: BTreeMap<String, String>,
    /// Its body, as the application wrote it unless `still_compressed`.
    pub body: Bytes,
    /// Whether the body could not be decompressed: it is damaged, over 32 MiB, or needs a Cargo feature.
    pub still_compressed: bool,
    /// One error for each damaged record that the search left out. Every message of one search has the same list.
    pub damaged_records: Vec<AdminError>,
}

impl FoundMessage {
    /// The id that producers and consumers show: its unique key, or without one, its offset id.
    pub fn id(&self) -> String {
        self.properties.get(property::UNIQUE_KEY).cloned().unwrap_or_else(|| self.offset_id.to_string())
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.properties.get(property::TAGS).map(String::as_str)
    }

    /// Its keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties.get(property::KEYS).into_iter().flat_map(|keys| keys.split(' ')).filter(|key| !key.is_empty())
    }
}

impl Plan<Vec<FoundMessage>> {
    pub(super) fn find_by_key(topic: &str, key: &str) -> Self {
        let wanted = String::from(key);
        search(topic, key, move |message| message.keys().any(|key| key == wanted))
    }

    pub(super) fn find_by_id(id: &str, topic: Option<&str>) -> Self {
        let offset_id = id.parse::<OffsetId>();
        let Some(topic) = topic else {
            let hint = |error| format!("{id:?} needs its topic to be looked up as a unique key: {error}");
            let invalid = |error| AdminError::new(AdminErrorKind::InvalidInput, hint(error));
            return Self::checked(|| offset_id.map(view).map_err(invalid));
        };
        let wanted = String::from(id);
        search(topic, id, move |message| message.id() == wanted).then(move |found| match offset_id {
            Ok(offset_id) if found.is_empty() => Ok(view(offset_id)),
            _ => Ok(Self::done(found)),
        })
    }
}

/// Apache's index compares hashes only, so it may return other messages too. `matches` filters them out.
fn search(topic: &str, key: &str, matches: impl Fn(&FoundMessage) -> bool + Send + 'static) -> Plan<Vec<FoundMessage>> {
    let header = QueryMessageRequest { topic, key, max_count: MAX_MATCHES, end_ms: i64::MAX, ..Default::default() };
    let request = Request::new(RequestCode::QUERY_MESSAGE, &header);
    let ask =
        move |broker: Peer| broker.ask(request.clone()).try_map(|it| messages(&it, ResponseCode::QUERY_NOT_FOUND));
    let found = Plan::checked(|| match key {
        "" => Err(AdminError::new(AdminErrorKind::InvalidInput, "an empty key or id names no message")),
        _ => Ok(topic::route(topic).then(|route| Ok(Plan::all(readable(&route.brokers).map(ask))))),
    });
    let topic = String::from(topic);
    found.try_map(move |records| {
        let mut found = select(records, |message| *message.queue.topic == topic && matches(message))?;
        found.sort_by_key(|message| (message.store_ms, message.queue.broker.clone(), message.offset_id.log_offset));
        // A key that a message lists twice is indexed twice.
        found.dedup();
        Ok(found)
    })
}

fn view(id: OffsetId) -> Plan<Vec<FoundMessage>> {
    let request =
        Request::new(RequestCode::VIEW_MESSAGE_BY_ID, &ViewMessageRequest { log_offset: id.log_offset, topic: None });
    let may_hold = move |address: &String| match address.parse::<SocketAddr>() {
        Ok(address) => address == id.host,
        // The broker's name for itself may stand for any IP address.
        Err(_) => address.ends_with(&format!(":{}", id.host.port())),
    };
    let found = cluster_info().then(move |info| {
        let holders = info.brokers.values().filter(|broker| broker.addresses.values().any(may_hold));
        let ask = |broker: Peer| broker.ask(request.clone()).try_map(|it| messages(&it, ResponseCode::SYSTEM_ERROR));
        Ok(Plan::all(readable(holders).map(ask)))
    });
    found.try_map(move |records| select(records, |message| message.offset_id == id))
}

/// The records in one broker's answer, each as a message or as the reason why it cannot be read.
type Records = Vec<Result<FoundMessage, AdminError>>;

/// The sound messages that are wanted. Damage is an error only if there is no message to report it with.
fn select(records: Vec<Records>, is_wanted: impl Fn(&FoundMessage) -> bool) -> Result<Vec<FoundMessage>, AdminError> {
    let mut found = Vec::new();
    let mut damaged = Vec::new();
    for record in records.into_iter().flatten() {
        match record {
            Ok(message) if is_wanted(&message) => found.push(message),
            Ok(_) => {}
            Err(error) => damaged.push(error),
        }
    }
    if found.is_empty() && !damaged.is_empty() {
        return Err(damaged.swap_remove(0));
    }
    for message in &mut found {
        message.damaged_records.clone_from(&damaged);
    }
    Ok(found)
}

fn messages(answer: &Answer, not_found: ResponseCode) -> Result<Records, AdminError> {
    // Apache 4.x denies access with code 1, which is also how it says that an offset holds nothing.
    let is_denied = answer.outcome.as_ref().is_ok_and(|frame| excerpt(&frame.remark).contains("AclException"));
    if answer.code() == Some(not_found) && !is_denied {
        return Ok(Vec::new());
    }
    let records = &answer.frame()?.body;
    let message = |record: Record<'_>| {
        let stored = records.slice_ref(record.body);
        let body = decompress(stored.clone(), record.sys_flag, MAX_BODY_BYTES);
        FoundMessage {
            queue: Queue::new(record.topic, answer.peer.name(), record.queue_id),
            queue_offset: record.queue_offset,
            offset_id: record.offset_id(),
            born_ms: record.born_ms,
            born_host: record.born_host,
            store_ms: record.store_ms,
            retries: record.reconsume_times.try_into().unwrap_or(0),
            properties: crate::message::PropertiesBuf::from(record.properties)
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            still_compressed: body.is_err(),
            body: body.unwrap_or(stored),
            damaged_records: Vec::new(),
        }
    };
    let damage =
        |error| AdminError::new(AdminErrorKind::Malformed, format!("{} holds a damaged record: {error}", answer.peer));
    Ok(Record::parse_all(records).map(|record| record.map(message).map_err(damage)).collect())
}
