//! Being a member: heartbeats to the brokers, and this member's share of each topic.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use super::call::{Answer, Purpose};
use super::{Consumer, ConsumerError, Event, FAILURE_PAUSE, Position, Sharing};
use crate::message::Queue;
use crate::remoting::Request;
use crate::wire::commands::{
    ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, MemberList, MembersRequest, MessageModel,
};
use crate::wire::{RequestCode, json};
use crate::{Instant, Now};

/// One server, master or slave, of a subscribed topic.
#[derive(Debug, Default)]
pub(super) struct Broker {
    pub(super) standing: Standing,
    /// `None` while a heartbeat is in flight.
    pub(super) heartbeat_at: Option<Instant>,
}

/// Whether a broker counts this consumer as a member.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Unknown,
    Joined,
    Failed(ConsumerError),
}

impl Consumer {
    /// Sends the heartbeats that are due, and returns when the next is.
    pub(super) fn send_heartbeats(&mut self, now: Now) -> Option<Instant> {
        let due = self.brokers.iter_mut().filter_map(|(address, broker)| {
            broker.heartbeat_at.take_if(|due| *due <= now.monotonic).map(|_| address.clone())
        });
        for address in due.collect::<Vec<_>>() {
            let request = Request::new(RequestCode::HEART_BEAT, &()).with_body(json::to_vec(&self.heartbeat()));
            self.ask(now, &address, request, Purpose::Heartbeat);
        }
        self.brokers.values().filter_map(|broker| broker.heartbeat_at).min()
    }

    pub(super) fn handle_heartbeat(&mut self, now: Now, answer: &Answer) {
        let Some(broker) = self.brokers.get_mut(&answer.broker) else { return };
        let result = answer.check(format_args!("join the group {}", self.config.group));
        let pause = if result.is_ok() { self.config.client.heartbeat_interval } else { FAILURE_PAUSE };
        broker.heartbeat_at = Some(now.monotonic + pause);
        let standing = result.clone().map_or_else(Standing::Failed, |()| Standing::Joined);
        match (core::mem::replace(&mut broker.standing, standing), result) {
            (Standing::Joined, Ok(())) => {}
            (_, Ok(())) => {
                self.rebalance_now(now);
                self.expect_retry_queue(now, &answer.broker);
            }
            (before, Err(error)) => self.report_failure(error, matches!(before, Standing::Failed(_))),
        }
        self.upkeep_now(now);
    }

    /// A broker knows its members by their connections.
    pub(super) fn join_again(&mut self, now: Now, address: &str) {
        if let Some(broker) = self.brokers.get_mut(address).filter(|broker| broker.standing == Standing::Joined) {
            broker.standing = Standing::Unknown;
            broker.heartbeat_at = broker.heartbeat_at.map(|due| due.min(now.monotonic + FAILURE_PAUSE));
            self.upkeep_now(now);
        }
    }

    pub(super) fn rebalance_now(&mut self, now: Now) {
        if self.config.sharing == Sharing::Clustering {
            self.topics.iter_mut().for_each(|topic| topic.rebalance_at = Some(now.monotonic));
            self.upkeep_now(now);
        }
    }

    /// Asks for the group's members for each topic that is due, and returns when the next is.
    pub(super) fn ask_for_members(&mut self, now: Now) -> Option<Instant> {
        for index in 0..self.topics.len() {
            let topic = &mut self.topics[index];
            let has_joined =
                |address: &&str| self.brokers.get(*address).is_some_and(|broker| broker.standing == Standing::Joined);
            let Some(address) = topic.addresses().find(has_joined).map(String::from) else { continue };
            if !topic.is_asking && topic.rebalance_at.take_if(|due| *due <= now.monotonic).is_some() {
                topic.is_asking = true;
                let request =
                    Request::new(RequestCode::GET_CONSUMER_LIST_BY_GROUP, &MembersRequest { group: &self.group });
                self.ask(now, &address, request, Purpose::Members { topic: index });
            }
        }
        // One that is overdue waits for an answer or a heartbeat, and either brings us back here.
        self.topics.iter().filter_map(|topic| topic.rebalance_at).filter(|&due| due > now.monotonic).min()
    }

