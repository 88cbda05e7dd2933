//! The messages whose invisible time the broker renews for one client.
//!
//! Each renewal is short, so that messages come again soon if the broker stops, which forgets every lease.

use alloc::vec::Vec;
use core::time::Duration;

use super::reply::Received;
use crate::Instant;
use crate::broker::common::{Charge, Priority};
use crate::broker::consume::Consume;
use crate::broker::in_flight::{GroupQueue, GroupTopic, InFlight, Message, State, Token};

/// How long a message is invisible from its delivery, and from each renewal.
pub(super) const RENEWED_TIME: Duration = Duration::from_secs(60);
/// A message is renewed no longer than this after its delivery, as on Apache's proxy.
const MAX_TIME: Duration = Duration::from_secs(3 * 3600);
/// After a release, this leaves time for acknowledgements that are on their way.
const RELEASED_TIME: Duration = Duration::from_secs(1);
/// What a lease takes with the longest names and the most messages.
const LEASE_BYTES: usize = 1024;
const MIN_PRUNED_COUNT: usize = 16;

#[derive(Default)]
pub(super) struct Leases {
    leases: Vec<Lease>,
    /// How many were left when those without messages were last dropped.
    pruned_count: usize,
}

/// What one call has received. A message drops out when its consumer finishes it or changes its invisible time.
struct Lease {
    of: GroupTopic,
    token: Token,
    /// When the messages turn visible.
    until: Instant,
    last_renewal: Instant,
    /// The queue id and offset of each.
    messages: Vec<(u32, u64)>,
    _charge: Charge,
}

impl Leases {
    /// Begins to renew what has just been `received`. If the budget has no room, those messages are not renewed.
    pub(super) fn insert(&mut self, parts: &Consume<'_>, received: &Received) {
        // A busy client finishes most of its messages long before their first renewal.
        if self.leases.len() >= MIN_PRUNED_COUNT.max(2 * self.pruned_count) {
            self.prune(parts.in_flight);
        }
        let Ok(charge) = parts.env.budget.charge(Priority::Low, LEASE_BYTES) else { return };
        let (now, popped) = (parts.env.now.monotonic, &received.popped);
        self.leases.push(Lease {
            of: received.of.clone(),
            token: Token::of(popped.pop_ms),
            until: now + popped.invisible_time,
            last_renewal: now + MAX_TIME,
            messages: popped.messages.iter().map(|message| (message.queue_id, message.offset)).collect(),
            _charge: charge,
        });
    }

    /// Renews the messages that have used up half of their time.
    pub(super) fn renew(&mut self, parts: &mut Consume<'_>) {
        let now = parts.env.now.monotonic;
        self.leases.retain(|lease| now < lease.last_renewal);
        self.prune(parts.in_flight);
        for lease in self.leases.iter_mut().filter(|lease| lease.until <= now + RENEWED_TIME / 2) {
            lease.hide_until(parts, now + RENEWED_TIME);
        }
    }

    /// Lets the messages come again, because their client has gone.
    pub(super) fn release(mut self, parts: &mut Consume<'_>) {
        let until = parts.env.now.monotonic + RELEASED_TIME;
        self.prune(parts.in_flight);
        self.leases.iter_mut().for_each(|lease| lease.hide_until(parts, until));
    }

    /// The queue and offset of each message that is being renewed.
    pub(super) fn messages<'a>(&'a self, in_flight: &'a InFlight) -> impl Iterator<Item = (GroupQueue, u64)> + 'a {
        self.leases.iter().flat_map(move |lease| {
            let held = lease.messages.iter().filter(move |&&(id, offset)| lease.find(in_flight, id, offset).is_some());
            held.map(|&(id, offset)| (lease.of.queue(id), offset))
        })
    }

    fn prune(&mut self, in_flight: &InFlight) {
        self.leases.retain_mut(|lease| {
            let mut messages = core::mem::take(&mut lease.messages);
            messages.retain(|&(id, offset)| lease.find(in_flight, id, offset).is_some());
            lease.messages = messages;
            !lease.messages.is_empty()
        });
        self.pruned_count = self.leases.len();
    }
}

impl Lease {
    /// The message, if it is still as this lease has left it.
    fn find(&self, in_flight: &InFlight, queue_id: u32, offset: u64) -> Option<Message> {
        let message = in_flight.get(&self.of.queue(queue_id))?.get(offset)?;
        ((message.state, message.token, message.until) == (State::Delivered, self.token, self.until)).then_some(message)
    }

    fn hide_until(&mut self, parts: &mut Consume<'_>, until: Instant) {
        for &(id, offset) in &self.messages {
            if let Some(message) = self.find(parts.in_flight, id, offset) {
                let changed = Message { until, ..message };
                parts.in_flight.update(parts.env, parts.catalog, &self.of.queue(id), |it| it.change(offset, changed));
            }
        }
        self.until = until;
    }
}
