//! Checks each step of a first send, from the name servers to the permissions, and says which would fail. Then it
//! looks for mistakes that fail nothing at once, but lose messages or put them at risk.

mod check;
mod consumers;
mod controllers;
mod replicas;
mod spread;

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

pub use check::{Check, Stage, Verdict};

use super::cluster::{BrokerFigures, figures, readable};
use super::plan::{Answer, Peer, Target, ask};
use super::topic::{optional_route, read_route, route_request, topic_names};
use super::{AdminError, AdminErrorKind, Operation, Plan, ReplicaSetQuery, ShellWord, TopicOnBroker};
use crate::client::Namespace;
use crate::message::name::{self, TEMPLATE_TOPIC};
use crate::remoting::Request;
use crate::wire::commands::{BrokerData, ClusterInfo, TopicRoute};
use crate::wire::{RequestCode, ResponseCode};

/// Above this share of the disk, brokers refuse sends by default.
const FULL_DISK: f64 = 0.9;

impl Operation<Vec<Check>> {
    /// Checks the name servers, the route of `topic`, each advertised address, the topic's permissions, and that the
    /// members of each of its groups subscribe alike. Without a topic it checks every broker, and up to 2,000 topics
    /// and groups. It changes nothing, and ends at a step that leaves nothing more to check.
    ///
    /// For brokers in controller mode it also checks the controllers and each replica set.
    pub fn diagnose(topic: Option<&str>) -> Self {
        Self::diagnose_with(topic, ReplicaSetQuery::new())
    }

    /// Like [`diagnose`](Self::diagnose), with controllers or replica sets that no registered broker leads to.
    pub fn diagnose_with(topic: Option<&str>, replica_sets: ReplicaSetQuery) -> Self {
        let topic = topic.map(String::from);
        Self::new(move |namespace| {
            let topic = topic.as_deref().map(|topic| namespace.add_to(topic));
            Plan::diagnose(topic.as_deref(), namespace, replica_sets)
        })
    }
}

impl Plan<Vec<Check>> {
    fn diagnose(topic: Option<&str>, namespace: Namespace, replica_sets: ReplicaSetQuery) -> Self {
        Self::checked(|| {
            topic.map(name::check_topic).transpose()?;
            replica_sets.check()?;
            let routes = topic.map_or(Plan::done(Vec::new()), |it| ask(Target::EachNameServer, route_request(it)));
            let topic = topic.map(String::from);
            let clusters = ask(Target::EachNameServer, Request::new(RequestCode::GET_BROKER_CLUSTER_INFO, &()));
            Ok(clusters.zip(routes).then(move |(clusters, routes)| {
                let (checks, known) = check_name_servers(&clusters);
                let in_question = sets_in_question(&known, topic.as_ref().map(|_| routes.as_slice()));
                let failover = controllers::check(in_question, &replica_sets, &clusters);
                let later = match topic {
                    _ if known.brokers.is_empty() => Self::done(Vec::new()),
                    Some(topic) => check_topic(topic, &routes, &known),
                    None => check_everything(known, namespace),
                };
                Ok(after(checks, Self::all([later, failover]).map(|checks| checks.concat())))
            }))
        })
    }
}

fn after(earlier: Vec<Check>, later: Plan<Vec<Check>>) -> Plan<Vec<Check>> {
    later.map(|later| [earlier, later].concat())
}

/// The brokers whose replica sets are checked: all, or those in a topic's `routes`. One without a master is always among
/// them, since its topics may have no route for that reason.
fn sets_in_question(known: &ClusterInfo, routes: Option<&[Answer]>) -> Vec<BrokerData> {
    let Some(routes) = routes else { return known.brokers.values().cloned().collect() };
    let routes = routes.iter().filter_map(|answer| read_route(answer).ok()?);
    let routed: BTreeSet<_> = routes.flat_map(|route| route.brokers).map(|broker| broker.name).collect();
    known.brokers.values().filter(|it| routed.contains(&it.name) || it.master().is_none()).cloned().collect()
}

