//! The headers of a send, in the parts that the producer writes and reads at different times.

use crate::wire::{SysFlag, header};

header! {
    /// The fields of a [`SendRequest`](crate::wire::commands::SendRequest) that are the same for all sends to a topic.
    pub(super) struct TopicFields<'a> {
        producer_group: &'a str = "producerGroup" | "a",
        topic: &'a str = "topic" | "b",
        template_topic: &'a str = "defaultTopic" | "c",
        template_queue_count: i32 = "defaultTopicQueueNums" | "d",
    }

    /// Its other fields.
    pub(super) struct AttemptFields<'a> {
        queue_id: i32 = "queueId" | "e",
        sys_flag: SysFlag = "sysFlag" | "f",
        born_ms: i64 = "bornTimestamp" | "g",
        flag: i32 = "flag" | "h",
        properties: &'a str = "properties" | "i",
        reconsume_times: Option<i32> = "reconsumeTimes" | "j",
        unit_mode: Option<bool> = "unitMode" | "k",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes" | "l",
        batch: Option<bool> = "batch" | "m",
        broker_name: &'a str = "bname" | "n",
    }

    /// The fields of a [`SendResponse`](crate::wire::commands::SendResponse) that a receipt needs.
    pub(super) struct ReceiptFields<'a> {
        offset_ids: &'a str = "msgId",
        queue_id: i32 = "queueId",
        queue_offset: i64 = "queueOffset",
        recall_handle: Option<&'a str> = "recallHandle",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::commands::SendRequest;
    use crate::wire::{EncodedFields, Encoding, Head, RequestCode, ShortKeys, WriteFields};

    fn encode(encoding: Encoding, fields: &dyn WriteFields) -> bytes::BytesMut {
        let mut out = bytes::BytesMut::new();
        Head::request(encoding, RequestCode::SEND_MESSAGE, 1).encode("", fields, 0, &mut out).unwrap();
        out
    }

    #[test]
    fn the_two_parts_are_a_whole_request() {
        let of_topic = TopicFields { producer_group: "G\"", topic: "T", template_topic: "U", template_queue_count: 1 };
        let of_attempt = AttemptFields {
            queue_id: 2,
            sys_flag: SysFlag(3),
            born_ms: 4,
            flag: 5,
            properties: "p",
            reconsume_times: Some(6),
            unit_mode: Some(true),
            max_reconsume_times: Some(7),
            batch: Some(false),
            broker_name: "B",
        };
        let whole = SendRequest {
            producer_group: "G\"",
            topic: "T",
            template_topic: Some("U"),
            template_queue_count: 1,
            queue_id: 2,
            sys_flag: SysFlag(3),
            born_ms: 4,
            flag: 5,
            properties: Some("p"),
            reconsume_times: Some(6),
            unit_mode: Some(true),
            max_reconsume_times: Some(7),
            batch: Some(false),
            broker_name: Some("B"),
        };
        let short = (EncodedFields::new(&ShortKeys(of_topic)), ShortKeys(of_attempt));
        for encoding in [Encoding::Json, Encoding::Binary] {
            assert_eq!(encode(encoding, &(of_topic, of_attempt)), encode(encoding, &whole));
            assert_eq!(encode(encoding, &short), encode(encoding, &ShortKeys(whole)));
        }
    }
}
