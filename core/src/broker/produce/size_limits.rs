//! How large a message may be. A send is judged by the largest copy that the message can come to have, as a retry, a
//! dead letter or a checked half message, so that no later step has to refuse what the broker has accepted.

use crate::broker::common::Refusal;
use crate::broker::config::BrokerConfig;
use crate::message::name::{DEAD_LETTER_PREFIX, MAX_TOPIC_BYTES, RETRY_PREFIX};
use crate::message::{MAX_PROPERTIES_BYTES, PropertiesBuf, Record, property};
use crate::wire::json;

const INT_BYTES: usize = 10;
const LONG_BYTES: usize = 19;
const IPV6_OFFSET_ID_BYTES: usize = 56;

/// The properties that a retry sets, each with the length of its longest value.
const SET_BY_RETRY: &[(&str, usize)] = &[
    (property::REAL_TOPIC, MAX_TOPIC_BYTES),
    (property::REAL_QUEUE_ID, INT_BYTES),
    (property::DELAY, INT_BYTES),
    (property::RETRY_TOPIC, MAX_TOPIC_BYTES),
    (property::ORIGIN_MESSAGE_ID, IPV6_OFFSET_ID_BYTES),
    (property::WAIT, "false".len()),
    // A Java consumer adds these when it sends the copy itself, as an orderly one does for every dead letter.
    (property::RECONSUME_TIMES, INT_BYTES),
    (property::MAX_RECONSUME_TIMES, INT_BYTES),
    (property::MIN_OFFSET, LONG_BYTES),
    (property::MAX_OFFSET, LONG_BYTES),
    (property::CONSUME_START_TIME, LONG_BYTES),
];
/// The same for a check-back.
const SET_BY_CHECK: &[(&str, usize)] = &[(property::CHECK_TIMES, INT_BYTES), (property::FIRST_HALF_OFFSET, LONG_BYTES)];
const MAX_GROWTH_BYTES: usize = total_bytes(SET_BY_RETRY) + total_bytes(SET_BY_CHECK);

/// What a record takes beside its body and properties, with two IPv6 hosts and the longest topic.
const RECORD_OVERHEAD_BYTES: usize = Record::MIN_BYTES + 2 * 12 + MAX_TOPIC_BYTES;
/// Ends each file of the log.
const END_MARKER_BYTES: usize = 8;
/// Room for the header of a frame that carries a message, apart from the text that it takes from the properties.
const HEADER_BYTES: usize = 1024;
/// The longest form of one byte in JSON, as in `\u0001`.
const ESCAPE_BYTES: usize = 6;

/// What every copy of a message must fit in.
#[derive(Clone, Copy, Debug)]
pub(super) struct SizeLimits {
    log_file_bytes: usize,
    frame_bytes: usize,
}

/// What the properties of a message's largest copy take.
#[derive(Clone, Copy, Debug)]
struct PropertiesSize {
    in_record: usize,
    /// What a JSON header adds to that.
    in_header: usize,
}

impl SizeLimits {
    pub(super) fn of(config: &BrokerConfig) -> Self {
        Self { log_file_bytes: config.store.log_file_size as usize, frame_bytes: config.max_frame_size as usize }
    }

    /// Checks a message that was sent to `topic` and is about to be stored with `properties`.
    #[inline]
    pub(super) fn check(
        self,
        topic: &str,
        body: &[u8],
        properties: &PropertiesBuf,
        is_half: bool,
    ) -> Result<(), Refusal> {
        // Nearly every message is far from the limits, which shows without reading its properties.
        self.check_size(body, properties, PropertiesSize::upper_bound(properties))
            .or_else(|_| self.check_size(body, properties, PropertiesSize::measure(topic, properties, is_half)))
    }

    #[inline]
    fn check_size(self, body: &[u8], properties: &PropertiesBuf, largest: PropertiesSize) -> Result<(), Refusal> {
        if largest.in_record > MAX_PROPERTIES_BYTES {
            let size = properties.as_str().len();
            let growth = largest.in_record - size;
            return Err(Refusal::illegal(format_args!(
                "the properties take {size} bytes with the broker's, and later steps can add {growth}; \
                 the limit is {MAX_PROPERTIES_BYTES} in all"
            )));
        }
        let record_overhead = RECORD_OVERHEAD_BYTES + largest.in_record;
        for (setting, limit, overhead) in [
            ("mappedFileSizeCommitLog", self.log_file_bytes, record_overhead + END_MARKER_BYTES),
            ("maxFrameSize", self.frame_bytes, record_overhead + HEADER_BYTES + largest.in_header),
        ] {
            if body.len() + overhead > limit {
                let (size, room) = (body.len(), limit.saturating_sub(overhead));
                return Err(Refusal::illegal(format_args!(
                    "the body has {size} bytes; {setting} is {limit}, which leaves {room} beside these properties"
                )));
            }
        }
        Ok(())
    }
}

impl PropertiesSize {
    fn upper_bound(properties: &PropertiesBuf) -> Self {
        let in_record = properties.as_str().len() + MAX_GROWTH_BYTES;
        // At worst every byte is escaped, and belongs to a unique key that `measure` counts three times.
        Self { in_record, in_header: 3 * ESCAPE_BYTES * in_record }
    }

    fn measure(topic: &str, properties: &PropertiesBuf, is_half: bool) -> Self {
        // A consumer's own copy needs no room for a retry, which an original that Apache stored may not have left. It
        // can become a dead letter as it is.
        let is_copy = topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX);
        let set_by_retry = if is_copy { &[] } else { SET_BY_RETRY };
        let mut largest = properties.clone();
        for &(name, longest) in set_by_retry.iter().chain(if is_half { SET_BY_CHECK } else { &[] }) {
            if properties.view().get(name).is_none_or(|value| value.len() < longest) {
                largest.set(name, &"0".repeat(longest));
            }
        }
        let in_record = largest.as_str().len();
        // A consumer's copy has all properties in its header, and a check-back has the unique key there twice.
        let in_copy = json::escaped_len(largest.as_str()) - in_record;
        let in_check_back = largest.view().get(property::UNIQUE_KEY).map_or(0, |key| 2 * json::escaped_len(key));
        // A name that was sent twice is set only once, so the message itself may be the largest copy.
        Self { in_record: in_record.max(properties.as_str().len()), in_header: in_copy + in_check_back }
    }
}

/// What `properties` take with two separators each.
const fn total_bytes(properties: &[(&str, usize)]) -> usize {
    match properties {
        [] => 0,
        [(name, longest), rest @ ..] => name.len() + *longest + 2 + total_bytes(rest),
    }
}
