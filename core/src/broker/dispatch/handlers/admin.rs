//! The requests of administration tools.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde_json::Value;

use super::{Handled, Input, Served};
use crate::broker::catalog::Document;
use crate::broker::cluster::mixed_set;
use crate::broker::common::Refusal;
use crate::broker::work::{Answer, Reset};
use crate::message::OffsetId;
use crate::remoting::Request;
use crate::storage::QueueName;
use crate::wire::commands::{
    AllProgressRequest, ConsumersRequest, DeleteGroupRequest, GroupRequest, ProducersRequest, QueueEntriesRequest,
    RelayRequest, ResetOffsetRequest, Tagging, TopicConfig, TopicList, TopicRequest, TrafficRequest, UpdateGroups,
    UpdateTopicRequest, UpdateTopics,
};
use crate::wire::{RequestCode, json, settings_text};

/// The fields of a group that the broker does not know are kept, so their size needs a limit.
const MAX_GROUP_BYTES: usize = 16 * 1024;
/// Several times what all settings take together.
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

pub(crate) fn update_topic(input: Input<'_>) -> Handled {
    let header: UpdateTopicRequest<'_> = input.frame.fields.parse()?;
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
    let attribute_changes = header.attributes.into_iter().flat_map(|changes| changes.split(',')).map(String::from);
    input.parts.administer().update_topics(input.caller, [(topic, attribute_changes.collect())])?;
    Ok(Served::ByOperation)
}

pub(crate) fn update_topics(input: Input<'_>) -> Handled {
    let UpdateTopics { topics } = input.body()?;
    let topics = topics.into_iter().map(|topic| {
        let changes = attribute_changes(&topic);
        (topic, changes)
    });
    input.parts.administer().update_topics(input.caller, topics)?;
    Ok(Served::ByOperation)
}

/// The changes to the attributes of a topic in a list, in the form in which they come for a single topic.
fn attribute_changes(topic: &TopicConfig) -> Vec<String> {
    let attributes = topic.other.0.get("attributes").and_then(Value::as_object).into_iter().flatten();
    let change = |(key, value): (&String, &Value)| match value.as_str() {
        Some(value) if !key.starts_with('-') => format!("{key}={value}"),
        _ => key.clone(),
    };
    attributes.map(change).collect()
}

