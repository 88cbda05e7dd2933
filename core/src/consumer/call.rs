//! The consumer's requests: where each goes, and who takes its answer.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::error::Error;
use core::fmt::Display;
use core::time::Duration;

use super::lane::LaneId;
use super::send_back::SendBack;
use super::{CommitId, Consumer, ConsumerError};
use crate::remoting::{Failure, Request, RequestId};
use crate::route::{LookupId, excerpt};
use crate::wire::commands::BrokerData;
use crate::wire::{Frame, ResponseCode};
use crate::{Instant, Now};

/// The token of a request.
#[derive(Debug)]
pub(super) struct Call {
    purpose: Purpose,
    broker: Arc<str>,
}

#[derive(Debug)]
pub(super) enum Purpose {
    Route(LookupId),
    Heartbeat,
    CheckFilter,
    Members {
        topic: usize,
    },
    /// A pull, or a question about where to pull from.
    Step {
        lane: LaneId,
        epoch: u64,
    },
    Lock {
        lane: LaneId,
        asked_at: Instant,
    },
    Unlock(LaneId),
    Commit {
        lane: LaneId,
        offset: u64,
        waiters: Vec<CommitId>,
    },
    SendBack(SendBack),
    Trace {
        records: u64,
    },
    Unregister,
}

/// Which of a broker's servers will do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Server {
    Master,
    /// The one with this broker id, or else the master, or else any.
    Preferably(i64),
}

impl Server {
    pub(super) const ANY: Self = Self::Preferably(BrokerData::MASTER_ID);

    fn address(self, broker: &BrokerData) -> Option<&str> {
        match self {
            Self::Master => broker.master(),
            Self::Preferably(id) => broker.addresses.get(&id).or(broker.addresses.values().next()).map(String::as_str),
        }
    }
}

/// How a request ended.
pub(super) struct Answer {
    pub(super) broker: Arc<str>,
    result: Result<Frame, Failure>,
}

impl Answer {
    /// Parses a response whose code is 0 or one of `other_codes`. `task` completes "cannot" in the error.
    pub(super) fn read<T>(
        &self,
        task: impl Display,
        other_codes: &[ResponseCode],
        parse: impl FnOnce(&Frame) -> Result<T, Box<dyn Error>>,
    ) -> Result<T, ConsumerError> {
        let broker = || self.broker.clone();
        let unreachable = |reason| ConsumerError::Unreachable { task: task.to_string(), broker: broker(), reason };
        let frame = self.result.as_ref().map_err(|failure| unreachable(failure.to_string()))?;
        let code = frame.response_code();
        if code != ResponseCode::SUCCESS && !other_codes.contains(&code) {
            let remark = excerpt(&frame.remark);
            return Err(ConsumerError::Refused { task: task.to_string(), broker: broker(), code, remark });
        }
        parse(frame).map_err(|error| unreachable(format!("its answer is unreadable: {:?}", error.to_string())))
    }

    pub(super) fn check(&self, task: impl Display) -> Result<(), ConsumerError> {
        self.read(task, &[], |_| Ok(()))
    }
}

impl Consumer {
    pub(super) fn ask(&mut self, now: Now, address: &str, request: Request, purpose: Purpose) {
        self.ask_by(now, address, request, now.monotonic + self.config.client.request_timeout, purpose);
    }

    pub(super) fn ask_by(
        &mut self,
        now: Now,
        address: &str,
        request: Request,
        deadline: Instant,
        purpose: Purpose,
    ) -> RequestId {
        let connection = self.endpoint.connect(now, address);
        self.endpoint.request(connection, request, deadline, Call { purpose, broker: address.into() })
    }

    /// Asks the broker of a lane's queue, which may hold the request for `wait`.
    pub(super) fn ask_about(
        &mut self,
        now: Now,
        id: LaneId,
        server: Server,
        request: Request,
        wait: Duration,
        purpose: Purpose,
    ) -> Option<RequestId> {
        let lane = &self.lanes[&id];
        let (name, route) = (&lane.source.on_wire.broker, self.topics[lane.topic].route.clone());
        let broker = route.iter().flat_map(|route| &route.brokers).find(|broker| *broker.name == **name);
        let Some(address) = broker.and_then(|broker| server.address(broker)) else {
            self.fail_unroutable(name.clone(), purpose);
            return None;
        };
        let deadline = now.monotonic + wait + self.config.client.request_timeout;
        Some(self.ask_by(now, address, request, deadline, purpose))
    }

    /// Fails a request for which the route of `name` has no address.
    pub(super) fn fail_unroutable(&mut self, name: Arc<str>, purpose: Purpose) {
        self.unroutable.push_back(Call { purpose, broker: name });
    }

    pub(super) fn handle_answer(&mut self, now: Now, Call { purpose, broker }: Call, result: Result<Frame, Failure>) {
        let answer = Answer { broker, result };
        match purpose {
            Purpose::Route(lookup) => self.router.handle_answer(now.monotonic, &lookup, answer.result),
            Purpose::Heartbeat => self.handle_heartbeat(now, &answer),
            Purpose::CheckFilter => self.handle_filter_check(&answer),
            Purpose::Members { topic } => self.handle_members(now, topic, &answer),
            Purpose::Step { lane, epoch } => self.handle_step(now, lane, epoch, &answer),
            Purpose::Lock { lane, asked_at } => self.handle_lock(now, lane, asked_at, &answer),
            Purpose::Unlock(lane) => self.remove_lane(now, lane),
            Purpose::Commit { lane, offset, waiters } => self.handle_commit(now, lane, offset, &waiters, &answer),
            Purpose::SendBack(back) => self.handle_send_back(now, back, &answer),
            Purpose::Trace { records } => self.handle_trace_sent(records, &answer),
            Purpose::Unregister => drop(self.brokers.remove(&answer.broker)),
        }
    }
}
