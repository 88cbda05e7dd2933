//! Heartbeats. A broker sends check-backs and replies only on a connection that has carried one.

use alloc::vec;

use super::error::Problem;
use super::flight::Wait;
use super::{Producer, Token};
use crate::remoting::{Failure, Request};
use crate::route::excerpt;
use crate::send::Input;
use crate::wire::commands::{Heartbeat, ProducerData};
use crate::wire::{Frame, RequestCode, ResponseCode, json};
use crate::{ConnectionId, Now};

/// What a broker's answer to a heartbeat has shown.
#[derive(Clone, Copy, Debug)]
pub(super) struct Greeted {
    pub(super) has_timers: bool,
}

impl Producer {
    /// Makes sure that the connection to `master` carries a heartbeat. Returns it, and the answer if that has come.
    pub(super) fn greet(&mut self, now: Now, master: &str) -> (ConnectionId, Option<Greeted>) {
        let connection = self.endpoint.connect(now, master);
        if !self.greetings.contains_key(&connection) {
            self.send_heartbeat(now, connection);
        }
        (connection, self.greetings[&connection])
    }

    pub(super) fn handle_heartbeat_timeout(&mut self, now: Now) {
        if self.next_heartbeat.take_if(|due| *due <= now.monotonic).is_some() {
            for master in self.topics.masters() {
                let connection = self.endpoint.connect(now, &master);
                self.send_heartbeat(now, connection);
            }
        }
    }

    pub(super) fn handle_heartbeat_answer(
        &mut self,
        now: Now,
        connection: ConnectionId,
        answer: Result<Frame, Failure>,
    ) {
        let greeted = answer.map_err(Problem::Transport).and_then(|frame| match frame.response_code() {
            ResponseCode::SUCCESS => Ok(Greeted { has_timers: !frame.head.is_from_apache_4() }),
            code => Err(Problem::HeartbeatRefused { code, remark: excerpt(&frame.remark) }),
        });
        match (&greeted, self.greetings.get_mut(&connection)) {
            (Ok(greeted), Some(known)) => *known = Some(*greeted),
            _ => drop(self.greetings.remove(&connection)),
        }
        for flight in self.flights.wake_all(&Wait::Greeting(connection), None) {
            match &greeted {
                Ok(_) => self.start_attempt(now, flight),
                Err(problem) => self.fail_attempt(now, flight, Input::NotSent, problem.clone()),
            }
        }
        self.wake_introduced(now);
    }

    fn send_heartbeat(&mut self, now: Now, connection: ConnectionId) {
        let heartbeat = Heartbeat {
            client_id: self.encoder.client_id.clone(),
            producers: vec![ProducerData { group: self.config.group.clone() }],
            ..Heartbeat::default()
        };
        let request = Request::new(RequestCode::HEART_BEAT, &()).with_body(json::to_vec(&heartbeat));
        self.greetings.entry(connection).or_default();
        self.next_heartbeat.get_or_insert(now.monotonic + self.config.client.heartbeat_interval);
        // Its timeout can close the connection, so it must not be shorter than that of the sends beside it.
        let timeout = self.config.client.request_timeout.max(self.config.send_timeout);
        self.call(connection, request, now.monotonic + timeout, Token::Heartbeat(connection));
    }
}
