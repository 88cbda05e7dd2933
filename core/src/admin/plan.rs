//! Work of several steps: a round of requests, and a function from their answers to the rest of the work.
//!
//! A [`Plan`] is like a future without a runtime. [`then`](Plan::then) goes on after it, and [`zip`](Plan::zip) and
//! [`all`](Plan::all) run several side by side. Making one sends nothing; only the plan that is returned is carried out.
//!
//! The other machines keep pending work in enums. Here each operation forks and joins at several depths, so an enum would
//! need a case and a handler for every step, and an operation could no longer be read from top to bottom. These
//! closures own their data and cannot reach the machine.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;
use core::time::Duration;

use serde::de::DeserializeOwned;

use super::{AdminError, AdminErrorKind};
use crate::Instant;
use crate::remoting::{Failure, Request};
use crate::route::excerpt;
use crate::wire::{Frame, ResponseCode, json};

/// How many plans [`Plan::in_turns`] runs at once.
const TURN_WIDTH: usize = 32;

/// The requests that give a `T`. Topics and groups in it have the names that brokers know.
#[must_use]
pub(super) struct Plan<T>(pub(super) Step<T>);

pub(super) enum Step<T> {
    Done(Result<T, AdminError>),
    /// There is at least one call.
    Ask(Vec<Call>, Continuation<T>),
}

/// Takes the answers to each call, in the order of the calls. Each request has at least one.
pub(super) type Continuation<T> = Box<dyn FnOnce(Vec<Vec<Answer>>) -> Plan<T> + Send>;

pub(super) enum Call {
    Request {
        target: Target,
        request: Request,
        /// Counts if it is shorter than the client's own limit for a request.
        time_limit: Duration,
    },
    /// Sends nothing, and keeps its round from ending for this long.
    Pause(Duration),
}

pub(super) enum Target {
    /// All of them, until one succeeds.
    AnyNameServer,
    EachNameServer,
    One(Peer),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Peer {
    pub kind: PeerKind,
    pub address: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PeerKind {
    NameServer,
    Controller,
    /// With its name.
    Broker(Arc<str>),
}

pub(super) struct Answer {
    pub peer: Peer,
    pub outcome: Result<Frame, Failure>,
    /// When it came, in Unix milliseconds.
    pub received_ms: i64,
    /// The same moment on the monotonic clock.
    pub received_at: Instant,
}

impl<T: Send + 'static> Plan<T> {
    /// Turns the result into another.
    pub(super) fn map<U: Send + 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Plan<U> {
        self.try_map(|value| Ok(convert(value)))
    }

    /// A plan that needs no request.
    pub(super) fn done(value: T) -> Self {
        Self(Step::Done(Ok(value)))
    }

    /// Runs `build` now, so that it can check its arguments with `?`.
    pub(super) fn checked(build: impl FnOnce() -> Result<Self, AdminError>) -> Self {
        build().unwrap_or_else(|error| Self(Step::Done(Err(error))))
    }

    /// Turns the result into another, or into an error.
    pub(super) fn try_map<U: Send + 'static>(
        self,
        convert: impl FnOnce(T) -> Result<U, AdminError> + Send + 'static,
    ) -> Plan<U> {
        self.then(|value| convert(value).map(Plan::done))
    }

