//! What a consumer is told of its group.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::Deserialize;

use super::reply::GroupSettings;
use crate::wire::commands::GroupConfig;

/// How many delays an exponential retry policy is written out to.
const MAX_RETRY_DELAYS: usize = 64;

/// The `groupRetryPolicy` of a group that Apache 5's tools have set up. Its times are in milliseconds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RetryPolicy {
    r#type: String,
    customized_retry_policy: Option<Customized>,
    exponential_retry_policy: Option<Exponential>,
}

#[derive(Deserialize)]
struct Customized {
    next: Vec<u64>,
}

#[derive(Deserialize)]
#[serde(default)]
struct Exponential {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl Default for Exponential {
    fn default() -> Self {
        Self { initial: 5000, max: 2 * 3600 * 1000, multiplier: 2 }
    }
}

/// A group without a retry policy waits as long as the broker's `delay_levels`, one after the other.
pub(super) fn group_settings(group: &GroupConfig, delay_levels: &[Duration]) -> GroupSettings {
    let policy = group.other.0.get("groupRetryPolicy").and_then(|policy| RetryPolicy::deserialize(policy).ok());
    let retry_delays = match policy.unwrap_or_default() {
        RetryPolicy { r#type, exponential_retry_policy, .. } if r#type == "EXPONENTIAL" => {
            let Exponential { initial, max, multiplier } = exponential_retry_policy.unwrap_or_default();
            let longer = |&delay: &u64| (delay < max).then(|| delay.saturating_mul(multiplier).min(max));
            core::iter::successors(Some(initial), longer).take(MAX_RETRY_DELAYS).map(Duration::from_millis).collect()
        }
        RetryPolicy { customized_retry_policy: Some(Customized { next }), .. } if !next.is_empty() => {
            next.into_iter().map(Duration::from_millis).collect()
        }
        _ => delay_levels.to_vec(),
    };
    let max_attempts = u32::try_from(group.max_retries).unwrap_or(0) + 1;
    GroupSettings { is_orderly: group.is_orderly, max_attempts, retry_delays }
}
