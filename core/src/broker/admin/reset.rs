//! Moving a group's offsets.
//!
//! The new offsets are stored, which is all that a stopped group needs. Running consumers hold offsets of their own,
//! and would write them back: a push consumer is sent the new ones, as on 4.x, and a pull consumer, which ignores that
//! request, is told by its next pull, as on 5.x.

use alloc::boxed::Box;

use super::Administer;
use super::queues::{MAX_QUEUES, check_queue_count};
use crate::broker::clients::Subscriptions;
use crate::broker::common::{Caller, Charge, Refusal, ReplyTo};
use crate::broker::in_flight::GroupTopic;
use crate::broker::work::{Answer, ClientRequest, OffsetsReset, Pending, Reset, Step};
use crate::storage::{QueueName, Request};
use crate::wire::Queue;
use crate::wire::commands::{ConsumeType, MessageModel, ResetOffsets};

impl Administer<'_> {
    /// Moves the group to the time of `reset`, or to the end if that is negative. It moves in every queue, or only in
    /// `queue_id`, where it can also go to an `offset` in place of a time.
    pub(crate) fn reset_offsets(
        &mut self,
        caller: &Caller,
        reset: Reset,
        queue_id: Option<u32>,
        offset: Option<u64>,
    ) -> Result<(), Refusal> {
        let (to, topic) = (caller.reply_to, &*reset.topic);
        caller.identity.check_consumer(&reset.group, [topic])?;
        let config = self.catalog.topics.require(topic)?;
        self.catalog.groups.require(&reset.group)?;
        let queue_ids = match queue_id {
            Some(id) if config.read_queues().contains(&id) => id..id + 1,
            Some(id) => return Err(Refusal::no_such_queue(topic, id.into(), config.read_count)),
            None => config.read_queues(),
        };
        check_queue_count(queue_ids.len())?;

        if let Some((id, offset)) = queue_id.zip(offset) {
            let bounds = self.log.queues().bounds(topic, id);
            if !(bounds.min..=bounds.max).contains(&offset) {
                return Err(Refusal::error(format_args!("the offset must be {} to {}", bounds.min, bounds.max)));
            }
            return self.move_group(to, reset, [(id, offset)]);
        }
        let time = if reset.time_ms < 0 { i64::MAX } else { reset.time_ms };
        let search = |id| Request::Search { queue: QueueName::new(topic, id), time, now: self.env.now.unix_ms };
        let searches = queue_ids.clone().map(search).collect();
        self.log.read_all(searches, Pending::Operation(to, Step::ResetPositions { reset: reset.into(), queue_ids }))
    }

    /// Stores the offset that `targets` has for each queue id, and tells the group's members.
    pub(crate) fn move_group(
        &mut self,
        to: ReplyTo,
        reset: Reset,
        targets: impl IntoIterator<Item = (u32, u64)>,
    ) -> Result<(), Refusal> {
        let Reset { group, topic, may_skip, .. } = &reset;
        // Before any offset moves, since members that are not told would write their old ones back.
        let queue_count = self.catalog.topics.require(topic)?.read_queues().len();
        let charge = Subscriptions::charge_for_resets(&self.env.budget, queue_count.min(MAX_QUEUES))?;
        let mut moved = ResetOffsets::default();
        for (id, target) in targets {
            let limit = self.catalog.offsets.get(group, topic, id).filter(|_| !may_skip);
            let offset = target.min(limit.unwrap_or(u64::MAX)).min(self.log.queues().safe_end(topic, id));
            self.catalog.place(self.env.now.unix_ms, group, topic, id, offset)?;
            self.in_flight.forget(self.env.now, GroupTopic::new(group, topic).queue(id));
            self.env.traffic.forget_pull_end(topic, group, id);
            moved.offsets.insert(Queue::new(&**topic, &*self.env.config.name, id), offset);
        }
        self.tell_members(reset, &moved, charge);
        self.log.after_sync_and_confirmation(Pending::Operation(to, Step::Sync(Box::new(Answer::Reset(moved)))));
        Ok(())
    }

    fn tell_members(&mut self, reset: Reset, moved: &ResetOffsets, charge: Charge) {
        let Reset { group, topic, time_ms, .. } = reset;
        let Some(consumers) = self.clients.members.consumers_mut(&group) else { return };
        if consumers.consume_type == ConsumeType::Pull && consumers.message_model == MessageModel::Clustering {
            let offsets = moved.offsets.iter().map(|(queue, &offset)| (queue.id, offset));
            return consumers.subscriptions.add_resets(&topic, offsets, charge);
        }
        let members = consumers.members().iter().map(|(&id, member)| (id, member.program.language)).collect();
        let reset = OffsetsReset { group, topic, time_ms, offsets: moved.clone(), members };
        self.outbox.request(ClientRequest::OffsetsReset(reset.into()));
    }
}
