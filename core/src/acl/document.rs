//! `plain_acl.yml` as it is written, and how it becomes rules.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Account, AddressList, Grants, Rights, Rules};
use crate::message::name;
use crate::remoting::Credentials;

/// Apache's limit, so that a file works on both brokers.
const MIN_SECRET_LENGTH: usize = 7;
const ADDRESSES: &str = "addresses such as 10.0.0.7, 10.0.*.*, 10.0.0.1-9, 10.0.0.{1,5} or *";
const RIGHTS: &str = "DENY, PUB, SUB or PUB|SUB";

/// The content of one `plain_acl.yml`, not yet checked. `Debug` shows none of it.
///
/// An unknown key is an error, because a misspelt list of denials would otherwise grant what it names.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    global_white_remote_addresses: Option<Vec<Option<String>>>,
    accounts: Option<Vec<Entry>>,
    /// Apache's broker adds this when it rewrites the file.
    #[serde(rename = "dataVersion")]
    _version: Option<IgnoredAny>,
}

/// What is wrong with a [`Document`]. It gives the place and quotes nothing, since a slip of indentation can put a
/// secret into any value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: expected {expected}")]
pub struct RulesError {
    place: String,
    expected: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    access_key: Option<String>,
    secret_key: Option<String>,
    white_remote_address: Option<String>,
    admin: Option<bool>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<Option<String>>>,
    group_perms: Option<Vec<Option<String>>>,
}

impl Rules {
    /// Adds a document's addresses and accounts, or after an error none of them. Of two accounts with one access key
    /// the first holds, as on Apache.
    pub fn add(&mut self, document: Document) -> Result<(), RulesError> {
        let trusted = read_list("globalWhiteRemoteAddresses", document.global_white_remote_addresses, |text| {
            AddressList::parse(text).ok_or(ADDRESSES.into())
        });
        let accounts = (1..).zip(document.accounts.unwrap_or_default()).map(|(number, entry)| {
            entry.check().map_err(|error| RulesError::new(format!("account {number}, {}", error.place), error.expected))
        });
        let (trusted, accounts): (Vec<_>, Vec<_>) = (trusted?, accounts.collect::<Result<_, _>>()?);
        self.trusted.extend(trusted);
        for account in accounts {
            self.accounts.entry(account.access_key.clone()).or_insert(Arc::new(account));
        }
        Ok(())
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").finish_non_exhaustive()
    }
}

impl RulesError {
    fn new(place: impl Into<String>, expected: impl Into<String>) -> Self {
        Self { place: place.into(), expected: expected.into() }
    }
}

impl Entry {
    fn check(self) -> Result<Account, RulesError> {
        let access_key = self.access_key.filter(|key| !key.is_empty());
        let access_key = access_key.ok_or_else(|| RulesError::new("accessKey", "a name"))?;
        let secret_key = self.secret_key.filter(|key| key.chars().count() >= MIN_SECRET_LENGTH);
        let secret_key = secret_key
            .ok_or_else(|| RulesError::new("secretKey", format!("{MIN_SECRET_LENGTH} characters or more")))?;
        let trusted = AddressList::parse(&self.white_remote_address.unwrap_or_default());
        Ok(Account {
            credentials: Credentials::new(&access_key, &secret_key),
            access_key,
            trusted: trusted.ok_or_else(|| RulesError::new("whiteRemoteAddress", ADDRESSES))?,
            admin: self.admin.unwrap_or(false),
            topics: Grants {
                named: read_list("topicPerms", self.topic_perms, read_topic_grant)?,
                default: read_default("defaultTopicPerm", self.default_topic_perm)?,
            },
            groups: Grants {
                named: read_list("groupPerms", self.group_perms, read_grant)?,
                default: read_default("defaultGroupPerm", self.default_group_perm)?,
            },
        })
    }
}

/// Skips empty entries. An error of `read` says what it expected.
fn read_list<T, C: FromIterator<T>>(
    key: &str,
    list: Option<Vec<Option<String>>>,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<C, RulesError> {
    let entries = (1..).zip(list.unwrap_or_default()).filter_map(|(number, text)| Some((number, text?)));
    let misread = |number: usize, expected| RulesError::new(format!("{key} entry {number}"), expected);
    entries.map(|(number, text)| read(&text).map_err(|expected| misread(number, expected))).collect()
}

fn read_default(key: &str, text: Option<String>) -> Result<Rights, RulesError> {
    let text = text.filter(|text| !text.trim().is_empty());
    text.map_or(Some(Rights::default()), |text| read_rights(&text)).ok_or_else(|| RulesError::new(key, RIGHTS))
}

/// A retry topic goes by its group's rights, so an entry for it would have no effect.
fn read_topic_grant(text: &str) -> Result<(String, Rights), String> {
    if text.trim_start().starts_with(name::RETRY_PREFIX) {
        return Err("no retry topic; list its group under groupPerms".into());
    }
    read_grant(text)
}

/// No topic or group has a name such as `orders*` or `orders,payments`, so that entry would deny nothing.
fn read_grant(text: &str) -> Result<(String, Rights), String> {
    let grant = text.split_once('=').filter(|(resource, _)| name::check_group(resource.trim()).is_ok());
    let grant = grant.and_then(|(name, rights)| Some((name.trim().into(), read_rights(rights)?)));
    grant.ok_or_else(|| format!("a name without wildcards, then = and {RIGHTS}"))
}

fn read_rights(text: &str) -> Option<Rights> {
    let text = text.trim().to_ascii_uppercase();
    if text == "DENY" {
        return Some(Rights::default());
    }
    text.split('|').try_fold(Rights::default(), |rights, word| match word.trim() {
        "PUB" => Some(Rights { publish: true, ..rights }),
        "SUB" => Some(Rights { subscribe: true, ..rights }),
        _ => None,
    })
}