    /// Goes on with the plan that `next` makes of the result.
    pub(super) fn then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Result<Plan<U>, AdminError> + Send + 'static,
    ) -> Plan<U> {
        // Boxed at once, so that the recursion is compiled per pair of types and not per closure.
        self.chain(Box::new(next))
    }

    fn chain<U: Send + 'static>(self, next: Next<T, U>) -> Plan<U> {
        match self.0 {
            Step::Done(result) => Plan::checked(|| result.and_then(next)),
            Step::Ask(calls, rest) => Plan(Step::Ask(calls, Box::new(|answers| rest(answers).chain(next)))),
        }
    }

    /// Gives the error as a value, so that the work can go on.
    pub(super) fn into_result(self) -> Plan<Result<T, AdminError>> {
        match self.0 {
            Step::Done(result) => Plan::done(result),
            Step::Ask(calls, rest) => Plan(Step::Ask(calls, Box::new(|answers| rest(answers).into_result()))),
        }
    }

    /// Tries something else if this fails.
    pub(super) fn or_else(self, other: impl FnOnce(AdminError) -> Result<Self, AdminError> + Send + 'static) -> Self {
        self.into_result().then(|result| result.map(Self::done).or_else(other))
    }

    /// Tries something else if a server refuses this.
    pub(super) fn if_refused(self, other: impl FnOnce() -> Self + Send + 'static) -> Self {
        self.or_else(|error| if error.kind() == AdminErrorKind::Refused { Ok(other()) } else { Err(error) })
    }

    /// Runs both side by side, each to its end. Of two errors, the first counts.
    pub(super) fn zip<U: Send + 'static>(self, other: Plan<U>) -> Plan<(T, U)> {
        match (self.0, other.0) {
            (Step::Done(left), Step::Done(right)) => Plan(Step::Done(left.and_then(|left| Ok((left, right?))))),
            (left, right) => {
                let mut calls = Vec::new();
                let resume_left = Self(left).join_round(&mut calls);
                let resume_right = Plan(right).join_round(&mut calls);
                let resume = |answers: Vec<Vec<Answer>>| {
                    let answers = &mut answers.into_iter();
                    resume_left(answers).zip(resume_right(answers))
                };
                Plan(Step::Ask(calls, Box::new(resume)))
            }
        }
    }

    /// Runs all side by side, each to its end. Of several errors, the first counts.
    pub(super) fn all(plans: impl IntoIterator<Item = Self>) -> Plan<Vec<T>> {
        let mut calls = Vec::new();
        let members: Vec<_> = plans.into_iter().map(|plan| plan.join_round(&mut calls)).collect();
        let all_done = calls.is_empty();
        let resume = move |answers: Vec<Vec<Answer>>| {
            let answers = &mut answers.into_iter();
            members.into_iter().map(|resume| resume(answers)).collect::<Vec<_>>()
        };
        if !all_done {
            return Plan(Step::Ask(calls, Box::new(|answers| Self::all(resume(answers)))));
        }
        let results = resume(Vec::new()).into_iter().map(|plan| match plan.0 {
            Step::Done(result) => result,
            Step::Ask(..) => unreachable!("a plan that is not done has a call"),
        });
        Plan(Step::Done(results.collect()))
    }

    /// Like [`all`](Self::all), but only a few at a time, for plans that may be many or have large answers. None is
    /// started after an error.
    pub(super) fn in_turns(plans: impl IntoIterator<Item = Self>) -> Plan<Vec<T>> {
        Self::next_turn(Vec::from_iter(plans).into_iter(), Vec::new())
    }

    fn next_turn(mut waiting: vec::IntoIter<Self>, mut results: Vec<T>) -> Plan<Vec<T>> {
        // A loop takes the turns that need no request, so that many of them cannot fill the stack.
        while waiting.len() > 0 {
            match Self::all(waiting.by_ref().take(TURN_WIDTH)).0 {
                Step::Done(Ok(more)) => results.extend(more),
                turn => {
                    return Plan(turn).then(move |more| {
                        results.extend(more);
                        Ok(Self::next_turn(waiting, results))
                    });
                }
            }
        }
        Plan::done(results)
    }

    /// Adds this plan's calls to a round that others share, and returns what takes its answers out again.
    fn join_round(self, round: &mut Vec<Call>) -> Resume<T> {
        match self.0 {
            Step::Done(result) => Box::new(|_| Self(Step::Done(result))),
            Step::Ask(calls, next) => {
                let count = calls.len();
                round.extend(calls);
                Box::new(move |answers| next(answers.take(count).collect()))
            }
        }
    }
}

type Next<T, U> = Box<dyn FnOnce(T) -> Result<Plan<U>, AdminError> + Send>;
/// Takes one plan's answers from those of a round, and gives the rest of that plan.
type Resume<T> = Box<dyn FnOnce(&mut vec::IntoIter<Vec<Answer>>) -> Plan<T> + Send>;

/// The answers of whoever `target` stands for, sorted by address.
pub(super) fn ask(target: Target, request: Request) -> Plan<Vec<Answer>> {
    ask_within(target, request, Duration::MAX)
}

