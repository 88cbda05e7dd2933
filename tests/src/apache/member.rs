use std::net::TcpStream;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Java;

/// A Java push consumer that starts at the first message, and stays in its group until it leaves or is dropped.
#[derive(Debug)]
pub struct Member {
    java: Java,
    group: String,
    call: Option<TcpStream>,
}

/// What a [`Member`] has.
#[derive(Debug, Deserialize)]
pub struct Progress {
    /// The ids of the queues that are its share, sorted.
    pub queues: Vec<u32>,
    /// The bodies that it has consumed, in order.
    pub bodies: Vec<String>,
}

impl Member {
    /// Starts the one Java member of `group`.
    pub fn join(java: &Java, topic: &str, group: &str, orderly: bool) -> Self {
        Self::join_with(java, topic, group, orderly, "average")
    }

    /// Like [`join`](Self::join), with one of the allocations that `Member.java` names.
    pub fn join_with(java: &Java, topic: &str, group: &str, orderly: bool, allocation: &str) -> Self {
        let call =
            json!({ "tool": "join", "topic": topic, "group": group, "orderly": orderly, "allocation": allocation });
        Self { java: java.clone(), group: group.into(), call: Some(java.open::<IgnoredAny>(call).1) }
    }

    /// What it has now, or had when it left.
    pub fn progress(&self) -> Progress {
        self.java.call(json!({ "tool": "look", "group": self.group }))
    }

    /// Begins to shut it down.
    pub fn leave(&mut self) {
        self.call = None;
    }
}
