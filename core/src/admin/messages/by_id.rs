//! Finding a stored message by its id.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::FoundMessage;
use super::index::{Findings, ask_index, check_key, messages_in};
use super::reader::Items;
use crate::admin::cluster::{cluster_info, readable};
use crate::admin::plan::Peer;
use crate::admin::{AdminError, AdminErrorKind, Plan, topic};
use crate::message::OffsetId;
use crate::remoting::Request;
use crate::wire::commands::ViewMessageRequest;
use crate::wire::{RequestCode, ResponseCode};

pub(super) fn find_by_id(id: &str, topic: Option<&str>) -> Plan<Vec<FoundMessage>> {
    let offset_id = id.parse::<OffsetId>();
    let Some(topic) = topic else {
        let hint = |error| format!("{id:?} needs its topic to be looked up as a unique key: {error}");
        let invalid = |error| AdminError::new(AdminErrorKind::InvalidInput, hint(error));
        return Plan::checked(|| offset_id.map(by_offset_id).map_err(invalid));
    };
    by_unique_key(topic.into(), id.into()).then(move |found| match offset_id {
        Ok(offset_id) if found.is_empty() => Ok(by_offset_id(offset_id)),
        _ => Ok(Plan::done(found)),
    })
}

fn by_unique_key(topic: String, id: String) -> Plan<Vec<FoundMessage>> {
    Plan::checked(|| check_key(&id).map(|()| topic::route(&topic))).then(|route| {
        Ok(ask_index(&route, &topic, &id, 0..=i64::MAX).try_map(move |answers| {
            let items = answers.into_iter().map(|answer| answer.items);
            select(items, |message| *message.queue.topic == topic && message.id() == id)
        }))
    })
}

fn by_offset_id(id: OffsetId) -> Plan<Vec<FoundMessage>> {
    let request =
        Request::new(RequestCode::VIEW_MESSAGE_BY_ID, &ViewMessageRequest { log_offset: id.log_offset, topic: None });
    let may_hold = move |address: &String| match address.parse::<SocketAddr>() {
        Ok(address) => address == id.host,
        // The broker's name for itself may stand for any IP address.
        Err(_) => address.ends_with(&format!(":{}", id.host.port())),
    };
    let found = cluster_info().then(move |info| {
        let holders = info.brokers.values().filter(|broker| broker.addresses.values().any(may_hold));
        let ask = |broker: Peer| broker.ask(request.clone()).try_map(|it| messages_in(&it, ResponseCode::SYSTEM_ERROR));
        Ok(Plan::all(readable(holders).map(ask)))
    });
    found.try_map(move |answers| select(answers, |message| message.offset_id == id))
}

fn select(
    answers: impl IntoIterator<Item = Items>,
    is_wanted: impl Fn(&FoundMessage) -> bool,
) -> Result<Vec<FoundMessage>, AdminError> {
    let mut findings = Findings::default();
    answers.into_iter().for_each(|items| findings.add(items, &is_wanted));
    findings.into_list()
}