pub(crate) fn delete_topic(input: Input<'_>) -> Handled {
    let TopicRequest { topic } = input.frame.fields.parse()?;
    input.parts.administer().delete_topic(input.caller, topic)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_topic(input: Input<'_>) -> Handled {
    let TopicRequest { topic } = input.frame.fields.parse()?;
    Ok(Served::json(input.parts.administer().topic(topic)?))
}

pub(crate) fn show_topic_stats(input: Input<'_>) -> Handled {
    let TopicRequest { topic } = input.frame.fields.parse()?;
    input.parts.administer().show_topic_stats(input.caller, topic)?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_system_topics(input: Input<'_>) -> Handled {
    Ok(Served::json(&input.parts.administer().system_topics()))
}

pub(crate) fn list_groups_of_topic(input: Input<'_>) -> Handled {
    let TopicRequest { topic } = input.frame.fields.parse()?;
    Ok(Served::json(&input.parts.administer().groups_of_topic(topic)))
}

pub(crate) fn update_group(input: Input<'_>) -> Handled {
    check_group_size(&input.frame.body)?;
    let group = input.body()?;
    input.parts.administer().update_groups(input.caller, vec![group])?;
    Ok(Served::ByOperation)
}

pub(crate) fn update_groups(input: Input<'_>) -> Handled {
    let UpdateGroups { groups } = input.body()?;
    groups.iter().try_for_each(|group| check_group_size(&json::to_vec(group)))?;
    input.parts.administer().update_groups(input.caller, groups)?;
    Ok(Served::ByOperation)
}

fn check_group_size(settings: &[u8]) -> Result<(), Refusal> {
    if settings.len() > MAX_GROUP_BYTES {
        return Err(Refusal::error(format_args!("a group's settings are at most {MAX_GROUP_BYTES} bytes")));
    }
    Ok(())
}

pub(crate) fn delete_group(input: Input<'_>) -> Handled {
    let DeleteGroupRequest { group, remove_offsets, clean_offsets } = input.frame.fields.parse()?;
    // 4.x and 5.x name the field differently.
    let with_offsets = remove_offsets == Some(true) || clean_offsets == Some(true);
    input.parts.administer().delete_group(input.caller, group, with_offsets)?;
    Ok(Served::ByOperation)
}

pub(crate) fn set_request_mode(input: Input<'_>) -> Handled {
    let setting = input.body()?;
    input.parts.administer().set_request_mode(input.caller, setting)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_group(input: Input<'_>) -> Handled {
    let GroupRequest { group } = input.frame.fields.parse()?;
    Ok(Served::json(input.parts.administer().group(group)?))
}

pub(crate) fn show_progress(input: Input<'_>) -> Handled {
    let ConsumersRequest { group, topic, topics } = input.frame.fields.parse()?;
    input.parts.administer().show_progress(input.caller, group, topics.or(topic))?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_all_progress(input: Input<'_>) -> Handled {
    let AllProgressRequest { ordered_only } = input.frame.fields.parse()?;
    input.parts.administer().show_all_progress(input.caller, ordered_only)?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_topics_of_group(input: Input<'_>) -> Handled {
    let GroupRequest { group } = input.frame.fields.parse()?;
    Ok(Served::json(&input.parts.administer().topics_of_group(group).collect::<TopicList>()))
}

pub(crate) fn reset_offsets(input: Input<'_>) -> Handled {
    let ResetOffsetRequest { topic, group, time_ms, force, queue_id, offset } = input.frame.fields.parse()?;
    // 5.x writes -1 for none.
    let queue_id = queue_id.and_then(|id| id.try_into().ok());
    let offset = offset.and_then(|offset| offset.try_into().ok());
    // The request for one queue comes from 5.x, which does not send `isForce` with it.
    let may_skip = force == Some(true) || queue_id.is_some();
    let reset = Reset { group: group.into(), topic: topic.into(), time_ms, may_skip };
    input.parts.administer().reset_offsets(input.caller, reset, queue_id, offset)?;
    Ok(Served::ByOperation)
}

pub(crate) fn list_consumers(input: Input<'_>) -> Handled {
    let ConsumersRequest { group, .. } = input.frame.fields.parse()?;
    Ok(Served::json(&input.parts.administer().consumers(group)?))
}

pub(crate) fn list_producers(input: Input<'_>) -> Handled {
    let ProducersRequest { group } = input.frame.fields.parse()?;
    Ok(Served::json(&input.parts.administer().producers(group)?))
}

pub(crate) fn list_all_producers(input: Input<'_>) -> Handled {
    Ok(Served::json(&input.parts.administer().all_producers()))
}

pub(crate) fn relay_status_request(input: Input<'_>) -> Handled {
    let header: RelayRequest<'_> = input.frame.fields.parse()?;
    let mut admin = input.parts.administer();
    let consumer = admin.find_consumer(header.group, header.client_id)?;
    admin.relay(input.caller.reply_to, consumer, Request::new(RequestCode::GET_CONSUMER_RUNNING_INFO, &header));
    Ok(Served::ByOperation)
}

pub(crate) fn relay_message(input: Input<'_>) -> Handled {
    let mut admin = input.parts.administer();
    let header = RelayRequest { broker: Some(&admin.env.config.name), ..input.frame.fields.parse()? };
    let consumer = admin.find_consumer(header.group, header.client_id)?;
    let OffsetId { log_offset, .. } = header.message_id.unwrap_or_default().parse().map_err(Refusal::error)?;
    let request = Request::new(RequestCode::CONSUME_MESSAGE_DIRECTLY, &header);
    admin.relay_message(input.caller, consumer, request, log_offset)?;
    Ok(Served::ByOperation)
}

pub(crate) fn change_settings(input: Input<'_>) -> Handled {
    if input.frame.body.len() > MAX_SETTINGS_BYTES {
        return Err(Refusal::error(format_args!("a change of settings is at most {MAX_SETTINGS_BYTES} bytes")));
    }
    let (settings, mut parts) = input.parts.settings();
    settings.change(&mut parts, input.caller, &settings_text::read(&input.frame.body))?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_settings(input: Input<'_>) -> Handled {
    Ok(Served::Now(Answer::Body(input.parts.administer().settings().into())))
}

pub(crate) fn show_runtime_info(input: Input<'_>) -> Handled {
    input.parts.administer().show_runtime_info(input.caller)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_traffic(input: Input<'_>) -> Handled {
    let TrafficRequest { name, key } = input.frame.fields.parse()?;
    Ok(Served::json(&input.parts.administer().traffic(name, key)?))
}

pub(crate) fn show_replication(input: Input<'_>) -> Handled {
    input.parts.administer().show_replication(input.caller)?;
    Ok(Served::ByOperation)
}

pub(crate) fn show_epochs(input: Input<'_>) -> Handled {
    let epochs = input.parts.epoch_list().ok_or_else(|| Refusal::error("the broker is not in controller mode"))?;
    Ok(Served::json(&epochs))
}

pub(crate) fn show_entries(input: Input<'_>) -> Handled {
    let QueueEntriesRequest { topic, queue_id, offset, count, group } = input.frame.fields.parse()?;
    input.parts.administer().show_entries(input.caller, QueueName::new(topic, queue_id), offset, count, group)?;
    Ok(Served::ByOperation)
}

pub(crate) fn remove_expired(input: Input<'_>) -> Handled {
    input.parts.administer().remove_expired(input.caller)?;
    Ok(Served::ByOperation)
}

/// Nothing is left to do, since retention removes a queue's expired files together with those of the log.
pub(crate) fn remove_old_entries(_: Input<'_>) -> Handled {
    Ok(Served::DONE)
}

pub(crate) fn delete_unused_queues(input: Input<'_>) -> Handled {
    input.parts.administer().delete_unused_queues(input.caller)?;
    Ok(Served::ByOperation)
}

pub(crate) fn all_topics(input: Input<'_>) -> Handled {
    // Apache's slaves ask at the VIP port, and its tools do not unless they are told to.
    if mixed_set::misreads_attributes(input.frame.head) && input.came_to_vip_port() {
        let table = input.parts.catalog.topics.to_plain_table();
        return Ok(Served::Now(Answer::Body(mixed_set::render_attributes_as_changes(table).into())));
    }
    show_document(input, Document::Topics)
}

pub(crate) fn all_groups(input: Input<'_>) -> Handled {
    show_document(input, Document::Groups)
}

pub(crate) fn all_offsets(input: Input<'_>) -> Handled {
    show_document(input, Document::Offsets)
}

pub(crate) fn all_level_offsets(input: Input<'_>) -> Handled {
    // Of Apache's programs, only a slave asks for these.
    input.parts.replication.mixed_set.note_frame(&mut input.parts.env, input.caller.peer, input.frame.head);
    show_document(input, Document::LevelOffsets)
}

pub(crate) fn all_request_modes(input: Input<'_>) -> Handled {
    show_document(input, Document::RequestModes)
}

fn show_document(input: Input<'_>, document: Document) -> Handled {
    Ok(Served::Now(Answer::Body(input.parts.administer().document(document).into())))
}
