//! What an application can ask for. Here its names are put into the client's namespace, and taken out of it again.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, mem};

use super::change::Mode;
use super::plan::Plan;
use super::{
    BrokerStatus, GroupChange, GroupDeletion, GroupDetails, GroupUpdate, Listed, NewGroup, NewTopic, OffsetReset,
    QueueLag, QueueReset, ResetTo, TopicChange, TopicDeletion, TopicDetails, TopicUpdate,
};
use crate::client::Namespace;
use crate::message::name::{DEAD_LETTER_PREFIX, TOOLS_GROUP};
use crate::wire::Queue;

/// Something to do to a cluster, which gives a `T`. It does nothing until an [`Admin`](super::Admin) starts it.
#[must_use]
pub struct Operation<T>(Planner<T>);

type Planner<T> = Box<dyn FnOnce(Namespace) -> Plan<T> + Send>;

impl<T> Operation<T> {
    pub(super) fn new(plan: impl FnOnce(Namespace) -> Plan<T> + Send + 'static) -> Self {
        Self(Box::new(plan))
    }

    pub(super) fn plan(self, namespace: Namespace) -> Plan<T> {
        (self.0)(namespace)
    }
}

impl<T: Send + 'static> Operation<T> {
    /// Turns the result into another.
    pub fn map<U: Send + 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Operation<U> {
        Operation::new(|namespace| self.plan(namespace).map(convert))
    }
}

impl Operation<Vec<BrokerStatus>> {
    /// Lists every broker process, by cluster, name and id. One that does not answer is listed with its error.
    pub fn list_brokers() -> Self {
        Self::new(|_| Plan::list_brokers())
    }
}

impl Operation<Vec<Listed>> {
    /// Lists the topics that have a route, by name.
    pub fn list_topics() -> Self {
        Self::new(|namespace| Plan::list_topics().map(move |all| visible_in(&namespace, all)))
    }

    /// Lists the groups of every broker, by name.
    pub fn list_groups() -> Self {
        Self::new(|namespace| Plan::list_groups().map(move |all| visible_in(&namespace, all)))
    }
}

impl Operation<TopicDetails> {
    /// Describes a topic.
    pub fn describe_topic(topic: &str) -> Self {
        let topic = String::from(topic);
        Self::new(move |namespace| {
            Plan::describe_topic(&namespace.add_to(&topic)).map(move |mut details| {
                details.queues = strip_topics(&namespace, details.queues, |state| &mut state.queue);
                for group in &mut details.groups {
                    *group = namespace.strip_from(group).into();
                }
                details.groups.sort_unstable();
                details
            })
        })
    }
}

impl Operation<GroupDetails> {
    /// Describes a group.
    pub fn describe_group(group: &str) -> Self {
        let group = String::from(group);
        Self::new(move |namespace| {
            Plan::describe_group(&namespace.add_to(&group)).map(move |mut details| {
                strip_keys(&namespace, &mut details.subscriptions);
                for subscriptions in details.members.iter_mut().flat_map(|member| &mut member.subscriptions) {
                    strip_keys(&namespace, subscriptions);
                }
                for conflict in &mut details.conflicts {
                    conflict.topic = namespace.strip_from(&conflict.topic).into();
                }
                details
            })
        })
    }
}

impl Operation<Vec<TopicChange>> {
    /// Creates a topic or changes it, and gives its settings before and after on each broker.
    pub fn apply_topic(topic: NewTopic) -> Self {
        Self::change_topic(topic.settings, topic.mode)
    }

    /// Changes only the settings that `update` names, on the brokers that have the topic. It is an error if none does.
    pub fn update_topic(update: TopicUpdate) -> Self {
        Self::change_topic(update, Mode::Update)
    }

    fn change_topic(mut topic: TopicUpdate, mode: Mode) -> Self {
        Self::new(move |namespace| {
            topic.name = namespace.add_to(&topic.name).into();
            Plan::apply_topic(topic, mode)
        })
    }
}

impl Operation<Vec<GroupChange>> {
    /// Creates a group or changes it, and gives its settings before and after on each broker.
    pub fn apply_group(group: NewGroup) -> Self {
        Self::change_group(group.settings, group.mode)
    }

    /// Changes only the settings that `update` names, on the brokers that have the group. It is an error if none does.
    pub fn update_group(update: GroupUpdate) -> Self {
        Self::change_group(update, Mode::Update)
    }

    fn change_group(mut group: GroupUpdate, mode: Mode) -> Self {
        Self::new(move |namespace| {
            group.name = namespace.add_to(&group.name).into();
            Plan::apply_group(group, mode)
        })
    }
}

impl Operation<Vec<String>> {
    /// Creates a topic, and gives the names of the brokers that have it. It is no error if it exists just so.
    pub fn create_topic(topic: NewTopic) -> Self {
        Operation::apply_topic(topic).map(|changes| changes.into_iter().map(|change| change.after.broker).collect())
    }

