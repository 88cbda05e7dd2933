use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use crate::message::name::InvalidName;

/// Why a topic has no usable route. It shows each name server that was asked, with what came of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct RouteError {
    kind: RouteErrorKind,
    topic: Arc<str>,
    asked: Vec<(Arc<str>, String)>,
}

impl RouteError {
    pub(crate) fn new(kind: RouteErrorKind, topic: Arc<str>, asked: Vec<(Arc<str>, String)>) -> Self {
        Self { kind, topic, asked }
    }

    /// What went wrong.
    pub fn kind(&self) -> RouteErrorKind {
        self.kind
    }

    /// The topic, with any namespace.
    pub fn topic(&self) -> &str {
        &self.topic
    }
}

impl fmt::Display for RouteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no route for the topic {:?}", self.topic)?;
        for (index, (name_server, outcome)) in self.asked.iter().enumerate() {
            write!(f, "{} name server {name_server} {outcome}", if index == 0 { ":" } else { ";" })?;
        }
        f.write_str(match self.kind {
            RouteErrorKind::UnknownTopic => {
                ". Create the topic or turn on the broker's autoCreateTopicEnable, and check that the broker registers \
                 with this name server"
            }
            RouteErrorKind::Unreachable => ". Check the name server's address, and that it runs and can be reached",
            RouteErrorKind::NotWritable => ". Check that a master is up, and the topic's and the broker's permissions",
            RouteErrorKind::StaticTopic => ". Static topics are not supported; use an ordinary one",
            RouteErrorKind::InvalidTopic => ": a topic name is 1 to 127 of the characters A-Z a-z 0-9 % - _ |",
            RouteErrorKind::Closed => ": the client is closed",
        })
    }
}

/// The kinds of [`RouteError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RouteErrorKind {
    /// The name server does not know the topic.
    UnknownTopic,
    /// No name server gave a usable answer.
    Unreachable,
    /// The topic has no queue that takes sends.
    NotWritable,
    /// The topic is one of the static topics of Apache 5.x, which are not supported.
    StaticTopic,
    /// No topic can have this name.
    InvalidTopic,
    /// The client was closed first.
    Closed,
}

/// A setting that a client cannot work with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// No name server is set.
    #[error("no name server is set; give at least one as host:port")]
    NoNameServer,
    /// An address is not `host:port`.
    #[error("the address {0:?} is not host:port; separate several with `;` and put an IPv6 address in brackets")]
    Address(String),
    /// The URL of the name server list is not valid, or did not give a list.
    #[error("no name server list from {url:?}: {reason}")]
    NameServerUrl {
        /// The URL.
        url: String,
        /// What is wrong.
        reason: String,
    },
    /// A group, topic or namespace breaks the rules for names.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// A setting is outside what it allows.
    #[error("the setting `{setting}` must be {rule}")]
    Setting {
        /// The method that sets it.
        setting: &'static str,
        /// What it allows.
        rule: &'static str,
    },
}

impl ConfigError {
    pub(crate) fn unless(holds: bool, setting: &'static str, rule: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::Setting { setting, rule }) }
    }
}
