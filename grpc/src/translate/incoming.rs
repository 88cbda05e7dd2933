//! A gRPC client's message as the broker stores it. The limits are those of Apache's proxy.

use std::collections::BTreeMap;

use bytes::Bytes;
use ogive_core::message::{PropertiesBuf, property};
use zlib_rs::{InflateConfig, ReturnCode};

use super::status::{Failed, code, failure};
use crate::messages::{SystemProperties, encoding, message_type};

const MAX_USER_PROPERTIES: usize = 128;
/// For the user's properties, the tag and the keys together.
const MAX_PROPERTY_BYTES: usize = 16 << 10;
/// Enough for an id, a host, a tag and a key.
const USUAL_PROPERTY_BYTES: usize = 192;
const MAX_GROUP_BYTES: usize = 63;
const MAX_RECOVERY_SECONDS: i64 = 3600;
/// zlib's way to ask for its largest window, with either a gzip or a zlib header. SDKs label both as `GZIP`.
const GZIP_OR_ZLIB: i32 = 15 + 32;

/// The properties that a message is stored with. No text in them can pass for a separator.
pub(super) fn properties(
    user_properties: &BTreeMap<String, String>,
    system: &SystemProperties,
) -> Result<PropertiesBuf, Failed> {
    if system.lite_topic.is_some() || system.priority.is_some() {
        return Err(failure(code::NOT_IMPLEMENTED, "this broker has neither lite topics nor priorities"));
    }
    let mut properties = PropertiesBuf::with_capacity(USUAL_PROPERTY_BYTES);
    let mut user_bytes = 0;
    for (name, value) in user_properties {
        if name.is_empty() || has_control(name) || has_control(value) || !property::is_application_property(name) {
            let rule = "has a name that RocketMQ itself uses, no name, or a control character";
            return Err(failure(code::ILLEGAL_MESSAGE_PROPERTY_KEY, format_args!("the property {name:.64?} {rule}")));
        }
        user_bytes += name.len() + value.len();
        properties.push(name, value);
    }
    if let Some(tag) = system.tag.as_deref().filter(|tag| !tag.is_empty()) {
        require(
            is_text(tag) && !tag.contains('|'),
            code::ILLEGAL_MESSAGE_TAG,
            "a tag is not blank, and has no `|` or control character",
        )?;
        user_bytes += tag.len();
        properties.push(property::TAGS, tag);
    }
    let keys: Vec<_> = system.keys.iter().map(String::as_str).filter(|key| !key.is_empty()).collect();
    if !keys.is_empty() {
        let are_valid = keys.iter().all(|key| is_text(key));
        require(are_valid, code::ILLEGAL_MESSAGE_KEY, "a key is not blank, and has no control character")?;
        user_bytes += keys.iter().map(|key| key.len()).sum::<usize>();
        properties.push(property::KEYS, &keys.join(" "));
    }
    if let Some(group) = system.message_group.as_deref().filter(|group| !group.is_empty()) {
        let rule = format_args!(
            "a message group is not blank, and has up to {MAX_GROUP_BYTES} bytes and no control character"
        );
        require(is_text(group) && group.len() <= MAX_GROUP_BYTES, code::ILLEGAL_MESSAGE_GROUP, rule)?;
        properties.push(property::SHARDING_KEY, group);
    }
    require(
        user_properties.len() <= MAX_USER_PROPERTIES && user_bytes <= MAX_PROPERTY_BYTES,
        code::MESSAGE_PROPERTIES_TOO_LARGE,
        format_args!(
            "a message has up to {MAX_USER_PROPERTIES} properties, and {MAX_PROPERTY_BYTES} bytes of them with its tag and keys"
        ),
    )?;
    push_system_properties(&mut properties, system)?;
    Ok(properties)
}

/// The body as its application wrote it, so that consumers of both protocols can read it. A compressed one takes its
/// size from `room`.
pub(super) fn plain_body(body: Bytes, system: &SystemProperties, room: &mut usize) -> Result<Bytes, Failed> {
    require(!body.is_empty(), code::MESSAGE_BODY_EMPTY, "the body is empty")?;
    if system.encoding != encoding::GZIP {
        return Ok(body);
    }
    // Deflate shrinks nothing to less than a 1,032nd.
    let mut plain = vec![0; body.len().saturating_mul(1032).min(*room)];
    match zlib_rs::decompress_slice(&mut plain, &body, InflateConfig { window_bits: GZIP_OR_ZLIB }) {
        (written, ReturnCode::Ok) => {
            *room -= written.len();
            Ok(Bytes::copy_from_slice(written))
        }
        (written, _) if written.len() == *room => {
            Err(failure(code::MESSAGE_BODY_TOO_LARGE, "the request is too large once its bodies are decompressed"))
        }
        _ => Err(failure(code::MESSAGE_CORRUPTED, "the body is marked as GZIP, and cannot be decompressed")),
    }
}

fn push_system_properties(properties: &mut PropertiesBuf, system: &SystemProperties) -> Result<(), Failed> {
    let rule = "a message id is not blank, and has no control character";
    require(is_text(&system.message_id), code::ILLEGAL_MESSAGE_ID, rule)?;
    properties.push(property::UNIQUE_KEY, &system.message_id);
    let trace_context = system.trace_context.as_deref().unwrap_or_default();
    for (name, value) in [(property::BORN_HOST, &*system.born_host), (property::TRACE_CONTEXT, trace_context)] {
        let rule = "the born host and the trace context have neither of the characters U+0001 and U+0002";
        require(PropertiesBuf::encodable(value), code::BAD_REQUEST, rule)?;
        if !value.is_empty() {
            properties.push(name, value);
        }
    }
    if let Some(time) = system.delivery_time {
        // To a broker, a time that is not positive means that there is no timer.
        properties.push(property::TIMER_DELIVER_MS, &time.millis().max(1).to_string());
    }
    if system.message_type == message_type::TRANSACTION {
        properties.push(property::TRANSACTIONAL, "true");
        if let Some(time) = system.recovery_time {
            let rule = format_args!("the recovery duration of a transaction is 0 to {MAX_RECOVERY_SECONDS} seconds");
            require((0..=MAX_RECOVERY_SECONDS).contains(&time.seconds), code::BAD_REQUEST, rule)?;
            properties.push(property::CHECK_IMMUNITY_SECONDS, &time.seconds.to_string());
        }
    }
    Ok(())
}

fn require(holds: bool, code: i32, rule: impl std::fmt::Display) -> Result<(), Failed> {
    if holds { Ok(()) } else { Err(failure(code, rule)) }
}

fn is_text(text: &str) -> bool {
    !text.trim().is_empty() && !has_control(text)
}

fn has_control(text: &str) -> bool {
    text.contains(char::is_control)
}
