//! Access control, by the rules of Apache's `plain_acl.yml` (ACL 1.0).
//!
//! The core reads no files and no YAML. Deserialize a [`Document`] with any serde format, check it into [`Rules`], and
//! give those to [`Broker::set_access_rules`](crate::broker::Broker::set_access_rules).
//!
//! ```
//! use ogive_core::acl::{Document, Rules};
//!
//! let document: Document = serde_json::from_str(
//!     r#"{"accounts": [{"accessKey": "checkout", "secretKey": "a long secret", "topicPerms": ["orders=PUB"]}]}"#,
//! )?;
//! let mut rules = Rules::default();
//! rules.add(document)?;
//! assert_eq!(rules.account_count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod document;

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::net::{IpAddr, SocketAddr};

use address::AddressList;
pub use document::{Document, RulesError};

use crate::message::name::{self, RETRY_PREFIX, TRACE_TOPIC};
use crate::message::{Record, property};
use crate::remoting::{Credentials, IncomingRequest};
use crate::wire::json::JsonError;
use crate::wire::{FieldError, Frame};

/// Who may do what. The default lets nobody in. `Debug` shows no secret.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    trusted: Vec<AddressList>,
    accounts: BTreeMap<String, Arc<Account>>,
}

impl Rules {
    /// How many accounts there are.
    pub fn account_count(&self) -> usize {
        self.accounts.len()
    }

    /// Whether `address` is on the global white list.
    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|list| list.contains(address.to_canonical()))
    }

    /// Finds out who has sent a request.
    pub(crate) fn identify(&self, request: &IncomingRequest) -> Result<Identity, Denial> {
        let Frame { fields, body, .. } = &request.frame;
        self.identify_by(request.peer, Credentials::claimed_by(fields), |account| account.has_signed(fields, body))
    }

    /// Like [`identify`](Self::identify), but takes the request's word for its account.
    pub(crate) fn claimed_identity(&self, request: &IncomingRequest) -> Result<Identity, Denial> {
        self.identify_by(request.peer, Credentials::claimed_by(&request.frame.fields), |_| true)
    }

    /// Finds out who `peer` is. It claims the account `access_key`, and `has_signed` checks its signature.
    pub(crate) fn identify_by(
        &self,
        peer: SocketAddr,
        access_key: Option<&str>,
        has_signed: impl FnOnce(&Credentials) -> bool,
    ) -> Result<Identity, Denial> {
        let address = peer.ip().to_canonical();
        if self.trusts(address) {
            return Ok(Identity::Trusted);
        }
        match self.accounts.get(access_key.ok_or(Denial::Unsigned)?) {
            Some(account) if account.trusted.contains(address) => Ok(Identity::Trusted),
            Some(account) if has_signed(&account.credentials) => Ok(Identity::Account(account.clone())),
            _ => Err(Denial::NotRecognized),
        }
    }
}

/// The sender of a request, with the rights that it had then.
#[derive(Clone, Debug)]
pub(crate) enum Identity {
    /// It may do anything.
    Trusted,
    Account(Arc<Account>),
}

#[derive(Debug)]
pub(crate) struct Account {
    access_key: String,
    credentials: Credentials,
    trusted: AddressList,
    admin: bool,
    topics: Grants,
    groups: Grants,
}

/// An account's rights on topics, or on groups.
#[derive(Debug)]
struct Grants {
    named: BTreeMap<String, Rights>,
    default: Rights,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rights {
    publish: bool,
    subscribe: bool,
}

/// What a request does with a topic or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Use {
    #[error("PUB")]
    Publish,
    #[error("SUB")]
    Subscribe,
    /// Reads offsets or settings, but no message.
    #[error("PUB or SUB")]
    Inspect,
}

/// Why a request is turned away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("this broker has access control, and the request is not signed: set an access key and a secret key")]
    Unsigned,
    /// The two causes read the same, so that the answer does not tell which accounts exist.
    #[error("the access key is unknown, or the request was not signed with its secret key")]
    NotRecognized,
    #[error("the account {account:?} needs `admin: true` for {action}")]
    NotAdmin { account: String, action: String },
    #[error("the account {account:?} needs {wanted} on the {kind} {name:?}")]
    NoRight { account: String, wanted: Use, kind: &'static str, name: String },
    #[error(transparent)]
    Header(#[from] FieldError),
    #[error(transparent)]
    Body(#[from] JsonError),
}

impl Identity {
    pub(crate) fn check_topic(&self, wanted: Use, topic: &str) -> Result<(), Denial> {
        self.account().map_or(Ok(()), |account| account.check_topic(wanted, topic))
    }

    pub(crate) fn check_group(&self, group: &str) -> Result<(), Denial> {
        self.account().map_or(Ok(()), |account| account.check_group(group))
    }

    /// Checks the right to consume `topics` in `group`.
    pub(crate) fn check_consumer<'a>(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Denial> {
        self.check_group(group)?;
        topics.into_iter().try_for_each(|topic| self.check_topic(Use::Subscribe, topic))
    }

    /// Checks the topic of a record that a request named only by its place in the log.
    pub(crate) fn check_record(&self, wanted: Use, record: &Record<'_>) -> Result<(), Denial> {
        let Some(account) = self.account() else { return Ok(()) };
        let real_topic = record.properties.get(property::REAL_TOPIC).filter(|_| is_internal(record.topic));
        account.check_topic(wanted, real_topic.unwrap_or(record.topic))
    }

    /// `action` is what needs an administrator.
    pub(crate) fn check_admin(&self, action: impl Display) -> Result<(), Denial> {
        match self.account() {
            Some(account) if !account.admin => {
                Err(Denial::NotAdmin { account: account.access_key.clone(), action: action.to_string() })
            }
            _ => Ok(()),
        }
    }

    fn account(&self) -> Option<&Account> {
        if let Self::Account(account) = self { Some(account) } else { None }
    }
}

impl Account {
    fn check_topic(&self, wanted: Use, topic: &str) -> Result<(), Denial> {
        // Only a group's consumers write to its retry topic.
        if let Some(group) = topic.strip_prefix(RETRY_PREFIX) {
            return self.check_group(group);
        }
        let default = match topic {
            TRACE_TOPIC => Rights { publish: true, ..self.topics.default },
            _ if is_internal(topic) && !self.admin => Rights::default(),
            _ => self.topics.default,
        };
        self.check(wanted, "topic", topic, *self.topics.named.get(topic).unwrap_or(&default))
    }

    fn check_group(&self, group: &str) -> Result<(), Denial> {
        self.check(Use::Subscribe, "group", group, *self.groups.named.get(group).unwrap_or(&self.groups.default))
    }

    fn check(&self, wanted: Use, kind: &'static str, name: &str, rights: Rights) -> Result<(), Denial> {
        let granted = match wanted {
            Use::Publish => rights.publish,
            Use::Subscribe => rights.subscribe,
            Use::Inspect => rights.publish || rights.subscribe,
        };
        if granted || self.admin && self.topics.named.is_empty() && self.groups.named.is_empty() {
            return Ok(());
        }
        let name = name.chars().take(name::MAX_GROUP_BYTES).collect();
        Err(Denial::NoRight { account: self.access_key.clone(), wanted, kind, name })
    }
}

/// Whether other topics' messages wait in `topic`, so that a default right must not open it.
fn is_internal(topic: &str) -> bool {
    name::is_forbidden_topic(topic) || topic == name::TIMER_TOPIC
}
