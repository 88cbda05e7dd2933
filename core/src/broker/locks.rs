//! Queue locks, by which an orderly consumer keeps the rest of its group off a queue.
//!
//! They live in memory and outlast their connection: the holder may still be consuming.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::time::Duration;

use super::members::check_length;
use super::{Broker, Refusal};
use crate::Instant;
use crate::message::name;
use crate::remoting::{IncomingRequest, Response};
use crate::storage::QueueName;
use crate::wire::commands::{LockRequest, LockResponse};
use crate::wire::{Queue, json};

/// How long a lock lasts from its last renewal. Clients trust it for half as long.
const LEASE: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Locks(BTreeMap<Key, Lock>);

/// A group and a queue.
type Key = (Arc<str>, QueueName);

struct Lock {
    holder: Arc<str>,
    expiry: Instant,
}

impl Locks {
    pub(super) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, lock| lock.expiry > now);
    }

    fn take(&mut self, now: Instant, key: Key, client: &Arc<str>) -> bool {
        let is_free = match self.0.get(&key) {
            Some(lock) => lock.holder == *client || lock.expiry <= now,
            None => self.0.len() < MAX_LOCKS,
        };
        if is_free {
            self.0.insert(key, Lock { holder: client.clone(), expiry: now + LEASE });
        }
        is_free
    }

    fn release(&mut self, key: &Key, client: &str) {
        if self.0.get(key).is_some_and(|lock| *lock.holder == *client) {
            self.0.remove(key);
        }
    }
}

impl Broker {
    pub(super) fn lock_queues(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let LockRequest { client_id, group, mut queues } = self.body_of(request)?;
        name::check_group(&group)?;
        check_length("client id", &client_id)?;
        let (group, client) = (group.into(), client_id.into());
        queues.retain(|queue| {
            name::check_topic(&queue.topic).is_ok() && self.locks.take(self.now.monotonic, key(&group, queue), &client)
        });
        self.answer(request.responder(), Response::success().with_body(json::to_vec(&LockResponse { queues })));
        Ok(())
    }

    pub(super) fn unlock_queues(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let LockRequest { client_id, group, queues } = self.body_of(request)?;
        let group = group.into();
        for queue in &queues {
            self.locks.release(&key(&group, queue), &client_id);
        }
        self.answer(request.responder(), Response::success());
        Ok(())
    }
}

fn key(group: &Arc<str>, queue: &Queue) -> Key {
    (group.clone(), QueueName::new(queue.topic.clone(), queue.id))
}
