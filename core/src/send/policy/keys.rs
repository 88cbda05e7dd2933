//! A retry policy as serde reads and writes it.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::RetryPolicy;
use crate::time::duration_text;
use crate::wire::ResponseCode;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Keys {
    /// For every mode that has no count of its own.
    retries: Retries,
    #[serde(skip_serializing_if = "Option::is_none")]
    pipelined_retries: Option<Retries>,
    #[serde(skip_serializing_if = "Option::is_none")]
    oneway_retries: Option<Retries>,
    #[serde(with = "duration_text")]
    first_backoff: Duration,
    #[serde(with = "duration_text")]
    max_backoff: Duration,
    codes: Vec<i32>,
    retry_when_not_durable: bool,
    share_timeout: bool,
    same_broker: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"retries are a count or "until_deadline""#)]
enum Retries {
    Count(u32),
    Word(Word),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    UntilDeadline,
}

impl Retries {
    fn new(count: Option<u32>) -> Self {
        count.map_or(Self::Word(Word::UntilDeadline), Self::Count)
    }

    fn count(self) -> Option<u32> {
        if let Self::Count(count) = self { Some(count) } else { None }
    }
}

impl Default for Keys {
    fn default() -> Self {
        RetryPolicy::default().into()
    }
}

impl From<RetryPolicy> for Keys {
    fn from(policy: RetryPolicy) -> Self {
        let [awaited, pipelined, oneway] = policy.retries.map(Retries::new);
        Self {
            retries: awaited,
            pipelined_retries: (pipelined != awaited).then_some(pipelined),
            oneway_retries: (oneway != awaited).then_some(oneway),
            first_backoff: policy.first_backoff,
            max_backoff: policy.max_backoff,
            codes: policy.codes.iter().map(|code| code.0).collect(),
            retry_when_not_durable: policy.retry_when_not_durable,
            share_timeout: policy.share_timeout,
            same_broker: policy.same_broker,
        }
    }
}

impl From<Keys> for RetryPolicy {
    fn from(keys: Keys) -> Self {
        Self {
            retries: [None, keys.pipelined_retries, keys.oneway_retries].map(|own| own.unwrap_or(keys.retries).count()),
            first_backoff: keys.first_backoff,
            max_backoff: keys.max_backoff,
            decide: None,
            codes: keys.codes.into_iter().map(ResponseCode).collect(),
            retry_when_not_durable: keys.retry_when_not_durable,
            share_timeout: keys.share_timeout,
            same_broker: keys.same_broker,
        }
    }
}
