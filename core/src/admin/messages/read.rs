//! Answering a [`MessageQuery`] page by page: from the queues, from the index of keys, or from both.

use alloc::string::String;
use alloc::vec::Vec;

use super::by_key::{NewestMatches, newest_matches};
use super::index::{Findings, check_key};
use super::reader::{Items, Reader, check_queues};
use super::{FoundMessage, MessageQuery, Page};
use crate::admin::{AdminError, AdminErrorKind, Plan, topic};
use crate::client::Namespace;
use crate::wire::commands::TopicRoute;

pub(super) fn read(query: MessageQuery, namespace: Namespace) -> Plan<Page<FoundMessage>> {
    let route = Plan::checked(|| {
        query.key.as_deref().map(check_key).transpose()?;
        check_times(query.since_ms, query.until_ms)?;
        if query.offsets.is_empty() {
            return Err(AdminError::new(AdminErrorKind::InvalidInput, "the range of offsets must end after it starts"));
        }
        Ok(topic::route(&query.topic))
    });
    route.then(|route| {
        check_queues(&query, &route)?;
        let Some(key) = query.key.clone() else { return Ok(read_queues(query, &route, Vec::new(), namespace)) };
        let newest = newest_matches(route.clone(), query.topic.clone(), key, query.since_ms.unwrap_or(0));
        Ok(newest.then(move |newest| Ok(complete(query, &route, newest, namespace))))
    })
}

/// The newest matches of a key, each of which says whether there may be more.
pub(super) fn find_by_key(topic: String, key: String) -> Plan<Vec<FoundMessage>> {
    let route = Plan::checked(|| check_key(&key).map(|()| topic::route(&topic)));
    route.then(|route| Ok(newest_matches(route, topic, key, 0))).try_map(|newest| {
        let mut found = newest.findings.into_list()?;
        if newest.incomplete_through_ms.is_some() {
            if found.is_empty() {
                return Err(incomplete_search());
            }
            found.iter_mut().for_each(|message| message.search_is_incomplete = true);
        }
        Ok(found)
    })
}

pub(super) fn check_times(since_ms: Option<i64>, until_ms: Option<i64>) -> Result<(), AdminError> {
    match since_ms.zip(until_ms) {
        Some((since, until)) if until <= since => {
            Err(AdminError::new(AdminErrorKind::InvalidInput, "the range of time must end after it starts"))
        }
        _ => Ok(()),
    }
}

/// Reads from the queues what the index has left out, or says that it is left out.
fn complete(
    mut query: MessageQuery,
    route: &TopicRoute,
    newest: NewestMatches,
    namespace: Namespace,
) -> Plan<Page<FoundMessage>> {
    let Findings { mut messages, damaged } = newest.findings;
    messages.retain(|message| query.matches(message));
    // Without a time to start from, the whole topic would be read.
    let read_through_ms = newest.incomplete_through_ms.filter(|_| query.since_ms.is_some());
    messages.retain(|message| read_through_ms.is_none_or(|through| message.store_ms > through));
    let mut items: Items = messages.into_iter().map(Ok).chain(damaged.into_iter().map(Err)).collect();
    if let Some(through_ms) = read_through_ms {
        query.until_ms = Some(query.until_ms.unwrap_or(i64::MAX).min(through_ms.saturating_add(1)));
        return read_queues(query, route, items, namespace);
    }
    items.extend(newest.incomplete_through_ms.map(|_| Err(incomplete_search())));
    Plan::done(Page::last(outside(items, &namespace)))
}

fn incomplete_search() -> AdminError {
    let message = "older messages with this key may be missing, as the index gives only the newest; \
                   give a time since which to search, and the topic is read from there on";
    AdminError::new(AdminErrorKind::Incomplete, message)
}

/// The pages of what the queues hold, followed by `last`.
fn read_queues(query: MessageQuery, route: &TopicRoute, last: Items, namespace: Namespace) -> Plan<Page<FoundMessage>> {
    Reader::open(query, route).then(|reader| Ok(next_page(reader, last, namespace)))
}

fn next_page(reader: Reader, last: Items, namespace: Namespace) -> Plan<Page<FoundMessage>> {
    reader.read().map(|(mut items, reader)| match reader {
        Some(reader) => Page::before(outside(items, &namespace), || next_page(reader, last, namespace)),
        None => {
            items.extend(last);
            Page::last(outside(items, &namespace))
        }
    })
}

fn outside(items: Items, namespace: &Namespace) -> Items {
    items.into_iter().map(|item| item.map(|message| message.outside(namespace))).collect()
}
