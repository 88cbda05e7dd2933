//! The requests of administration tools.

use super::{Call, Handled, Served};
use crate::broker::catalog::Document;
use crate::broker::common::Refusal;
use crate::broker::work::{Answer, Reset};
use crate::message::OffsetId;
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::{
    ConsumersRequest, DeleteGroupRequest, GroupRequest, ProducersRequest, RelayRequest, ResetOffsetRequest, Tagging,
    TopicConfig, TopicList, TopicRequest, UpdateTopicRequest,
};

/// The fields of a group that the broker does not know are kept, so their size needs a limit.
const MAX_GROUP_BYTES: usize = 16 * 1024;

pub(crate) fn update_topic(call: Call<'_>) -> Handled {
    let header: UpdateTopicRequest<'_> = call.frame.fields.parse()?;
    let tagging = match header.tagging {
        None | Some("SINGLE_TAG") => Tagging::Single,
        Some("MULTI_TAG") => Tagging::Multiple,
        Some(_) => return Err(Refusal::error("topicFilterType is SINGLE_TAG or MULTI_TAG")),
    };
    let topic = TopicConfig {
        write_count: header.write_count,
        tagging,
        sys_flag: header.sys_flag.unwrap_or(0),
        ordered: header.ordered.unwrap_or(false),
        ..TopicConfig::new(header.topic, header.read_count, header.permissions)
    };
    call.parts.administer().update_topic(call.caller.reply_to, topic, header.attributes)?;
    Ok(Served::ByOperation)
}

pub(crate) fn delete_topic(call: Call<'_>) -> Handled {
    let TopicRequest { topic } = call.frame.fields.parse()?;
    call.parts.administer().delete_topic(call.caller.reply_to, topic)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_topic(call: Call<'_>) -> Handled {
    let TopicRequest { topic } = call.frame.fields.parse()?;
    Ok(Served::json(call.parts.administer().topic(topic)?))
}

pub(crate) fn show_topic_stats(call: Call<'_>) -> Handled {
    let TopicRequest { topic } = call.frame.fields.parse()?;
    call.parts.administer().show_topic_stats(call.caller.reply_to, topic)?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_system_topics(call: Call<'_>) -> Handled {
    Ok(Served::json(&call.parts.administer().system_topics()))
}

pub(crate) fn list_groups_of_topic(call: Call<'_>) -> Handled {
    let TopicRequest { topic } = call.frame.fields.parse()?;
    Ok(Served::json(&call.parts.administer().groups_of_topic(topic)))
}

pub(crate) fn update_group(call: Call<'_>) -> Handled {
    if call.frame.body.len() > MAX_GROUP_BYTES {
        return Err(Refusal::error(format_args!("a group's settings are at most {MAX_GROUP_BYTES} bytes")));
    }
    let group = call.body()?;
    call.parts.administer().update_group(call.caller.reply_to, group)?;
    Ok(Served::ByOperation)
}

pub(crate) fn delete_group(call: Call<'_>) -> Handled {
    let DeleteGroupRequest { group, remove_offsets, clean_offsets } = call.frame.fields.parse()?;
    // 4.x and 5.x name the field differently.
    let with_offsets = remove_offsets == Some(true) || clean_offsets == Some(true);
    call.parts.administer().delete_group(call.caller.reply_to, group, with_offsets)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_group(call: Call<'_>) -> Handled {
    let GroupRequest { group } = call.frame.fields.parse()?;
    Ok(Served::json(call.parts.administer().group(group)?))
}

pub(crate) fn show_progress(call: Call<'_>) -> Handled {
    let ConsumersRequest { group, topic, topics } = call.frame.fields.parse()?;
    call.parts.administer().show_progress(call.caller.reply_to, group, topics.or(topic))?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_topics_of_group(call: Call<'_>) -> Handled {
    let GroupRequest { group } = call.frame.fields.parse()?;
    Ok(Served::json(&call.parts.administer().topics_of_group(group).collect::<TopicList>()))
}

pub(crate) fn reset_offsets(call: Call<'_>) -> Handled {
    let ResetOffsetRequest { topic, group, time_ms, force, queue_id, offset } = call.frame.fields.parse()?;
    // 5.x writes -1 for none.
    let queue_id = queue_id.and_then(|id| id.try_into().ok());
    let offset = offset.and_then(|offset| offset.try_into().ok());
    // The request for one queue comes from 5.x, which does not send `isForce` with it.
    let may_skip = force == Some(true) || queue_id.is_some();
    let reset = Reset { group: group.into(), topic: topic.into(), time_ms, may_skip };
    call.parts.administer().reset_offsets(call.caller.reply_to, reset, queue_id, offset)?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_consumers(call: Call<'_>) -> Handled {
    let ConsumersRequest { group, .. } = call.frame.fields.parse()?;
    Ok(Served::json(&call.parts.administer().consumers(group)?))
}

pub(crate) fn list_producers(call: Call<'_>) -> Handled {
    let ProducersRequest { group } = call.frame.fields.parse()?;
    Ok(Served::json(&call.parts.administer().producers(group)?))
}

pub(crate) fn relay_status_request(call: Call<'_>) -> Handled {
    let header: RelayRequest<'_> = call.frame.fields.parse()?;
    let mut admin = call.parts.administer();
    let consumer = admin.find_consumer(header.group, header.client_id)?;
    admin.relay(call.caller.reply_to, consumer, Request::new(RequestCode::GET_CONSUMER_RUNNING_INFO, &header));
    Ok(Served::ByOperation)
}

pub(crate) fn relay_message(call: Call<'_>) -> Handled {
    let mut admin = call.parts.administer();
    let header = RelayRequest { broker: Some(&admin.env.config.name), ..call.frame.fields.parse()? };
    let consumer = admin.find_consumer(header.group, header.client_id)?;
    let OffsetId { log_offset, .. } = header.message_id.unwrap_or_default().parse().map_err(Refusal::error)?;
    let request = Request::new(RequestCode::CONSUME_MESSAGE_DIRECTLY, &header);
    admin.relay_message(call.caller, consumer, request, log_offset)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_settings(call: Call<'_>) -> Handled {
    Ok(Served::Now(Answer::Body(call.parts.administer().settings().into())))
}

pub(crate) fn show_figures(call: Call<'_>) -> Handled {
    call.parts.administer().show_figures(call.caller.reply_to)?;
    Ok(Served::ByOperation)
}

pub(crate) fn all_topics(call: Call<'_>) -> Handled {
    show_document(&call, Document::Topics)
}

pub(crate) fn all_groups(call: Call<'_>) -> Handled {
    show_document(&call, Document::Groups)
}

pub(crate) fn all_offsets(call: Call<'_>) -> Handled {
    show_document(&call, Document::Offsets)
}

pub(crate) fn all_level_offsets(call: Call<'_>) -> Handled {
    show_document(&call, Document::LevelOffsets)
}

fn show_document(call: &Call<'_>, document: Document) -> Handled {
    Ok(Served::Now(Answer::Body(call.parts.catalog.render(document).into())))
}
