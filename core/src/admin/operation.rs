//! What an application can ask for. Here its names are put into the client's namespace, and taken out of it again.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, mem};

use super::plan::Plan;
use super::{
    BrokerStatus, Check, GroupChange, GroupDetails, Listed, NewGroup, NewTopic, QueueLag, QueueReset, ResetTo,
    TopicChange, TopicDetails,
};
use crate::client::Namespace;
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
                for (topic, expression) in mem::take(&mut details.subscriptions) {
                    details.subscriptions.insert(namespace.strip_from(&topic).into(), expression);
                }
                details
            })
        })
    }
}

impl Operation<Vec<TopicChange>> {
    /// Creates a topic or changes it, and gives its settings before and after on each broker.
    pub fn apply_topic(mut topic: NewTopic) -> Self {
        Self::new(|namespace| {
            topic.name = namespace.add_to(&topic.name).into();
            Plan::apply_topic(topic)
        })
    }
}

impl Operation<Vec<GroupChange>> {
    /// Creates a group or changes it, and gives its settings before and after on each broker.
    pub fn apply_group(mut group: NewGroup) -> Self {
        Self::new(|namespace| {
            group.name = namespace.add_to(&group.name).into();
            Plan::apply_group(group)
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

impl Operation<Vec<QueueLag>> {
    /// Gives a group's lag in each queue, in order: of one topic, or of all in which it has offsets.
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
        let group = String::from(group);
        let topic = String::from(topic);
        Self::new(move |namespace| {
            let resets = Plan::reset_offsets(&namespace.add_to(&group), &namespace.add_to(&topic), to);
            resets.map(move |resets| strip_topics(&namespace, resets, |reset| &mut reset.queue))
        })
    }
}

impl Operation<Vec<Check>> {
    /// Checks the name servers, the route of `topic`, each advertised address and the topic's permissions. Without a
    /// topic it checks every broker. It changes nothing, and ends at a step that leaves nothing more to check.
    pub fn diagnose(topic: Option<&str>) -> Self {
        let topic = topic.map(String::from);
        Self::new(move |namespace| {
            let topic = topic.as_deref().map(|topic| namespace.add_to(topic));
            Plan::diagnose(topic.as_deref())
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
    let mut visible = Vec::new();
    for listed in all {
        let name = namespace.strip_from(&listed.name);
        if namespace.add_to(&name) == listed.name {
            visible.push(Listed { name: name.into(), is_system: listed.is_system });
        }
    }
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