    pub(super) fn handle_members(&mut self, now: Now, index: usize, answer: &Answer) {
        let members = answer.read(format_args!("list the members of {}", self.config.group), &[], |frame| {
            Ok(json::from_slice::<MemberList>(&frame.body)?.client_ids)
        });
        let topic = &mut self.topics[index];
        topic.is_asking = false;
        let pause = if members.is_ok() { self.config.rebalance_interval } else { Duration::ZERO };
        topic.rebalance_at.get_or_insert(now.monotonic + pause);
        match members {
            Ok(members) => {
                let share = allocate(topic.queues.len(), &members, &self.client_id);
                let queues = topic.queues[share.clone().unwrap_or_default()].iter().cloned().collect();
                self.set_share(now, index, queues);
                if share.is_none() {
                    self.join_again(now, &answer.broker);
                }
            }
            // The present share stays. The next broker is asked until this one has had a heartbeat again.
            Err(error) => {
                self.join_again(now, &answer.broker);
                self.fail_start_unless_joined(index, &error);
                self.report_failure(error, false);
            }
        }
        self.upkeep_now(now);
    }

    pub(super) fn set_share(&mut self, now: Now, index: usize, share: BTreeSet<Queue>) {
        if self.closing.is_some() || self.topics[index].share.as_ref() == Some(&share) {
            return;
        }
        let before = self.topics[index].share.replace(share.clone()).unwrap_or_default();
        // Without a lock the next member is reading already, and the sooner it has our offset the less it repeats.
        let patience = if self.config.orderly { Duration::MAX } else { Duration::ZERO };
        for queue in before.difference(&share) {
            if let Some(&id) = self.lane_ids.get(queue) {
                self.leave_lane(now, id, patience);
            }
        }
        // A queue that is still being given up is opened again when that is done.
        for queue in share.difference(&before) {
            if !self.lane_ids.contains_key(queue) {
                self.open_lane(now, index, queue.clone());
            }
        }
        if share != before {
            self.stats.rebalances += 1;
            let queues = share.iter().map(|queue| self.shown(queue)).collect();
            self.events.push_back(Event::Rebalanced { topic: self.topics[index].shown.clone(), queues });
        }
    }

    /// Keeps the table of brokers in step with the routes.
    pub(super) fn update_brokers(&mut self, now: Now) {
        if self.config.sharing == Sharing::Manual {
            return;
        }
        let addresses: BTreeSet<_> = self.topics.iter().flat_map(|topic| topic.addresses()).collect();
        self.brokers.retain(|address, _| addresses.contains(&**address));
        for address in addresses {
            let new = Broker { heartbeat_at: Some(now.monotonic), ..Broker::default() };
            self.brokers.entry(Arc::from(address)).or_insert(new);
        }
    }

    fn heartbeat(&self) -> Heartbeat {
        let consumer = ConsumerData {
            group: self.group.clone(),
            consume_type: ConsumeType::Push,
            message_model: match self.config.sharing {
                Sharing::Broadcasting => MessageModel::Broadcasting,
                _ => MessageModel::Clustering,
            },
            consume_from_where: match self.config.start {
                Position::Last => ConsumeFrom::Last,
                Position::Time(_) => ConsumeFrom::Timestamp,
                _ => ConsumeFrom::First,
            },
            subscriptions: self.topics.iter().map(|topic| topic.subscription.clone()).collect(),
        };
        Heartbeat { client_id: self.client_id.clone(), consumers: vec![consumer], ..Heartbeat::default() }
    }
}

/// Which of the sorted queues are `me`'s, as Java's `AllocateMessageQueueAveragely` has it. `None` for a stranger.
pub(super) fn allocate(queue_count: usize, members: &[String], me: &str) -> Option<Range<usize>> {
    members.iter().find(|member| *member == me)?;
    // Java sorts text by its UTF-16 units.
    let place = members.iter().filter(|member| member.encode_utf16().lt(me.encode_utf16())).count();
    let (each, extra) = (queue_count / members.len(), queue_count % members.len());
    let start = place * each + place.min(extra);
    Some(start..start + each + usize::from(place < extra))
}
