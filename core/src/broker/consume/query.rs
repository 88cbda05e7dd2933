//! What a pull asks for.

use core::time::Duration;

/// As many as Apache's consumers ask for.
const DEFAULT_MAX_COUNT: u32 = 32;

/// A pull for [`Context::pull`](crate::broker::Context::pull).
///
/// The broker treats it as it does a consumer's. So it creates the group if the settings allow that, and its own limits
/// on the count and size of a pull hold. It commits no offset.
#[derive(Clone, Copy, Debug)]
pub struct PullQuery<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) queue_id: u32,
    /// `None` if the consumer asked for a negative one.
    pub(crate) offset: Option<u64>,
    pub(crate) max_count: u32,
    pub(crate) max_bytes: u32,
    pub(crate) filter: FilterSource<'a>,
    pub(crate) wait: Option<Duration>,
    /// An offset of the group's to store first.
    pub(crate) commit: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FilterSource<'a> {
    Given {
        expression_type: &'a str,
        expression: &'a str,
    },
    /// The filter that the group's heartbeats have brought, in this version or a later one.
    Subscribed {
        version: i64,
    },
}

impl<'a> PullQuery<'a> {
    /// A pull of up to 32 messages from `offset` on, which has no filter and does not wait.
    pub fn new(group: &'a str, topic: &'a str, queue_id: u32, offset: u64) -> Self {
        Self {
            group,
            topic,
            queue_id,
            offset: Some(offset),
            max_count: DEFAULT_MAX_COUNT,
            max_bytes: u32::MAX,
            filter: FilterSource::Given { expression_type: "", expression: "" },
            wait: None,
            commit: None,
        }
    }

    /// The most messages to return.
    #[must_use]
    pub fn max_count(self, max_count: u32) -> Self {
        Self { max_count, ..self }
    }

    /// Takes only messages with one of these tags, which `||` divides.
    #[must_use]
    pub fn tags(self, expression: &'a str) -> Self {
        Self { filter: FilterSource::Given { expression_type: "TAG", expression }, ..self }
    }

    /// Takes only messages that meet an SQL92 condition. The broker needs `enablePropertyFilter`.
    #[must_use]
    pub fn sql(self, expression: &'a str) -> Self {
        Self { filter: FilterSource::Given { expression_type: "SQL92", expression }, ..self }
    }

    /// How long to wait at the queue's end for a message. The most is a minute.
    #[must_use]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }
}
