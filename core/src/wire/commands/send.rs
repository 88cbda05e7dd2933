//! Sending a message, recalling one, and pushing a reply to the client that asked for it.

use crate::wire::{SysFlag, header};

header! {
    /// A send. Codes 10 and 324 use the long keys; 310, 320 and 325 use [`ShortKeys`](crate::wire::ShortKeys).
    pub struct SendRequest<'a> {
        producer_group: &'a str = "producerGroup" | "a",
        topic: &'a str = "topic" | "b",
        /// The topic to copy if this one must be created.
        template_topic: Option<&'a str> = "defaultTopic" | "c",
        /// How many queues a created topic gets at most.
        template_queue_count: i32 = "defaultTopicQueueNums" | "d",
        /// If negative, the broker picks one.
        queue_id: i32 = "queueId" | "e",
        sys_flag: SysFlag = "sysFlag" | "f",
        born_ms: i64 = "bornTimestamp" | "g",
        /// The application's own flag.
        flag: i32 = "flag" | "h",
        properties: Option<&'a str> = "properties" | "i",
        reconsume_times: Option<i32> = "reconsumeTimes" | "j",
        unit_mode: Option<bool> = "unitMode" | "k",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes" | "l",
        /// This, not the request code, says that the body is a batch.
        batch: Option<bool> = "batch" | "m",
        broker_name: Option<&'a str> = "bname" | "n",
    }

    /// The answer to a send that was stored: codes 0, 10, 11 and 12.
    pub struct SendResponse<'a> {
        /// The offset id, not the unique key. A batch has one per message, joined by commas; a reply has `0`.
        offset_ids: &'a str = "msgId",
        queue_id: i32 = "queueId",
        /// Of a batch's first message.
        queue_offset: i64 = "queueOffset",
        transaction_id: Option<&'a str> = "transactionId",
        batch_unique_key: Option<&'a str> = "batchUniqId",
        region: Option<&'a str> = "MSG_REGION",
        trace_on: Option<bool> = "TRACE_ON",
        /// For a message with a timer, what a [`RecallRequest`] names it by.
        recall_handle: Option<&'a str> = "recallHandle",
    }

    /// Cancels a message whose timer has not ended (370).
    pub struct RecallRequest<'a> {
        producer_group: Option<&'a str> = "producerGroup",
        topic: &'a str = "topic",
        /// From the [`SendResponse`].
        handle: &'a str = "recallHandle",
        broker_name: Option<&'a str> = "bname",
    }

    /// The answer to a recall that was stored.
    pub struct RecallResponse<'a> {
        /// That of the recalled message.
        unique_key: &'a str = "msgId",
    }

    /// A reply on its way from the broker to the requester (326). The body is the bare payload.
    pub struct PushReplyRequest<'a> {
        producer_group: &'a str = "producerGroup",
        topic: &'a str = "topic",
        template_topic: Option<&'a str> = "defaultTopic",
        template_queue_count: i32 = "defaultTopicQueueNums",
        queue_id: i32 = "queueId",
        sys_flag: SysFlag = "sysFlag",
        born_ms: i64 = "bornTimestamp",
        flag: i32 = "flag",
        properties: Option<&'a str> = "properties",
        reconsume_times: Option<i32> = "reconsumeTimes",
        unit_mode: Option<bool> = "unitMode",
        born_host: &'a str = "bornHost",
        store_host: &'a str = "storeHost",
        store_ms: i64 = "storeTimestamp",
    }
}
