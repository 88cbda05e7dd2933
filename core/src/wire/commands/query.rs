//! Looking a message up. The answers' bodies are stored records.

use crate::wire::header;

header! {
    /// A search by key or unique key (12). Code 22 says that nothing was found.
    pub struct QueryMessageRequest<'a> {
        topic: &'a str = "topic",
        key: &'a str = "key",
        max_count: i32 = "maxNum",
        /// The earliest store time.
        begin_ms: i64 = "beginTimestamp",
        /// The latest store time.
        end_ms: i64 = "endTimestamp",
        /// Apache then ignores `max_count` and takes 32.
        by_unique_key: Option<bool> = "_UNIQUE_KEY_QUERY",
    }

    /// The answer to 12: how far the key index reaches.
    pub struct QueryMessageResponse {
        indexed_ms: i64 = "indexLastUpdateTimestamp",
        indexed_log_offset: u64 = "indexLastUpdatePhyoffset",
    }

    /// Asks for the message that an offset id names (33).
    pub struct ViewMessageRequest<'a> {
        log_offset: u64 = "offset",
        /// Only 5.x sends it.
        topic: Option<&'a str> = "topic",
    }
}