/// Returns a check for each name server, and every broker that any of them knows.
fn check_name_servers(answers: &[Answer]) -> (Vec<Check>, ClusterInfo) {
    const STAGE: Stage = Stage::NameServer;
    let mut known = ClusterInfo::default();
    let another_answers = answers.iter().any(Answer::succeeded);
    let check = |answer: &Answer| match answer.json::<ClusterInfo>() {
        Ok(info) if info.brokers.is_empty() => STAGE.fail(
            format!("{} answers, but no broker has registered with it", answer.peer),
            "Start a broker, and put this name server in its namesrvAddr.",
        ),
        Ok(info) => {
            let finding = format!("{} knows the brokers {:?}", answer.peer, Vec::from_iter(info.brokers.keys()));
            known.brokers.extend(info.brokers);
            known.clusters.extend(info.clusters);
            STAGE.pass(finding)
        }
        Err(error) if answer.code() == Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED) => STAGE.fail(
            error.to_string(),
            "This looks like a broker's port. Give the name server's, which is 9876 by default.",
        ),
        Err(error) if another_answers && answer.outcome.is_err() => STAGE
            .warn(error.to_string(), "Clients will use another name server. Start this one, or take it off the list."),
        Err(error) => STAGE.fail(
            error.to_string(),
            "Check the address, that a name server runs there, and that no firewall or container hides its port.",
        ),
    };
    (answers.iter().map(check).collect(), known)
}

fn check_everything(known: ClusterInfo, namespace: Namespace) -> Plan<Vec<Check>> {
    let brokers: Vec<_> = known.brokers.values().cloned().collect();
    let consumers = consumers::check_all(readable(&brokers).collect(), namespace.clone());
    let steps = [spread::check_all(known, namespace), then_consumers(check_brokers(&brokers), consumers)];
    Plan::all(steps).map(|checks| checks.concat())
}

/// Consumers are asked through the brokers. So they are left out if a broker has failed, which has been reported.
fn then_consumers(earlier: Plan<Vec<Check>>, consumers: Plan<Vec<Check>>) -> Plan<Vec<Check>> {
    earlier.then(|checks| {
        let has_failed = checks.iter().any(|it| it.stage == Stage::Broker && it.verdict == Verdict::Failure);
        Ok(if has_failed { Plan::done(checks) } else { after(checks, consumers) })
    })
}

fn check_topic(topic: String, answers: &[Answer], known: &ClusterInfo) -> Plan<Vec<Check>> {
    // A name server that gave no answer has been reported already.
    let routes: Vec<_> = answers.iter().filter(|it| it.outcome.is_ok()).map(|it| (&it.peer, read_route(it))).collect();
    let fullest = routes.iter().filter_map(|(_, route)| route.clone().ok()?).max_by_key(|route| route.brokers.len());
    if routes.iter().all(|(_, route)| *route == Ok(None)) {
        return check_missing_topic(topic);
    }
    let names = |route: &TopicRoute| route.brokers.iter().map(|broker| broker.name.clone()).collect::<Vec<_>>();
    let differs = "Clients see different routes. Put every name server in every broker's namesrvAddr.";
    let check = |(peer, route): &(&Peer, Result<Option<TopicRoute>, AdminError>)| match route {
        Ok(Some(route)) => {
            let finding = format!("{peer} has the topic {topic:?} on {:?}", names(route));
            let complete = fullest.as_ref().map(names) == Some(names(route));
            if complete { Stage::Route.pass(finding) } else { Stage::Route.warn(finding, differs) }
        }
        Ok(None) => Stage::Route.fail(format!("{peer} does not know the topic {topic:?}"), differs),
        Err(error) if error.kind() == AdminErrorKind::InvalidInput => {
            Stage::Route.fail(error.to_string(), "Use an ordinary topic.")
        }
        Err(error) => Stage::Route.fail(error.to_string(), "If the name server has just started, try again."),
    };
    let checks: Vec<_> = routes.iter().map(check).collect();
    let Some(route) = &fullest else { return Plan::done(checks) };
    let spread = spread::check(&topic, route, known);
    let consumers = consumers::check_topic(readable(&route.brokers).collect(), &topic);
    after(checks, Plan::all([spread, then_consumers(check_route(route), consumers)]).map(|checks| checks.concat()))
}

