//! Taking the answer to a POP apart into records and their handles.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::error::Error;

use bytes::Bytes;

use crate::consumer::topics::Subscribed;
use crate::message::{Record, name, property};
use crate::wire::commands::{PopHandle, PopResponse};
use crate::wire::{Frame, ResponseCode};

/// A handle without its broker's name, which the message's queue has.
pub(super) type Handle = PopHandle<'static>;

#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) messages: Vec<Popped>,
    /// How many more the broker has.
    pub(super) rest_count: usize,
}

#[derive(Debug)]
pub(super) struct Popped {
    pub(super) handle: Handle,
    pub(super) record: Bytes,
    /// False for one that has passed the broker's filter only by the hash of its tag.
    pub(super) is_wanted: bool,
}

pub(super) fn parse(frame: &Frame, group: &str, topic: &Subscribed) -> Result<Found, Box<dyn Error>> {
    if frame.response_code() != ResponseCode::SUCCESS {
        return Ok(Found::default());
    }
    let header = frame.fields.parse::<PopResponse>()?;
    let mut messages = Vec::new();
    let mut body = &frame.body[..];
    while !body.is_empty() {
        let (record, rest) = match Record::parse_unchecked(body) {
            Ok(parsed) => parsed,
            Err(error) if messages.is_empty() => return Err(error.into()),
            // The rest come again when their invisible time is over.
            Err(_) => break,
        };
        let bytes = if *record.topic == *topic.name {
            frame.body.slice_ref(&body[..body.len() - rest.len()])
        } else {
            // A dead letter takes its original topic from the record.
            let mut renamed = Vec::new();
            Record { topic: &topic.name, ..record }.try_encode(&mut renamed)?;
            renamed.into()
        };
        let is_wanted = topic.passes_tags(&record);
        messages.push(Popped { handle: handle(&header, group, &topic.name, &record), record: bytes, is_wanted });
        body = rest;
    }
    Ok(Found { messages, rest_count: header.rest_count.try_into().unwrap_or(0) })
}

/// The name of the topic that a record with this handle lies in.
pub(super) fn real_topic(group: &str, topic: &str, retry: u32) -> String {
    match retry {
        0 => topic.into(),
        1 => format!("{}{group}_{topic}", name::RETRY_PREFIX),
        _ => format!("{}{group}+{topic}", name::RETRY_PREFIX),
    }
}

fn handle(header: &PopResponse<'_>, group: &str, topic: &str, record: &Record<'_>) -> Handle {
    let Record { queue_id, queue_offset: offset, .. } = *record;
    // Apache writes the handle into a retried record. One of another time was copied along with the message.
    let written = record.properties.get(property::POP_HANDLE).and_then(PopHandle::parse);
    let retry = match written {
        Some(written) if written.pop_ms == header.pop_ms => written.retry,
        _ if record.topic != topic => 1 + u32::from(record.topic != real_topic(group, topic, 1)),
        Some(_) => {
            let lists_it = |offsets: &str| offsets.split(',').any(|listed| listed.parse() == Ok(offset));
            (0..=2).find(|&retry| entry(header.message_offsets, retry, queue_id).is_some_and(lists_it)).unwrap_or(0)
        }
        None => 0,
    };
    PopHandle {
        start_offset: entry(header.start_offsets, retry, queue_id).and_then(|it| it.parse().ok()).unwrap_or(offset),
        pop_ms: header.pop_ms,
        invisible_ms: header.invisible_ms,
        revive_queue_id: header.revive_queue_id,
        retry,
        broker: "",
        queue_id,
        offset,
    }
}

/// What one of a response's lists says of a queue.
fn entry(list: Option<&str>, retry: u32, queue_id: u32) -> Option<&str> {
    list?.split(';').find_map(|entry| {
        let mut fields = entry.split(' ');
        let is_of_queue = fields.next()?.parse() == Ok(retry) && fields.next()?.parse() == Ok(queue_id);
        fields.next().filter(|_| is_of_queue)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Properties;

    #[test]
    fn a_handle_names_the_topic_that_its_record_lies_in() {
        let header = PopResponse::default()
            .pop_ms(500)
            .start_offsets(Some("0 0 3;1 0 6;2 0 8"))
            .message_offsets(Some("0 0 4;1 0 7;2 0 9"));
        for (topic, properties, queue_offset, expected) in [
            ("T", "", 4, (0, 3)),
            ("T", "POP_CK\u{1}6 500 60000 0 1 b 0 7", 7, (1, 6)),
            ("%RETRY%G_T", "", 7, (1, 6)),
            ("%RETRY%G+T", "", 9, (2, 8)),
            // Handles of an earlier delivery, which an application has sent on.
            ("T", "POP_CK\u{1}1 400 60000 0 1 b 0 1", 4, (0, 3)),
            ("T", "POP_CK\u{1}1 400 60000 0 0 b 0 1", 7, (1, 6)),
        ] {
            let record = Record { queue_offset, properties: Properties::new(properties), ..Record::new(topic, b"") };
            let handle = handle(&header, "G", "T", &record);
            assert_eq!((handle.retry, handle.start_offset), expected, "{topic} {properties:?}");
        }
    }
}
