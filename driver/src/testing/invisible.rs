//! Makes a jump of a test broker's clock count for the invisible times of popped messages.
//!
//! A consumer renews the invisible time of what it holds, and a jump leaves it no time to. So while a group has members,
//! a jump counts only for the messages that they have given back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_core::broker::Broker;
use ogive_core::remoting::IncomingRequest;
use ogive_core::wire::commands::{AckRequest, ChangeInvisibleTimeRequest};
use ogive_core::wire::{Language, RequestCode};
use ogive_core::{Instant, Now};

/// A message that a group has popped. The names have no namespace, since a received message shows none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Popped {
    group: String,
    topic: String,
    queue_id: u32,
    offset: u64,
}

impl Popped {
    pub(super) fn new(group: &str, topic: &str, queue_id: u32, offset: u64) -> Self {
        let bare = |name: &str| name.rsplit('%').next().unwrap_or(name).into();
        Self { group: bare(group), topic: bare(topic), queue_id, offset }
    }
}

/// A request to change an invisible time.
pub(super) struct Change {
    pub(super) message: Popped,
    pub(super) invisible_time: Duration,
    /// Ogive's consumer renews with the request by which it retries. Java's never renews.
    pub(super) may_be_renewal: bool,
}

impl Change {
    pub(super) fn of(request: &IncomingRequest) -> Option<Self> {
        let frame = &request.frame;
        if frame.request_code() != RequestCode::CHANGE_MESSAGE_INVISIBLETIME {
            return None;
        }
        let named: AckRequest<'_> = frame.fields.parse().ok()?;
        let change: ChangeInvisibleTimeRequest = frame.fields.parse().ok()?;
        Some(Self {
            message: Popped::new(
                named.group,
                named.topic,
                named.queue_id.try_into().ok()?,
                named.offset.try_into().ok()?,
            ),
            invisible_time: Duration::from_millis(change.invisible_ms.try_into().ok()?),
            may_be_renewal: frame.head.language == Language::RUST && change.suspend != Some(true),
        })
    }
}

/// The messages that were given back, and when each comes again. Times are those of the monotonic clock plus all jumps.
#[derive(Default)]
pub(super) struct GivenBack(BTreeMap<Popped, Instant>);

impl GivenBack {
    pub(super) fn insert(&mut self, message: Popped, due: Instant) {
        self.0.insert(message, due);
    }

    /// Those that are still invisible at `time`. It forgets the others.
    pub(super) fn invisible_at(&mut self, time: Instant) -> BTreeSet<Popped> {
        self.0.retain(|_, due| *due > time);
        self.0.keys().cloned().collect()
    }
}

/// Shortens the invisible times of the messages that were `given_back`, and all those of groups without members.
pub(super) fn let_time_pass(broker: &mut Broker, now: Now, time: Duration, given_back: &BTreeSet<Popped>) {
    let with_members: BTreeSet<_> = broker.groups_with_consumers().map(String::from).collect();
    broker.shorten_invisible_times_of(now, time, |group, topic, queue_id, offset| {
        !with_members.contains(group) || given_back.contains(&Popped::new(group, topic, queue_id, offset))
    });
}

pub(super) fn shorten(broker: &mut Broker, now: Now, time: Duration, message: &Popped) {
    broker.shorten_invisible_times_of(now, time, |group, topic, queue_id, offset| {
        Popped::new(group, topic, queue_id, offset) == *message
    });
}
