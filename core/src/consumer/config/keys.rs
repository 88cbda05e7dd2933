//! Subscriptions and offsets as serde reads and writes them.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::SubscriptionConfig;

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a subscription is a topic's name, or has the keys `topic` and either `tags` or `sql`")]
pub(super) enum Subscription {
    Name(String),
    Whole { topic: String },
    Tags { topic: String, tags: String },
    Sql { topic: String, sql: String },
}

impl From<Subscription> for SubscriptionConfig {
    fn from(keys: Subscription) -> Self {
        match keys {
            Subscription::Name(topic) | Subscription::Whole { topic } => Self::tags(topic, "*".into()),
            Subscription::Tags { topic, tags } => Self::tags(topic, tags),
            Subscription::Sql { topic, sql } => Self::sql(topic, sql),
        }
    }
}

impl From<SubscriptionConfig> for Subscription {
    fn from(SubscriptionConfig { topic, is_sql, expression }: SubscriptionConfig) -> Self {
        match (is_sql, &*expression) {
            (false, "*") => Self::Name(topic),
            (false, _) => Self::Tags { topic, tags: expression },
            (true, _) => Self::Sql { topic, sql: expression },
        }
    }
}

/// A list, since most formats take only text as the key of a map.
pub(super) mod resume {
    use alloc::collections::BTreeMap;
    use alloc::vec::Vec;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::message::Queue;

    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        queue: Queue,
        offset: u64,
    }

    pub(crate) fn serialize<S: Serializer>(offsets: &BTreeMap<Queue, u64>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(offsets.iter().map(|(queue, &offset)| Entry { queue: queue.clone(), offset }))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Queue, u64>, D::Error> {
        Ok(Vec::<Entry>::deserialize(deserializer)?.into_iter().map(|entry| (entry.queue, entry.offset)).collect())
    }
}
