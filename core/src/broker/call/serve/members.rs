//! A client joins its groups, stays in them and leaves them. While it is a producer there, it is asked about transactions.

use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use bytes::Bytes;

use super::{Progress, Serve, Stepped};
use crate::ConnectionId;
use crate::broker::call::as_request;
use crate::broker::call::group_settings::group_settings;
use crate::broker::call::open::{Open, Stage};
use crate::broker::call::reply::{self, Reply, Settings};
use crate::broker::call::request::{Role, Ticket};
use crate::broker::clients::{GroupKind, Program};
use crate::broker::common::{Caller, Refusal};
use crate::broker::consume::MAX_POP_COUNT;
use crate::broker::work::CheckBack;
use crate::wire::commands::{Heartbeat, ProducerData};

/// How long a producer has to take a check-back.
const CHECK_BACK_TIMEOUT: Duration = Duration::from_secs(10);
/// The most calls of one client that wait for a check-back. One is enough, and a second may overlap with it.
const MAX_LISTENERS: usize = 8;

/// Joining and leaving.
impl Serve<'_> {
    pub(super) fn join(&mut self, caller: &Caller, client_id: &str, role: &Role) -> Stepped {
        let session = self.calls.sessions.touch(&self.parts.env, caller.connection(), client_id)?;
        let (env, groups) = (&self.parts.env, &mut self.parts.catalog.groups);
        let group = match role {
            Role::Producer { .. } => None,
            Role::Consumer { group, .. } => {
                Some(group_settings(groups.ensure(env.now.unix_ms, group)?, &env.config.delay_levels))
            }
        };
        let settings =
            Settings { max_body_bytes: env.config.max_message_size, max_receive_count: MAX_POP_COUNT, group };
        let mut heartbeat = as_request::heartbeat(client_id, role);
        // The group keeps the subscription with the newest version.
        for subscription in heartbeat.consumers.iter_mut().flat_map(|consumer| &mut consumer.subscriptions) {
            subscription.version = env.now.unix_ms;
        }
        self.join_groups(caller, session, heartbeat)?;
        Ok(Progress::Ended(Reply::Settings(settings)))
    }

    pub(super) fn heartbeat(&mut self, caller: &Caller, client_id: &str, group: Option<&str>) -> Stepped {
        let session = self.calls.sessions.touch(&self.parts.env, caller.connection(), client_id)?;
        let producers = self.producer_groups(session).map(|group| ProducerData { group: (*group).into() }).collect();
        let consumers = group.map(as_request::consumer).into_iter().collect();
        let heartbeat = Heartbeat { client_id: client_id.into(), consumers, producers, is_short: true };
        self.join_groups(caller, session, heartbeat)?;
        Ok(Progress::Ended(Reply::Done))
    }

    pub(super) fn leave(&mut self, caller: &Caller, client_id: &str) -> Progress {
        if let Some(session) = self.calls.sessions.find(caller.connection(), client_id) {
            self.end_session(session);
        }
        Progress::Ended(Reply::Done)
    }

    /// Lets a producer be asked about the transactions of `topic`, which it may not have named when it joined.
    pub(super) fn join_if_listening(&mut self, caller: &Caller, client_id: &str, topic: &str) -> Result<(), Refusal> {
        let Some(id) = self.calls.sessions.find(caller.connection(), client_id) else { return Ok(()) };
        if self.calls.sessions.get_mut(id).is_none_or(|session| session.listeners.is_empty()) {
            return Ok(());
        }
        self.join_groups(
            caller,
            id,
            as_request::heartbeat(client_id, &Role::Producer { topics: [topic.into()].into() }),
        )
    }

    pub(super) fn end_session(&mut self, id: ConnectionId) {
        let Some(session) = self.calls.sessions.remove(id) else { return };
        self.parts.consume().leave_all(id);
        session.leases.release(&mut self.parts.consume());
        for (check_back, ..) in session.check_backs {
            self.parts.schedule.handle_check_back_end(&self.parts.env, check_back, false);
        }
        for listener in session.listeners {
            self.end_listener(listener, Reply::Done);
        }
    }

    pub(super) fn sweep_sessions(&mut self) {
        let now = self.parts.env.now.monotonic;
        for session in self.calls.sessions.silent(now) {
            self.end_session(session);
        }
        for session in self.calls.sessions.iter_mut() {
            session.leases.renew(&mut self.parts.consume());
            if session.check_backs.front().is_some_and(|&(.., deadline)| deadline <= now) {
                for (check_back, ..) in mem::take(&mut session.check_backs) {
                    self.parts.schedule.handle_check_back_end(&self.parts.env, check_back, false);
                }
            }
        }
    }

    fn join_groups(&mut self, caller: &Caller, session: ConnectionId, heartbeat: Heartbeat) -> Result<(), Refusal> {
        let head = caller.reply_to.responder.request();
        self.parts.consume().join(
            caller,
            session,
            Program { language: head.language, version: head.version },
            heartbeat,
        )
    }

    fn producer_groups(&self, session: ConnectionId) -> impl Iterator<Item = Arc<str>> + use<> {
        let groups = self.parts.clients.members.groups_of(session).into_iter();
        groups.filter_map(|(kind, group)| (kind == GroupKind::Producer).then_some(group))
    }
}