fn check_missing_topic(topic: String) -> Plan<Vec<Check>> {
    optional_route(TEMPLATE_TOPIC).zip(topic_names()).then(move |(template, topics)| {
        let mut finding = format!("no broker has the topic {topic:?}");
        if let Some(similar) = similar(&topic, &topics) {
            finding = format!("{finding}, though there is {similar:?}");
        }
        let create = format!("Create it with `ogive topic create {}`", ShellWord(&topic));
        Ok(match template {
            Some(template) => {
                let advice = format!("A first send will create it, and consumers find no route until then. {create}.");
                after(vec![Stage::Route.warn(finding, advice)], check_route(&template))
            }
            None => {
                let advice = format!("{create}, or set autoCreateTopicEnable=true on the broker.");
                Plan::done(vec![Stage::Route.fail(format!("{finding}, and none creates topics"), advice)])
            }
        })
    })
}

/// A topic that differs only in letter case or by a namespace.
fn similar<'t>(topic: &str, topics: &'t BTreeSet<String>) -> Option<&'t String> {
    let bare =
        |name: &'t str| name.split_once('%').filter(|(namespace, _)| !namespace.is_empty()).map_or(name, |it| it.1);
    topics.iter().find(|other| bare(other).eq_ignore_ascii_case(topic))
}

fn check_route(route: &TopicRoute) -> Plan<Vec<Check>> {
    const ADVICE: &str =
        "Check the topic's perm and queue counts, the broker's brokerPermission, and that a master is up.";
    let has_master = |name: &str| route.brokers.iter().any(|broker| broker.name == name && broker.master().is_some());
    let mut writable = 0;
    let mut readable = 0;
    for queues in route.queues.iter().map(TopicOnBroker::of_route) {
        if queues.writable && has_master(&queues.broker) {
            writable += u64::from(queues.write_queue_count);
        }
        if queues.readable {
            readable += u64::from(queues.read_queue_count);
        }
    }
    let finding = format!("producers can write {writable} queues, and consumers can read {readable}");
    let permissions = if writable == 0 || readable == 0 {
        Stage::Permissions.fail(finding, ADVICE)
    } else if route.queues.iter().any(|queues| queues.write_count > queues.read_count) {
        Stage::Permissions.warn(finding, "Messages in the extra queues are never read. Raise readQueueNums.")
    } else {
        Stage::Permissions.pass(finding)
    };
    check_brokers(&route.brokers).map(|checks| [checks, vec![permissions]].concat())
}

fn check_brokers(brokers: &[BrokerData]) -> Plan<Vec<Check>> {
    let processes =
        brokers.iter().flat_map(|broker| broker.addresses.values().map(|it| Peer::broker(&broker.name, it)));
    Plan::all(processes.map(|broker| {
        let asked = broker.ask(Request::new(RequestCode::GET_BROKER_CONFIG, &())).zip(figures(&broker));
        asked.map(move |(settings, figures)| check_broker(&broker, &settings, figures.ok()))
    }))
}

fn check_broker(advertised: &Peer, settings: &Answer, figures: Option<BrokerFigures>) -> Check {
    const STAGE: Stage = Stage::Broker;
    let readdress = || {
        format!(
            "The broker advertises {}, which clients must be able to reach. In a container or behind a NAT, set \
             brokerIP1 in its broker.conf to the host's address and publish the same port, or have clients rewrite \
             the address.",
            advertised.address.escape_debug()
        )
    };
    let text = match settings.frame() {
        Ok(frame) => String::from_utf8_lossy(&frame.body),
        Err(error) if settings.outcome.is_err() => return STAGE.fail(error.to_string(), readdress()),
        Err(error) => {
            return STAGE.warn(error.to_string(), "It can be reached. If it has access control, clients need keys.");
        }
    };
    let found = text.lines().find_map(|line| line.strip_prefix("brokerName=")).map(str::trim);
    let disk_use = figures.and_then(|figures| figures.disk_use).unwrap_or(0.0);
    match found.filter(|found| *found != advertised.name()) {
        Some(other) => STAGE.fail(format!("{} is another broker, {other:?}", settings.peer), readdress()),
        None if disk_use > FULL_DISK => STAGE.warn(
            format!("{} answers, and its disk is {:.0}% full", settings.peer, disk_use * 100.0),
            "By default a broker refuses sends above 90%. Free some space, or lower fileReservedTime.",
        ),
        None => STAGE.pass(format!("{} answers", settings.peer)),
    }
}
