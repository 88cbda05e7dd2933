//! The topics in which a group's failed messages come again, and in the end become dead letters.

use alloc::format;
use alloc::string::String;

use super::message::NewMessage;
use crate::broker::catalog::Catalog;
use crate::broker::common::{Environment, Refusal};
use crate::message::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX};

/// The dead-letter topic that takes the place of a message's topic, if that is a retry topic and its tries are over.
pub(super) fn dead_letter_topic_of(
    env: &mut Environment,
    catalog: &mut Catalog,
    message: &NewMessage<'_>,
) -> Result<Option<String>, Refusal> {
    let Some(group) = message.topic.strip_prefix(RETRY_PREFIX) else { return Ok(None) };
    let max_retries = message.max_retries.unwrap_or(catalog.groups.ensure(env.now.unix_ms, group)?.max_retries);
    (message.reconsume_times >= max_retries).then(|| new_dead_letter(env, catalog, group)).transpose()
}

/// Counts a dead letter of `group`, and gives its topic, which is created if need be.
pub(super) fn new_dead_letter(env: &mut Environment, catalog: &mut Catalog, group: &str) -> Result<String, Refusal> {
    let topic = format!("{DEAD_LETTER_PREFIX}{group}");
    catalog.topics.ensure(env.now.unix_ms, &topic, 1)?;
    env.stats.dead_letters += 1;
    Ok(topic)
}