/// Check-backs.
impl Serve<'_> {
    /// Takes a check-back that the schedule has addressed to a session.
    pub(crate) fn ask_producer(&mut self, check_back: CheckBack, half: Bytes) {
        let session = self.calls.sessions.get_mut(check_back.producer);
        let (is_present, question) = (session.is_some(), reply::CheckBack::new(half));
        let Some((session, question)) = session.zip(question) else {
            // A damaged half message must use up its checks, or its transaction would never end.
            return self.parts.schedule.handle_check_back_end(&self.parts.env, check_back, is_present);
        };
        match session.listeners.pop() {
            Some(listener) => {
                self.note_sent(check_back);
                self.end_listener(listener, Reply::CheckBack(question));
            }
            None => {
                session.check_backs.push_back((
                    check_back,
                    question,
                    self.parts.env.now.monotonic + CHECK_BACK_TIMEOUT,
                ));
            }
        }
    }

    pub(super) fn await_check_back(&mut self, caller: &Caller, client_id: &str) -> Stepped {
        let id = self.calls.sessions.touch(&self.parts.env, caller.connection(), client_id)?;
        let session = self.calls.sessions.get_mut(id).expect("it was just found or opened");
        if let Some((check_back, question, _)) = session.check_backs.pop_front() {
            self.note_sent(check_back);
            return Ok(Progress::Ended(Reply::CheckBack(question)));
        }
        if session.listeners.len() == MAX_LISTENERS {
            return Err(
                Refusal::busy(format_args!("{MAX_LISTENERS} calls of this client wait for a check-back")).into()
            );
        }
        session.listeners.push(Ticket::of(caller.reply_to));
        Ok(Progress::Waits(Stage::CheckBack(id)))
    }

    pub(super) fn stop_listening(&mut self, id: ConnectionId, listener: Ticket) {
        let Some(session) = self.calls.sessions.get_mut(id) else { return };
        session.listeners.retain(|&other| other != listener);
        if session.listeners.is_empty() {
            for group in self.producer_groups(id) {
                self.parts.consume().leave(GroupKind::Producer, &group, id);
            }
        }
    }

    fn end_listener(&mut self, listener: Ticket, reply: Reply) {
        if let Some(Open { caller, is_wanted, .. }) = self.calls.open.remove(&listener) {
            self.go_on(caller, is_wanted, Ok(Progress::Ended(reply)));
        }
    }

    fn note_sent(&mut self, check_back: CheckBack) {
        self.parts.env.stats.check_backs += 1;
        self.parts.schedule.handle_check_back_end(&self.parts.env, check_back, true);
    }
}
