//! Consuming message by message.

mod assignment;
mod delivering;
mod journal;
mod limits;
mod model;
mod orderly;
mod redelivering;

use super::*;

/// A POP from all queues, which does not wait and hides its messages for a minute.
const POP: PopRequest<'_> = PopRequest {
    group: GROUP,
    topic: TOPIC,
    queue_id: -1,
    max_count: 32,
    invisible_ms: 60_000,
    wait_ms: 0,
    born_ms: None,
    init_mode: 0,
    expression_type: None,
    expression: None,
    orderly: None,
    attempt_id: None,
    broker_name: None,
};
const MINUTE: Duration = Duration::from_secs(60);

/// A popped message, with the handle that a client makes for it.
#[derive(Clone, Debug)]
struct Got {
    group: String,
    topic: String,
    body: String,
    reconsume_times: i32,
    handle: PopHandle<'static>,
}

impl Rig {
    /// Stores messages in one queue of [`TOPIC`], whose bodies count on from its end.
    fn fill(&mut self, queue_id: i32, count: u64) {
        let end = self.bounds(TOPIC, queue_id.cast_unsigned()).max;
        for number in end..end + count {
            assert_eq!(self.send(SendRequest { queue_id, ..SEND }, &number.to_string()).head.code, 0);
        }
    }

    fn ask_pop(&mut self, header: PopRequest<'_>) -> Frame {
        self.ask(RequestCode::POP_MESSAGE, &header, "")
    }

    #[track_caller]
    fn pop(&mut self, header: PopRequest<'_>) -> Vec<Got> {
        got(header.group, &self.ask_pop(header))
    }

    /// Makes the first POP, which claims nothing until the store has synced.
    fn begin_journal(&mut self) {
        assert!(self.pop(POP.queue_id(3)).is_empty());
    }

    /// Pops until there is nothing more.
    fn pop_all(&mut self, header: PopRequest<'_>) -> Vec<Got> {
        iter::from_fn(|| Some(self.pop(header)).filter(|got| !got.is_empty())).flatten().collect()
    }

    fn ask_about(&mut self, code: RequestCode, got: &Got, others: impl WriteFields) -> Frame {
        let (queue_id, offset) = (got.handle.queue_id.cast_signed(), got.handle.offset.cast_signed());
        let handle = &got.handle.to_string();
        let header = AckRequest { group: &got.group, topic: &got.topic, queue_id, offset, handle, broker_name: None };
        self.ask(code, &(header, others), "")
    }

    #[track_caller]
    fn ack(&mut self, got: &Got) {
        assert_eq!(self.ask_about(RequestCode::ACK_MESSAGE, got, ()).head.code, 0);
    }

    fn ask_change(&mut self, got: &Got, time: Duration, suspend: Option<bool>) -> Frame {
        let change = ChangeInvisibleTimeRequest { invisible_ms: time.as_millis() as i64, suspend };
        self.ask_about(RequestCode::CHANGE_MESSAGE_INVISIBLETIME, got, change)
    }

    /// Changes a message's invisible time, and gives its new handle.
    #[track_caller]
    fn change(&mut self, got: &Got, time: Duration) -> Got {
        let ChangeInvisibleTimeResponse { pop_ms, invisible_ms, revive_queue_id } =
            self.ask_change(got, time, None).fields.parse().unwrap();
        Got { handle: PopHandle { pop_ms, invisible_ms, revive_queue_id, ..got.handle }, ..got.clone() }
    }

    fn committed(&self, queue_id: u32) -> Option<u64> {
        self.broker.parts.catalog.offsets.get(GROUP, TOPIC, queue_id)
    }

    fn in_flight_count(&self) -> usize {
        self.broker.stats().in_flight_messages
    }

    fn limit_retries(&mut self, max_retries: i32) {
        self.put_group(GroupConfig { max_retries, ..GroupConfig::new(GROUP) });
    }

    fn dead_letters(&mut self) -> Vec<String> {
        bodies(&self.stored(&format!("%DLQ%{GROUP}"), 0))
    }

    fn reset_to(&mut self, offset: i64) {
        let header = ResetOffsetRequest::default().topic(TOPIC).group(GROUP).queue_id(Some(0)).offset(Some(offset));
        assert_eq!(self.ask(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &header, "").head.code, 0);
    }
}

#[track_caller]
fn got(group: &str, response: &Frame) -> Vec<Got> {
    assert!(matches!(response.response_code(), ResponseCode::SUCCESS | ResponseCode::POLLING_TIMEOUT), "{response:?}");
    let PopResponse { pop_ms, invisible_ms, revive_queue_id, .. } = response.fields.parse().unwrap();
    let handle = PopHandle { pop_ms, invisible_ms, revive_queue_id, broker: "broker-a", ..PopHandle::default() };
    let got = |record: &Record<'_>| Got {
        group: group.into(),
        topic: record.topic.into(),
        body: String::from_utf8_lossy(record.body).into(),
        reconsume_times: record.reconsume_times,
        handle: PopHandle { queue_id: record.queue_id, offset: record.queue_offset, ..handle },
    };
    records(&response.body).iter().map(got).collect()
}

fn offsets(got: &[Got]) -> Vec<u64> {
    got.iter().map(|got| got.handle.offset).collect()
}
