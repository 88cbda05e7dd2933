//! When a producer sends heartbeats. A broker sends check-backs and replies only on a connection that has carried one.

use super::Producer;
use super::error::Problem;
use super::pending::Wait;
use crate::client::{Registration, Role};
use crate::remoting::Failure;
use crate::route::excerpt;
use crate::send::Input;
use crate::wire::commands::ProducerData;
use crate::wire::{Frame, ResponseCode};
use crate::{ConnectionId, Now};

impl Producer {
    /// Makes sure that the connection to `master` carries a heartbeat. Returns it, and what has become of that.
    pub(super) fn register(&mut self, now: Now, master: &str) -> (ConnectionId, Registration) {
        let registration = self.client.registration(master);
        if registration.is_none() {
            self.send_heartbeat(now, master);
        }
        (self.client.endpoint.connect(now, master), registration.unwrap_or(Registration::Pending))
    }

    pub(super) fn handle_heartbeat_timeout(&mut self, now: Now) {
        if self.next_heartbeat.take_if(|due| *due <= now.monotonic).is_some() {
            for master in self.topics.masters() {
                self.send_heartbeat(now, &master);
            }
        }
    }

    /// Lets the sends that waited for a heartbeat go on, or fails their attempts.
    pub(super) fn handle_heartbeat_answer(
        &mut self,
        now: Now,
        connection: ConnectionId,
        answer: Result<Frame, Failure>,
    ) {
        let result = answer.map_err(Problem::Transport).and_then(|frame| match frame.response_code() {
            ResponseCode::SUCCESS => Ok(()),
            code => Err(Problem::HeartbeatRefused { code, remark: excerpt(&frame.remark) }),
        });
        for send in self.sends.wake_all(&Wait::Heartbeat(connection), None) {
            match &result {
                Ok(()) => self.start_attempt(now, send),
                Err(problem) => self.fail_attempt(now, send, Input::NotSent, problem.clone()),
            }
        }
        self.resume_requests(now);
    }

    pub(super) fn role(&self) -> Role {
        Role::Producer(ProducerData { group: self.config.group.clone() })
    }

    fn send_heartbeat(&mut self, now: Now, master: &str) {
        self.next_heartbeat.get_or_insert(now.monotonic + self.config.client.heartbeat_interval);
        // Its timeout can close the connection, so it must not be shorter than that of the sends beside it.
        let timeout = self.config.client.request_timeout.max(self.config.send_timeout);
        let heartbeat = self.client.heartbeat(now, master, self.role(), timeout);
        self.send_for_client(heartbeat);
    }
}
