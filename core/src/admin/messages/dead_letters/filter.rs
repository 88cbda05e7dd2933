//! Which dead letters to list, redrive or purge.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};

use super::letter::{died_ms, lasting_id, original_topic};
use crate::admin::AdminError;
use crate::admin::messages::read::check_times;
use crate::client::Namespace;
use crate::message::{Record, property};

/// Selects some of a group's dead letters. One must meet every condition that is set, so the default selects all.
///
/// ```
/// use ogive_core::admin::DeadLetterFilter;
///
/// let first_ten_timeouts = DeadLetterFilter::default().topic("orders").reason_contains("timed out").limit(10);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeadLetterFilter {
    conditions: Conditions,
    limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Conditions {
    /// In upper case.
    ids: BTreeSet<String>,
    topic: Option<String>,
    tag: Option<String>,
    key: Option<String>,
    reason: Option<String>,
    since_ms: Option<i64>,
    until_ms: Option<i64>,
}

impl DeadLetterFilter {
    /// Only those with this [id](super::DeadLetter::id) or offset id. Each call adds another that may match.
    pub fn id(mut self, id: &str) -> Self {
        self.conditions.ids.insert(id.to_ascii_uppercase());
        self
    }

    /// Only those that were consumed from this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.conditions.topic = Some(topic.into());
        self
    }

    /// Only those with this tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.conditions.tag = Some(tag.into());
        self
    }

    /// Only those that have `key` among their keys.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.conditions.key = Some(key.into());
        self
    }

    /// Only those that have a reason with `text` in it. Letter case counts.
    pub fn reason_contains(mut self, text: impl Into<String>) -> Self {
        self.conditions.reason = Some(text.into());
        self
    }

    /// Only those that became dead letters at or after this many Unix milliseconds.
    pub fn since_ms(mut self, time_ms: i64) -> Self {
        self.conditions.since_ms = Some(time_ms);
        self
    }

    /// Only those that became dead letters before this many Unix milliseconds.
    pub fn until_ms(mut self, time_ms: i64) -> Self {
        self.conditions.until_ms = Some(time_ms);
        self
    }

    /// Only the first `count` that meet the conditions, in the order in which they are listed.
    pub fn limit(mut self, count: u64) -> Self {
        self.limit = Some(count);
        self
    }

    pub(super) fn check(&self) -> Result<(), AdminError> {
        check_times(self.conditions.since_ms, self.conditions.until_ms)
    }

    pub(super) fn max_count(&self) -> u64 {
        self.limit.unwrap_or(u64::MAX)
    }

    /// Whether every dead letter matches, so that none need be read to find out.
    pub(super) fn matches_all(&self) -> bool {
        self.conditions == Conditions::default()
    }

    pub(super) fn matches(&self, letter: &Record<'_>, namespace: &Namespace) -> bool {
        let Conditions { ids, topic, tag, key, reason, since_ms, until_ms } = &self.conditions;
        let property = |name| letter.properties.get(name);
        let has_id = || {
            lasting_id(letter).is_some_and(|id| ids.contains(&id.to_ascii_uppercase()))
                || ids.contains(&letter.offset_id().to_string())
        };
        let has_key = |key| property(property::KEYS).is_some_and(|keys| keys.split(' ').any(|each| each == key));
        (ids.is_empty() || has_id())
            && topic.as_deref().is_none_or(|it| namespace.add_to(it) == namespace.add_to(original_topic(letter)))
            && tag.as_deref().is_none_or(|tag| property(property::TAGS) == Some(tag))
            && key.as_deref().is_none_or(has_key)
            && reason
                .as_deref()
                .is_none_or(|text| property(property::DEAD_LETTER_REASON).is_some_and(|reason| reason.contains(text)))
            && since_ms.is_none_or(|since| since <= died_ms(letter))
            && until_ms.is_none_or(|until| died_ms(letter) < until)
    }
}
