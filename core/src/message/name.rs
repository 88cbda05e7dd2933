//! What topics and groups may be called, which names are special, and how a namespace changes a name.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;

/// The longest topic name.
pub(crate) const MAX_TOPIC_BYTES: usize = 127;
/// The longest group name.
pub(crate) const MAX_GROUP_BYTES: usize = 255;

/// Begins the name of a group's retry topic.
pub(crate) const RETRY_PREFIX: &str = "%RETRY%";
/// Begins the name of a group's dead-letter topic.
pub(crate) const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// The consumer group that every broker has built in for tools. Reading in it leaves no group behind.
pub(crate) const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// Follows the cluster's name in the topic for replies.
pub(crate) const REPLY_SUFFIX: &str = "_REPLY_TOPIC";

/// The topic that an automatically created one is copied from.
pub(crate) const TEMPLATE_TOPIC: &str = "TBW102";
/// Holds trace records.
pub(crate) const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// Holds delayed messages, in one queue per level.
pub(crate) const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Holds messages that wait for a 5.x timer, on an Ogive broker.
pub(crate) const TIMER_TOPIC: &str = "rmq_sys_timer_lanes";
/// Tells which popped messages are in flight, on an Ogive broker.
pub(crate) const POP_JOURNAL_TOPIC: &str = "rmq_sys_pop_journal";
/// In controller mode, the changes to topics and groups on their way to the slaves.
pub(crate) const CATALOG_CHANGES_TOPIC: &str = "rmq_sys_catalog_changes";
/// Holds half messages.
pub(crate) const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Notes which half messages are decided.
pub(crate) const HALF_OP_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// Holds half messages that no check-back decided.
pub(crate) const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

/// Checks that a topic may be called `name`. Such a name is also safe as a folder's.
pub(crate) fn check_topic(name: &str) -> Result<(), InvalidName> {
    check("topic", name, MAX_TOPIC_BYTES)
}

/// Checks that a group may be called `name`.
pub(crate) fn check_group(name: &str) -> Result<(), InvalidName> {
    check("group", name, MAX_GROUP_BYTES)
}

/// Whether only the broker itself may write to `topic`.
pub(crate) fn is_forbidden_topic(topic: &str) -> bool {
    matches!(
        topic,
        SCHEDULE_TOPIC
            | HALF_TOPIC
            | HALF_OP_TOPIC
            | UNDECIDED_TOPIC
            | POP_JOURNAL_TOPIC
            | CATALOG_CHANGES_TOPIC
            | "SELF_TEST_TOPIC"
            | "OFFSET_MOVED_EVENT"
    )
}

/// Whether `topic` belongs to RocketMQ itself.
pub(crate) fn is_system_topic(topic: &str) -> bool {
    is_forbidden_topic(topic)
        || matches!(topic, TEMPLATE_TOPIC | TRACE_TOPIC | "BenchmarkTest")
        || topic.starts_with("rmq_sys_")
}

/// A topic or group as brokers know it, for a client in `namespace`. An empty namespace is none.
pub(crate) fn with_namespace<'a>(namespace: &str, name: &'a str) -> Cow<'a, str> {
    let (prefix, bare) = split_prefix(name);
    let exempt = || is_system_topic(name) || name.starts_with("CID_RMQ_SYS_") || inside(namespace, bare).is_some();
    if namespace.is_empty() || name.is_empty() || exempt() {
        name.into()
    } else {
        format!("{prefix}{namespace}%{bare}").into()
    }
}

/// A topic or group as the application in `namespace` knows it.
pub(crate) fn without_namespace<'a>(namespace: &str, name: &'a str) -> Cow<'a, str> {
    let (prefix, wrapped) = split_prefix(name);
    match inside(namespace, wrapped) {
        Some(bare) if prefix.is_empty() => bare.into(),
        Some(bare) => format!("{prefix}{bare}").into(),
        None => name.into(),
    }
}

/// A topic or group name that breaks the rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {what} {start:?} is not valid: a {what} name is 1 to {limit} of the characters A-Z a-z 0-9 % - _ |")]
pub struct InvalidName {
    what: &'static str,
    /// Enough to recognise it by, however long it is.
    start: String,
    limit: usize,
}

fn check(what: &'static str, name: &str, limit: usize) -> Result<(), InvalidName> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'-' | b'_' | b'|');
    if (1..=limit).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(InvalidName { what, start: name.chars().take(limit + 1).collect(), limit })
}

fn split_prefix(name: &str) -> (&str, &str) {
    let split = |prefix| Some((prefix, name.strip_prefix(prefix)?));
    split(RETRY_PREFIX).or_else(|| split(DEAD_LETTER_PREFIX)).unwrap_or(("", name))
}

fn inside<'a>(namespace: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(namespace)?.strip_prefix('%').filter(|_| !namespace.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_goes_on_and_comes_off() {
        for (bare, wrapped) in
            [("T", "ns%T"), ("%RETRY%G", "%RETRY%ns%G"), ("%DLQ%G", "%DLQ%ns%G"), ("TBW102", "TBW102")]
        {
            assert_eq!(with_namespace("ns", bare), wrapped);
            assert_eq!(with_namespace("ns", wrapped), wrapped);
            assert_eq!(without_namespace("ns", wrapped), bare);
            assert_eq!(with_namespace("", bare), bare);
            assert_eq!(without_namespace("", wrapped), wrapped);
        }
    }

    #[test]
    fn a_name_cannot_be_empty_too_long_or_a_path() {
        assert_eq!(check_topic(&"a".repeat(127)), Ok(()));
        for name in ["", " T", "..", "a/b", "主题", &"a".repeat(128)] {
            assert!(check_topic(name).is_err(), "{name:?}");
        }
    }
}
