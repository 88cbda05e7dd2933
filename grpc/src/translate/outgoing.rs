//! A stored record as a gRPC client gets it.

use std::time::Duration;

use bytes::Bytes;
use md5::{Digest as _, Md5};
use ogive_core::broker::call::MessageKind;
use ogive_core::message::{Properties, Record, SysFlag, decompress, property};
use ogive_core::wire::MAX_FRAME_BYTES;

use crate::messages::{DeadLetterOrigin, Digest, Message, Resource, SystemProperties, Time, encoding, message_type};

const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// A message that a consumer has received.
pub(super) fn delivered(record: &Record<'_>, stored_body: Bytes, handle: String, invisible_time: Duration) -> Message {
    let mut message = message(record, stored_body);
    let system = message.system.get_or_insert_default();
    system.handle = Some(handle);
    system.invisible_time = Some(invisible_time.into());
    message
}

/// `stored_body` is the body of `record`.
pub(super) fn message(record: &Record<'_>, stored_body: Bytes) -> Message {
    let (body, encoding) = plain_body(stored_body, record.sys_flag);
    let mut message = Message::default();
    // Some SDKs throw without a digest, an encoding or a born time. They write CRC32 in three ways, and MD5 in one.
    let mut system = SystemProperties {
        digest: Some(Digest { algorithm: Digest::MD5, checksum: format!("{:X}", Md5::digest(&body)) }),
        encoding,
        message_type: type_of(MessageKind::of(record.properties)),
        born_time: Some(Time::from_millis(record.born_ms)),
        store_time: Some(Time::from_millis(record.store_ms)),
        store_host: record.store_host.to_string(),
        queue_id: record.queue_id.cast_signed(),
        queue_offset: Some(record.queue_offset.cast_signed()),
        delivery_attempt: Some(record.reconsume_times.saturating_add(1)),
        ..SystemProperties::default()
    };
    let mut origin = None;
    let text = record.properties.to_text();
    for (name, value) in Properties::new(&*text).iter() {
        match name {
            property::UNIQUE_KEY => system.message_id = value.into(),
            property::TAGS => system.tag = Some(value.into()),
            property::KEYS => system.keys = value.split(' ').filter(|key| !key.is_empty()).map(String::from).collect(),
            property::SHARDING_KEY => system.message_group = Some(value.into()),
            property::TRACE_CONTEXT => system.trace_context = Some(value.into()),
            property::BORN_HOST => system.born_host = value.into(),
            property::TIMER_DELIVER_MS | property::TIMER_OUT_MS => {
                system.delivery_time = value.parse().ok().map(Time::from_millis);
            }
            property::RETRY_TOPIC => origin = Some(value),
            _ if property::is_application_property(name) => {
                message.user_properties.insert(name.into(), value.into());
            }
            _ => {}
        }
    }
    if system.message_id.is_empty() {
        system.message_id = record.offset_id().to_string();
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host.ip().to_string();
    }
    system.dead_letter_origin = origin
        .filter(|_| record.topic.starts_with(DEAD_LETTER_PREFIX))
        .map(|topic| DeadLetterOrigin { topic: topic.into(), message_id: system.message_id.clone() });
    let topic = Some(Resource { name: record.topic.into(), ..Resource::default() });
    Message { topic, system: Some(system), body, ..message }
}

pub(super) fn type_of(kind: MessageKind) -> i32 {
    match kind {
        MessageKind::Fifo => message_type::FIFO,
        MessageKind::Delay => message_type::DELAY,
        MessageKind::Transaction => message_type::TRANSACTION,
        _ => message_type::NORMAL,
    }
}

/// No compression is read by every SDK, so the body is decompressed here. One that cannot be goes out marked as
/// compressed, so that its consumer fails on it, and it ends as a dead letter.
fn plain_body(stored: Bytes, sys_flag: SysFlag) -> (Bytes, i32) {
    match decompress(stored.clone(), sys_flag, MAX_FRAME_BYTES) {
        Ok(plain) => (plain, encoding::IDENTITY),
        Err(_) => (stored, encoding::GZIP),
    }
}
