//! Finds topics that only some brokers of their cluster have.
//!
//! A send to an unknown topic creates it on the broker that it happens to reach. From then on the topic has a route, which
//! leads every producer to that broker alone.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::check::{Check, MAX_CHECKED, Stage};
use crate::admin::cluster::readable;
use crate::admin::topic::{self, optional_route};
use crate::admin::{Listed, Plan, ShellWord, TopicOnBroker};
use crate::client::Namespace;
use crate::message::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::wire::commands::{BrokerData, ClusterInfo, TopicRoute, TopicType};

/// Checks the topics of a namespace.
pub(super) fn check_all(known: ClusterInfo, namespace: Namespace) -> Plan<Vec<Check>> {
    if known.brokers.len() < 2 {
        return Plan::done(Vec::new());
    }
    let checks = Plan::list_topics().then(move |topics| {
        let is_checked = |topic: &Listed| topic.is_in(&namespace) && is_meant_for_all(&topic.name, &known);
        let topics: Vec<_> = topics.into_iter().filter(is_checked).map(|topic| topic.name).collect();
        // A topic may be gone by now, or be a static one.
        let routes = Plan::in_turns(topics.iter().take(MAX_CHECKED).map(|topic| optional_route(topic).into_result()));
        let too_many = Stage::Route.warn_if_too_many(topics.len(), "topics");
        Ok(routes.then(move |routes| {
            let routes = topics.iter().zip(routes).filter_map(|(topic, route)| Some((topic, route.ok()??)));
            // Not in turns, each of which would wait for a broker that does not answer.
            let checks = Plan::all(routes.map(|(topic, route)| check(topic, &route, &known)));
            Ok(checks.map(|checks| checks.into_iter().flatten().chain(too_many).collect()))
        }))
    });
    Stage::Route.warn_on_error(checks, "the topics")
}

/// Gives a warning for each cluster in which some brokers have the topic and others do not.
pub(super) fn check(topic: &str, route: &TopicRoute, known: &ClusterInfo) -> Plan<Vec<Check>> {
    if !is_meant_for_all(topic, known) {
        return Plan::done(Vec::new());
    }
    let in_cluster = |cluster: &String| {
        let brokers = known.brokers.values().filter(|broker| broker.cluster == *cluster);
        let settings_on = |broker: &BrokerData| route.queues.iter().find(|queues| queues.broker == broker.name);
        let having: Vec<_> = brokers.clone().filter_map(settings_on).map(TopicOnBroker::of_route).collect();
        let lacking: Vec<_> = brokers.filter(|it| settings_on(it).is_none()).map(|it| it.name.clone()).collect();
        let model = having.first().filter(|_| !lacking.is_empty())?.clone();
        let holder = readable(known.brokers.get(&model.broker)).next()?;

        let names: Vec<_> = having.iter().map(|settings| &settings.broker).collect();
        let finding = format!("the topic {topic:?} is on {names:?} but not on {lacking:?}");
        let cluster = (known.clusters.len() > 1).then(|| cluster.clone());
        let topic = String::from(topic);
        Some(topic::topic_type(&holder, &topic).into_result().map(move |topic_type| {
            let caveat = if topic_type.is_ok() { "" } else { " Its type could not be read: add --type if it has one." };
            let model = TopicOnBroker { topic_type: topic_type.unwrap_or_default(), ..model };
            let commands: Vec<_> =
                lacking.iter().map(|broker| create_command(&topic, &model, broker, cluster.as_ref())).collect();
            let advice = format!(
                "A send creates a topic only on the broker that it reaches. Spread it with {}. More queues send an \
                 order key to another queue.{caveat}",
                commands.join(" and ")
            );
            Stage::Route.warn(finding, advice)
        }))
    };
    Plan::all(known.clusters.keys().filter_map(in_cluster))
}

/// A broker makes a group's topics where it needs them, and has some that are its own.
fn is_meant_for_all(topic: &str, known: &ClusterInfo) -> bool {
    !(topic::is_system(topic, known) || topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX))
}

/// The command that gives `broker` the topic with the settings of `model`.
fn create_command(topic: &str, model: &TopicOnBroker, broker: &str, cluster: Option<&String>) -> String {
    let (topic, broker) = (ShellWord(topic), ShellWord(broker));
    let mut command = format!("ogive topic create {topic} --queues {} --broker {broker}", model.write_queue_count);
    if let Some(cluster) = cluster {
        command = format!("{command} --cluster {}", ShellWord(cluster));
    }
    if model.topic_type != TopicType::Unspecified {
        command = format!("{command} --type {}", model.topic_type);
    }
    if !model.readable {
        command.push_str(" --no-read");
    }
    if !model.writable {
        command.push_str(" --no-write");
    }
    format!("`{command}`")
}
