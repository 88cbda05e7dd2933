//! Moving a group's offsets.
//!
//! The new offsets are stored, which is all that a stopped group needs. Running consumers hold offsets of their own,
//! and would write them back: a push consumer is sent the new ones, as on 4.x, and a pull consumer, which ignores that
//! request, is told by its next pull, as on 5.x.

use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;

use super::check_queue_count;
use crate::broker::documents::Document;
use crate::broker::send::no_such_queue;
use crate::broker::{Broker, Refusal};
use crate::remoting::{self, IncomingRequest, Responder, Response};
use crate::storage::{QueueName, Request, TimePosition};
use crate::wire::commands::{ConsumeType, MessageModel, ResetOffsetRequest, ResetOffsets};
use crate::wire::{Language, Queue, RequestCode, json};

struct Reset {
    to: Responder,
    group: String,
    topic: String,
    time_ms: i64,
    may_skip: bool,
}

impl Broker {
    pub(super) fn reset_offsets(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let ResetOffsetRequest { topic, group, time_ms, force, queue_id, offset } = request.frame.fields.parse()?;
        let (to, config) = (request.responder(), self.topics.require(topic)?);
        self.groups.require(group)?;
        let only = queue_id.and_then(|id| u32::try_from(id).ok());
        let ids = match only {
            Some(id) if config.read_queues().contains(&id) => id..id + 1,
            Some(id) => return Err(no_such_queue(topic, id.into(), config.read_count)),
            None => config.read_queues(),
        };
        check_queue_count(ids.len())?;
        // The request for one queue comes from 5.x, which does not send `isForce` with it.
        let may_skip = force == Some(true) || only.is_some();
        let reset = Reset { to, group: group.into(), topic: topic.into(), time_ms, may_skip };

        if let Some((id, offset)) = only.zip(offset.and_then(|offset| u64::try_from(offset).ok())) {
            let bounds = self.queues.bounds(topic, id);
            if !(bounds.min..=bounds.max).contains(&offset) {
                return Err(Refusal::error(format_args!("the offset must be {} to {}", bounds.min, bounds.max)));
            }
            return self.move_group(reset, [(id, offset)]);
        }
        let time = if time_ms < 0 { i64::MAX } else { time_ms };
        let now = self.now.unix_ms;
        let searches = ids.clone().map(|id| Request::Search { queue: QueueName::new(topic, id), time, now });
        self.fetch_all_for(to, searches, move |broker, found: Vec<TimePosition>| {
            broker.move_group(reset, ids.zip(found.into_iter().map(|found| found.offset)))
        })
    }

    fn move_group(&mut self, reset: Reset, targets: impl IntoIterator<Item = (u32, u64)>) -> Result<(), Refusal> {
        let Reset { to, group, topic, may_skip, .. } = &reset;
        let mut moved = ResetOffsets::default();
        for (id, target) in targets {
            let offset = self.offsets.get(group, topic, id).filter(|_| !may_skip).map_or(target, |now| now.min(target));
            self.commit(group, topic, id, offset)?;
            moved.offsets.insert(self.own_queue(topic, id), offset);
        }
        self.meter.forget(group);
        self.tell_consumers(&reset, &moved);

        let (to, body) = (*to, json::to_vec(&moved));
        self.documents.save_now(Document::Offsets);
        self.journal.after_sync(move |broker, saved| match saved {
            Ok(()) => broker.answer(to, Response::success().with_body(body)),
            Err(error) => broker.refuse(to, Refusal::error(error)),
        });
        Ok(())
    }

    fn tell_consumers(&mut self, Reset { group, topic, time_ms, .. }: &Reset, moved: &ResetOffsets) {
        let Some(consumers) = self.members.consumers_mut(group) else { return };
        if consumers.consume_type == ConsumeType::Pull && consumers.message_model == MessageModel::Clustering {
            let pending = consumers.resets.entry(topic.clone()).or_default();
            return pending.extend(moved.offsets.iter().map(|(queue, &offset)| (queue.id, offset)));
        }
        let header = ResetOffsetRequest { topic, group, time_ms: *time_ms, force: Some(true), ..Default::default() };
        let request = |body| remoting::Request::new(RequestCode::RESET_CONSUMER_CLIENT_OFFSET, &header).with_body(body);
        let (as_map, as_list) = (request(json::to_vec(moved)), request(list_for_cpp(moved)));
        let members: Vec<_> = consumers.roster.iter().map(|(&id, member)| (id, member.head.language)).collect();
        for (connection, language) in members {
            self.tell(connection, if language == Language::CPP { &as_list } else { &as_map }.clone());
        }
    }
}

/// The C++ client cannot read a map whose keys are objects.
fn list_for_cpp(moved: &ResetOffsets) -> Vec<u8> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        queue: &'a Queue,
        offset: u64,
    }
    let entries: Vec<_> = moved.offsets.iter().map(|(queue, &offset)| Entry { queue, offset }).collect();
    json::to_vec(&serde_json::json!({ "offsetTable": entries }))
}
