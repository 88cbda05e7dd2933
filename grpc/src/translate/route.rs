//! Routes and assignments: the queues of a topic, each with the address of its broker.

use std::net::IpAddr;

use ogive_core::broker::call::{Call, Route, RoutedBroker};
use ogive_core::wire::Permissions;

use super::outgoing::type_of;
use super::responses::Responses;
use super::status::{self, Failed, code, failure};
use crate::messages::{
    Address, Assignment, Broker, Endpoints, MessageQueue, QueryAssignmentRequest, QueryAssignmentResponse,
    QueryRouteRequest, QueryRouteResponse, Resource, message_type, name_of, permission, scheme,
};

/// A route may claim any number of queues, and each takes memory.
const MAX_QUEUES: usize = 16_384;
/// The dialled host and the namespace are repeated for each queue.
const MAX_REPEATED_BYTES: usize = 255;
/// Stands for all queues of a broker.
const ALL_QUEUES: i32 = -1;

/// What a client has asked for.
#[derive(Debug)]
pub(super) struct Asked {
    topic: Resource,
    /// The address at which the client has reached this broker. A list of several does not tell which that is.
    dialled: Option<Endpoints>,
    is_assignment: bool,
}

pub(super) fn read_route(request: QueryRouteRequest) -> Result<(Call, Asked), Failed> {
    let asked = Asked::new(request.topic, request.dialled, false)?;
    Ok((Call::Route { topic: asked.topic.name.clone() }, asked))
}

pub(super) fn read_assignment(request: QueryAssignmentRequest) -> Result<(Call, Asked), Failed> {
    let asked = Asked::new(request.topic, request.dialled, true)?;
    Ok((Call::Assignment { group: name_of(request.group), topic: asked.topic.name.clone() }, asked))
}

impl Asked {
    fn new(topic: Option<Resource>, dialled: Option<Endpoints>, is_assignment: bool) -> Result<Self, Failed> {
        let (topic, dialled) = (topic.unwrap_or_default(), dialled.filter(|dialled| dialled.addresses.len() == 1));
        let hosts = dialled.iter().flat_map(|dialled| &dialled.addresses).map(|address| &address.host);
        if hosts.chain([&topic.namespace]).any(|text| text.len() > MAX_REPEATED_BYTES) {
            let limit = format_args!("a host or a namespace has at most {MAX_REPEATED_BYTES} bytes");
            return Err(failure(code::BAD_REQUEST, limit));
        }
        Ok(Self { topic, dialled, is_assignment })
    }

    pub(super) fn responses(&self, route: &Route) -> Responses {
        let status = status::ok();
        if !self.is_assignment {
            let ids = |broker: &RoutedBroker| 0..broker.read_count.max(broker.write_count).cast_signed();
            return Responses::one(&QueryRouteResponse { status, queues: self.queues(route, ids) });
        }
        // A push consumer works on one batch of each assignment at a time, so an orderly one needs several.
        let ids = |broker: &RoutedBroker| match broker.read_count {
            count if count == 0 || !broker.permissions.contains(Permissions::READ) => 0..0,
            count if route.is_orderly => 0..count.cast_signed(),
            _ => ALL_QUEUES..0,
        };
        let assignments: Vec<_> =
            self.queues(route, ids).into_iter().map(|it| Assignment { queue: Some(it) }).collect();
        if assignments.is_empty() {
            return Responses::failure(failure(code::FORBIDDEN, "no queue of the topic may be read"));
        }
        Responses::one(&QueryAssignmentResponse { status, assignments })
    }

    fn queues(&self, route: &Route, ids: impl Fn(&RoutedBroker) -> std::ops::Range<i32>) -> Vec<MessageQueue> {
        let all_types =
            || vec![message_type::NORMAL, message_type::FIFO, message_type::DELAY, message_type::TRANSACTION];
        let queue = |(broker, id): (&RoutedBroker, i32)| MessageQueue {
            topic: Some(self.topic.clone()),
            id,
            permission: permission_of(broker, id),
            broker: Some(Broker { name: broker.name.clone(), endpoints: self.endpoints_of(broker) }),
            message_types: route.only_kind.map_or_else(all_types, |kind| vec![type_of(kind)]),
        };
        let queues = route.brokers.iter().flat_map(|broker| ids(broker).map(move |id| (broker, id)));
        let mut queues: Vec<_> = queues.take(MAX_QUEUES).collect();
        // Python's SDK retries a send on the next queues of the list, so neighbours are on different brokers.
        queues.sort_by_key(|&(_, id)| id);
        queues.into_iter().map(queue).collect()
    }

    fn endpoints_of(&self, broker: &RoutedBroker) -> Option<Endpoints> {
        if broker.is_dialled && self.dialled.is_some() {
            return self.dialled.clone();
        }
        let (host, port) = broker.address.rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        let scheme = match host.parse() {
            Ok(IpAddr::V4(_)) => scheme::IPV4,
            Ok(IpAddr::V6(_)) => scheme::IPV6,
            Err(_) => scheme::DOMAIN_NAME,
        };
        Some(Endpoints { scheme, addresses: vec![Address { host: host.into(), port: port.parse().ok()? }] })
    }
}

fn permission_of(broker: &RoutedBroker, id: i32) -> i32 {
    let may = |wanted, count: u32| broker.permissions.contains(wanted) && id < count.cast_signed();
    match (may(Permissions::READ, broker.read_count), may(Permissions::WRITE, broker.write_count)) {
        (true, true) => permission::READ_WRITE,
        (true, false) => permission::READ,
        (false, true) => permission::WRITE,
        (false, false) => permission::NONE,
    }
}
