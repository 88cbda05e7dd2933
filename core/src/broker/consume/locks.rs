//! Taking and giving back the locks of an orderly consumer.

use alloc::vec::Vec;

use super::Consume;
use crate::broker::clients::check_length;
use crate::broker::common::{Caller, Refusal};
use crate::message::name;
use crate::storage::QueueName;
use crate::wire::Queue;
use crate::wire::commands::LockRequest;

impl Consume<'_> {
    /// Takes or renews what locks it can, and returns their queues.
    pub(crate) fn lock(&mut self, caller: &Caller, request: LockRequest) -> Result<Vec<Queue>, Refusal> {
        let LockRequest { client_id, group, mut queues, .. } = request;
        caller.identity.check_consumer(&group, queues.iter().map(|queue| &*queue.topic))?;
        name::check_group(&group)?;
        check_length("client id", &client_id)?;
        let (now, group, client_id) = (self.env.now.monotonic, group.into(), client_id.into());
        queues.retain(|queue| {
            name::check_topic(&queue.topic).is_ok() && self.clients.locks.take(now, &group, name_of(queue), &client_id)
        });
        Ok(queues)
    }

    pub(crate) fn unlock(&mut self, caller: &Caller, request: LockRequest) -> Result<(), Refusal> {
        let LockRequest { client_id, group, queues, .. } = request;
        caller.identity.check_consumer(&group, queues.iter().map(|queue| &*queue.topic))?;
        let group = group.into();
        for queue in &queues {
            self.clients.locks.release(&group, name_of(queue), &client_id);
        }
        Ok(())
    }
}

fn name_of(queue: &Queue) -> QueueName {
    QueueName::new(queue.topic.clone(), queue.id)
}