/// Like [`ask`], but waits no longer than `time_limit`.
pub(super) fn ask_within(target: Target, request: Request, time_limit: Duration) -> Plan<Vec<Answer>> {
    let next = |mut answers: Vec<Vec<Answer>>| {
        answers[0].sort_by(|a, b| a.peer.cmp(&b.peer));
        Plan::done(answers.swap_remove(0))
    };
    Plan(Step::Ask(vec![Call::Request { target, request, time_limit }], Box::new(next)))
}

/// Lets time pass. Plans that run beside this one wait too.
pub(super) fn pause(duration: Duration) -> Plan<()> {
    Plan(Step::Ask(vec![Call::Pause(duration)], Box::new(|_| Plan::done(()))))
}

/// The best answer of any name server: a success, or else a refusal. It is an error if none answers.
pub(super) fn ask_name_server(request: Request) -> Plan<Answer> {
    ask(Target::AnyNameServer, request).try_map(|mut answers| {
        let best =
            answers.iter().position(Answer::succeeded).or_else(|| answers.iter().position(|it| it.outcome.is_ok()));
        best.map(|best| answers.swap_remove(best)).ok_or_else(|| {
            let reasons: Vec<_> = answers.iter().filter_map(|answer| Some(answer.frame().err()?.to_string())).collect();
            AdminError::new(AdminErrorKind::Unreachable, reasons.join("; "))
        })
    })
}

impl Peer {
    pub(super) fn broker(name: &str, address: &str) -> Self {
        Self { kind: PeerKind::Broker(name.into()), address: address.into() }
    }

    pub(super) fn controller(address: &str) -> Self {
        Self { kind: PeerKind::Controller, address: address.into() }
    }

    /// Only a broker has one.
    pub(super) fn name(&self) -> String {
        match &self.kind {
            PeerKind::Broker(name) => String::from(&**name),
            PeerKind::NameServer | PeerKind::Controller => String::new(),
        }
    }

    /// Asks this server.
    pub(super) fn ask(&self, request: Request) -> Plan<Answer> {
        self.ask_within(request, Duration::MAX)
    }

    /// Asks this server, and waits no longer than `time_limit`.
    pub(super) fn ask_within(&self, request: Request, time_limit: Duration) -> Plan<Answer> {
        ask_within(Target::One(self.clone()), request, time_limit).map(|mut answers| answers.swap_remove(0))
    }

    /// Asks this server for a JSON body.
    pub(super) fn fetch<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Plan<T> {
        self.ask(request).try_map(|answer| answer.json())
    }

    /// Tells this broker to do something, and gives its name once it has.
    pub(super) fn change(&self, request: Request) -> Plan<String> {
        self.ask(request).try_map(|answer| answer.frame().map(|_| answer.peer.name()))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            PeerKind::NameServer => write!(f, "name server {}", self.address),
            PeerKind::Controller => write!(f, "controller {}", self.address.escape_debug()),
            PeerKind::Broker(name) => write!(f, "broker {} at {}", name.escape_debug(), self.address.escape_debug()),
        }
    }
}

impl Answer {
    pub(super) fn code(&self) -> Option<ResponseCode> {
        self.outcome.as_ref().ok().map(Frame::response_code)
    }

    pub(super) fn succeeded(&self) -> bool {
        self.code() == Some(ResponseCode::SUCCESS)
    }

    /// The response, whatever its code.
    pub(super) fn response(&self) -> Result<&Frame, AdminError> {
        let unreachable = |failure| AdminError::new(AdminErrorKind::Unreachable, format!("{}: {failure}", self.peer));
        self.outcome.as_ref().map_err(unreachable)
    }

    /// The response, if it is a success.
    pub(super) fn frame(&self) -> Result<&Frame, AdminError> {
        let frame = self.response()?;
        if !self.succeeded() {
            let message = format!("{} answered {} {:?}", self.peer, frame.response_code(), excerpt(&frame.remark));
            return Err(AdminError::new(AdminErrorKind::Refused, message));
        }
        Ok(frame)
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, AdminError> {
        json::from_slice(&self.frame()?.body).map_err(|error| self.malformed(error))
    }

    pub(super) fn malformed(&self, reason: impl fmt::Display) -> AdminError {
        let message = format!("{} gave an answer that cannot be read: {:?}", self.peer, reason.to_string());
        AdminError::new(AdminErrorKind::Malformed, message)
    }
}
