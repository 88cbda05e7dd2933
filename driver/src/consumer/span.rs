//! The `tracing` spans of messages and batches. They have this module's path as their target, and the level debug.

use ogive_core::consumer::ReceivedMessage;
use tracing::field::Empty;
use tracing::{Span, debug_span};

/// The fields are worked out only if a subscriber wants the span.
pub(super) fn of_message(group: &str, message: &ReceivedMessage) -> Span {
    let sender = || message.property("traceparent").and_then(parse_traceparent);
    debug_span!(
        "consume",
        otel.kind = "consumer",
        group,
        topic = message.topic(),
        queue = message.queue().to_string(),
        offset = message.queue_offset(),
        key = message.unique_key(),
        retries = message.retries(),
        trace_id = sender().map(|(trace_id, _)| trace_id),
        parent_id = sender().map(|(_, parent_id)| parent_id),
        outcome = Empty,
    )
}

/// A batch may hold messages of many traces, so its span follows from theirs and is the child of none.
pub(super) fn of_batch<'a>(messages: impl ExactSizeIterator<Item = &'a Span>) -> Span {
    let batch = debug_span!("consume_batch", count = messages.len());
    if !batch.is_disabled() {
        for message in messages {
            batch.follows_from(message);
        }
    }
    batch
}

/// The ids of the trace and of the sender's span in a W3C `traceparent`.
fn parse_traceparent(text: &str) -> Option<(&str, &str)> {
    let mut parts = text.trim().split('-');
    let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let mut next = |digits| parts.next().filter(|part| part.len() == digits).filter(is_hex);
    let [version, trace_id, parent_id, _flags] = [next(2)?, next(32)?, next(16)?, next(2)?];
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    (version != "ff" && is_set(trace_id) && is_set(parent_id)).then_some((trace_id, parent_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_gives_ids() {
        let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        assert_eq!(parse_traceparent(&format!("00-{trace}-{parent}-01")), Some((trace, parent)));
        for invalid in [
            format!("00-{trace}-{parent}"),
            format!("ff-{trace}-{parent}-01"),
            format!("00-{trace}-0000000000000000-01"),
            format!("00-{}-{parent}-01", trace.replace('a', "\n")),
        ] {
            assert_eq!(parse_traceparent(&invalid), None, "{invalid:?}");
        }
    }
}
