//! The checks that a call passes before any hook sees it: who has sent it, its names and sizes, and the sender's rights.

use alloc::string::String;
use core::slice;

use super::Serve;
use crate::acl::{Denial, Identity, Use};
use crate::broker::call::error::{CallError, CallErrorKind};
use crate::broker::call::request::{Call, Client, Role};
use crate::broker::catalog::SYSTEM_GROUP_PREFIX;
use crate::broker::common::{Caller, Refusal};
use crate::message::{MAX_PROPERTIES_BYTES, name};
use crate::wire::RequestCode;

/// What a call takes beside the parts that can be large.
const CALL_BYTES: usize = 2048;

impl Serve<'_> {
    /// Returns who the client is.
    pub(super) fn admit(&mut self, caller: &Caller, client: Client<'_>, call: &Call) -> Result<Identity, CallError> {
        let code = RequestCode(caller.reply_to.responder.request().code);
        let identity = self.access.admit_by(&mut self.parts.env, caller.peer, code, |rules| {
            let access_key = client.signature.map(|signature| signature.access_key);
            let identity = rules.identify_by(caller.peer, access_key, |credentials| {
                client
                    .signature
                    .is_some_and(|signature| credentials.has_signed_text(signature.signed, signature.digest))
            })?;
            check_rights(&identity, call).map(|()| identity)
        })?;
        check_names(call)?;
        if let Call::Send { messages, .. } = call
            && messages.iter().any(|message| message.properties.as_str().len() > MAX_PROPERTIES_BYTES)
        {
            return Err(Refusal::illegal(format_args!("properties take at most {MAX_PROPERTIES_BYTES} bytes")).into());
        }
        Ok(identity)
    }
}

/// About what a call takes while it is held back.
pub(super) fn memory_bytes(call: &Call) -> usize {
    let text = |text: &str| size_of::<String>() + text.len();
    CALL_BYTES
        + match call {
            Call::Send { messages, .. } => messages.iter().map(|it| text(it.properties.as_str()) + it.body.len()).sum(),
            Call::Join(Role::Producer { topics: texts }) | Call::Acknowledge { handles: texts, .. } => {
                texts.iter().map(|it| text(it)).sum()
            }
            Call::Join(Role::Consumer { subscriptions, .. }) => {
                subscriptions.iter().map(|(topic, filter)| text(topic) + text(filter.parts().1)).sum()
            }
            Call::Receive { filter, attempt_id, .. } => text(filter.parts().1) + attempt_id.as_deref().map_or(0, text),
            Call::EndTransaction { message_id, transaction_id, .. } => text(message_id) + text(transaction_id),
            Call::Recall { handle, .. }
            | Call::ChangeInvisibleTime { handle, .. }
            | Call::DeadLetter { handle, .. } => text(handle),
            Call::Route { .. }
            | Call::Assignment { .. }
            | Call::Heartbeat { .. }
            | Call::Leave
            | Call::AwaitCheckBack => 0,
        }
}

fn check_rights(identity: &Identity, call: &Call) -> Result<(), Denial> {
    let (group, mut topics) = names(call);
    match (group, call) {
        (Some(group), _) => identity.check_consumer(group, topics),
        (None, Call::Route { topic }) => identity.check_topic(Use::Inspect, topic),
        (None, _) => topics.try_for_each(|topic| identity.check_topic(Use::Publish, topic)),
    }
}

fn check_names(call: &Call) -> Result<(), CallError> {
    let (group, topics) = names(call);
    for topic in topics {
        name::check_topic(topic).map_err(|invalid| CallError::new(CallErrorKind::BadTopic, invalid))?;
        if name::is_system_topic(topic) {
            return Err(CallError::new(CallErrorKind::BadTopic, format_args!("{topic:?} is a system topic")));
        }
    }
    if let Some(group) = group {
        name::check_group(group).map_err(|invalid| CallError::new(CallErrorKind::BadGroup, invalid))?;
        if group.starts_with(SYSTEM_GROUP_PREFIX) {
            return Err(CallError::new(CallErrorKind::BadGroup, format_args!("{group:?} is a system group")));
        }
    }
    Ok(())
}

/// The consumer group and the topics that a call names.
fn names(call: &Call) -> (Option<&str>, impl Iterator<Item = &str>) {
    let (group, topics, subscriptions): (_, &[String], &[_]) = match call {
        Call::Leave | Call::AwaitCheckBack => (None, &[], &[]),
        Call::Heartbeat { group } => (group.as_ref(), &[], &[]),
        Call::Join(Role::Producer { topics }) => (None, topics, &[]),
        Call::Join(Role::Consumer { group, subscriptions }) => (Some(group), &[], subscriptions),
        Call::Route { topic }
        | Call::Send { topic, .. }
        | Call::EndTransaction { topic, .. }
        | Call::Recall { topic, .. } => (None, slice::from_ref(topic), &[]),
        Call::Assignment { group, topic }
        | Call::Receive { group, topic, .. }
        | Call::Acknowledge { group, topic, .. }
        | Call::ChangeInvisibleTime { group, topic, .. }
        | Call::DeadLetter { group, topic, .. } => (Some(group), slice::from_ref(topic), &[]),
    };
    let subscribed = subscriptions.iter().map(|(topic, _)| topic);
    (group.map(String::as_str), topics.iter().chain(subscribed).map(String::as_str))
}
