//! The checks of a record that a client has named only by its offset in the log.

use bytes::Bytes;

use super::refusal::Refusal;
use crate::acl::{Identity, Use};
use crate::message::{OffsetId, Record, UniqueKey, property};

/// The record that was `found` at `log_offset`, if there is one and `identity` may consume it.
pub(crate) fn readable_message(identity: &Identity, log_offset: u64, found: Option<Bytes>) -> Result<Bytes, Refusal> {
    let found = found.ok_or_else(|| Refusal::no_message_at(log_offset))?;
    let (record, _) = Record::parse_unchecked(&found)?;
    identity.check_record(Use::Subscribe, &record)?;
    Ok(found)
}

/// After a power loss, another message may lie at the offset that a client remembers. `id` is what the client calls
/// its message, if it says: the unique key, or the offset id, which has the same form.
pub(crate) fn check_is_meant(record: &Record<'_>, id: Option<UniqueKey>) -> Result<(), Refusal> {
    let is_offset_id = |id: &str| id.parse().is_ok_and(|id: OffsetId| id.log_offset == record.log_offset);
    match id.as_ref().map(UniqueKey::as_str).zip(record.properties.get(property::UNIQUE_KEY)) {
        Some((id, key)) if id != key && !is_offset_id(id) => Err(Refusal::error(format_args!(
            "another message is at offset {} of the log; a power loss may have taken the one that is meant",
            record.log_offset
        ))),
        _ => Ok(()),
    }
}