    /// Deletes a topic and its messages from a cluster, and gives the names of the brokers that had it. The cluster
    /// need not be named if there is only one.
    pub fn delete_topic(topic: &str, cluster: Option<&str>) -> Self {
        let topic = String::from(topic);
        let cluster = cluster.map(String::from);
        Self::new(move |namespace| Plan::delete_topic(&namespace.add_to(&topic), cluster.as_deref()))
    }

    /// Creates a group, and gives the names of the brokers that have it. It is no error if it exists just so.
    pub fn create_group(group: NewGroup) -> Self {
        Operation::apply_group(group).map(|changes| changes.into_iter().map(|change| change.after.broker).collect())
    }

    /// Deletes a group from a cluster, with its offsets and its retry topic, and gives the names of the brokers that
    /// had it. Its dead letters stay. The cluster need not be named if there is only one.
    ///
    /// A consumer that still runs brings the group back, unless brokers are told not to create groups.
    pub fn delete_group(group: &str, cluster: Option<&str>) -> Self {
        let group = String::from(group);
        let cluster = cluster.map(String::from);
        Self::new(move |namespace| Plan::delete_group(&namespace.add_to(&group), cluster.as_deref()))
    }
}

impl Operation<TopicDeletion> {
    /// Tells what [`delete_topic`](Operation::delete_topic) would destroy, and changes nothing.
    pub fn preview_topic_deletion(topic: &str, cluster: Option<&str>) -> Self {
        let topic = String::from(topic);
        let cluster = cluster.map(String::from);
        Self::new(move |namespace| {
            Plan::preview_topic_deletion(&namespace.add_to(&topic), cluster.as_deref()).map(move |mut deletion| {
                deletion.queues = strip_topics(&namespace, deletion.queues, |state| &mut state.queue);
                strip_keys(&namespace, &mut deletion.unconsumed);
                deletion
            })
        })
    }
}

impl Operation<GroupDeletion> {
    /// Tells what [`delete_group`](Operation::delete_group) would destroy, and changes nothing.
    pub fn preview_group_deletion(group: &str, cluster: Option<&str>) -> Self {
        let group = String::from(group);
        let cluster = cluster.map(String::from);
        Self::new(move |namespace| {
            Plan::preview_group_deletion(&namespace.add_to(&group), cluster.as_deref()).map(move |mut deletion| {
                deletion.offsets = strip_topics(&namespace, deletion.offsets, |lag| &mut lag.queue);
                deletion
            })
        })
    }
}

impl Operation<Vec<QueueLag>> {
    /// Gives a group's lag in each queue, in order: of one topic, or of all in which it has offsets.
    ///
    /// It reads offsets only. [`lag_report`](Operation::lag_report) adds owners, ages, retries and dead letters.
    pub fn lag(group: &str, topic: Option<&str>) -> Self {
        let group = String::from(group);
        let topic = topic.map(String::from);
        Self::new(move |namespace| {
            let topic = topic.as_deref().map(|topic| namespace.add_to(topic));
            let lags = Plan::lag(&namespace.add_to(&group), topic.as_deref());
            lags.map(move |lags| strip_topics(&namespace, lags, |lag| &mut lag.queue))
        })
    }
}

impl Operation<Vec<QueueReset>> {
    /// Moves a group's offsets in every queue of a topic, forward or back, whether or not its consumers run.
    pub fn reset_offsets(group: &str, topic: &str, to: ResetTo) -> Self {
        Self::apply_reset(OffsetReset::new(group, topic, to))
    }

    /// Like [`reset_offsets`](Self::reset_offsets), but it can be kept to one broker or one queue, or be a dry run.
    pub fn apply_reset(mut reset: OffsetReset) -> Self {
        Self::new(move |namespace| {
            // The group that marks which dead letters wait is the same in every namespace.
            if !(reset.group == TOOLS_GROUP && reset.topic.starts_with(DEAD_LETTER_PREFIX)) {
                reset.group = namespace.add_to(&reset.group).into();
            }
            reset.topic = namespace.add_to(&reset.topic).into();
            Plan::apply_reset(reset).map(move |resets| strip_topics(&namespace, resets, |reset| &mut reset.queue))
        })
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// The topics or groups that an application in `namespace` can name, as it names them, sorted.
fn visible_in(namespace: &Namespace, all: Vec<Listed>) -> Vec<Listed> {
    let own = all.into_iter().filter(|listed| listed.is_in(namespace));
    let mut visible: Vec<_> = own.map(|it| Listed { name: namespace.strip_from(&it.name).into(), ..it }).collect();
    visible.sort_by(|a, b| a.name.cmp(&b.name));
    visible
}

/// Takes the namespace off the topic in each item's queue.
pub(super) fn strip_topics<T>(namespace: &Namespace, mut items: Vec<T>, queue_of: fn(&mut T) -> &mut Queue) -> Vec<T> {
    for queue in items.iter_mut().map(queue_of) {
        queue.topic = namespace.strip_from(&queue.topic).into();
    }
    items
}

/// Takes the namespace off each topic or group that is a key.
fn strip_keys<T>(namespace: &Namespace, map: &mut BTreeMap<String, T>) {
    *map = mem::take(map).into_iter().map(|(name, value)| (namespace.strip_from(&name).into(), value)).collect();
}
