//! A message that is to be stored.

use crate::message::name::TEMPLATE_TOPIC;
use crate::message::{Properties, SysFlag};

/// As many as Apache's producers ask for.
const DEFAULT_QUEUE_COUNT: i32 = 4;

/// A message for [`Context::send`](crate::broker::Context::send).
///
/// The broker treats it as it does a producer's. So it creates the topic if the settings allow that, and the properties
/// can ask for a delay.
#[derive(Clone, Copy, Debug)]
pub struct NewMessage<'a> {
    pub(crate) topic: &'a str,
    pub(crate) body: &'a [u8],
    pub(crate) properties: Properties<'a>,
    pub(crate) producer_group: &'a str,
    /// If negative, the broker picks one.
    pub(crate) queue_id: i32,
    pub(crate) flag: i32,
    pub(crate) sys_flag: SysFlag,
    /// `None` for a message that is born on the broker.
    pub(crate) born_ms: Option<i64>,
    /// The topic to copy if this one must be created, and the most queues that it then gets.
    pub(crate) template_topic: Option<&'a str>,
    pub(crate) template_queue_count: i32,
    pub(crate) reconsume_times: i32,
    /// For a consumer's copy to its retry topic. Without it, the group's limit holds.
    pub(crate) max_retries: Option<i32>,
    /// Whether the body is a run of batch entries.
    pub(crate) is_batch: bool,
}

impl<'a> NewMessage<'a> {
    /// A message without properties, for any queue of `topic`.
    pub fn new(topic: &'a str, body: &'a [u8]) -> Self {
        Self {
            topic,
            body,
            properties: Properties::default(),
            producer_group: "",
            queue_id: -1,
            flag: 0,
            sys_flag: SysFlag::default(),
            born_ms: None,
            template_topic: Some(TEMPLATE_TOPIC),
            template_queue_count: DEFAULT_QUEUE_COUNT,
            reconsume_times: 0,
            max_retries: None,
            is_batch: false,
        }
    }

    /// Its properties, among them its tag and keys.
    #[must_use]
    pub fn properties(self, properties: Properties<'a>) -> Self {
        Self { properties, ..self }
    }

    /// The queue that it goes to.
    #[must_use]
    pub fn queue_id(self, queue_id: u32) -> Self {
        Self { queue_id: queue_id.try_into().unwrap_or(i32::MAX), ..self }
    }

    /// The producer group that hooks are told.
    #[must_use]
    pub fn producer_group(self, producer_group: &'a str) -> Self {
        Self { producer_group, ..self }
    }

    /// The application's own flag.
    #[must_use]
    pub fn flag(self, flag: i32) -> Self {
        Self { flag, ..self }
    }

    /// The flags of the protocol, which tell how the body is compressed. Keep them when a record is sent on.
    #[must_use]
    pub fn sys_flag(self, sys_flag: SysFlag) -> Self {
        Self { sys_flag, ..self }
    }
}
