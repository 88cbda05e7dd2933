//! Finding the brokers of a topic that a gRPC client can reach.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::{Progress, Serve, Stepped};
use crate::acl::Use;
use crate::broker::call::error::CallError;
use crate::broker::call::open::{Open, RouteQuery, Stage};
use crate::broker::call::reply::{Reply, Route, RoutedBroker};
use crate::broker::call::request::Ticket;
use crate::broker::common::{Caller, Priority, Refusal, ReplyTo};
use crate::broker::work::{Asked, answer_once_saved};
use crate::wire::ResponseCode;
use crate::wire::commands::{QueueData, TopicRoute};

/// What a query takes with the longest names, and with its request to a name server.
const QUERY_BYTES: usize = 4096;

impl Serve<'_> {
    pub(super) fn look_up_route(&mut self, caller: &Caller, topic: String, group: Option<String>) -> Stepped {
        let charge = self.parts.env.budget.charge(Priority::High, QUERY_BYTES)?;
        let query = Box::new(RouteQuery { topic, group, _charge: charge });
        if self.parts.env.config.name_servers.is_empty() {
            return self.use_route(caller, query, None);
        }
        self.registrar.look_up_route(
            &self.parts.env,
            self.endpoint,
            &query.topic,
            Asked::RouteForCall(caller.reply_to),
        );
        Ok(Progress::Waits(Stage::Route(query)))
    }

    /// Takes the name server's answer: the topic's route if it has one, or else why it could not tell.
    pub(crate) fn handle_route(&mut self, to: ReplyTo, route: Result<Option<TopicRoute>, String>) {
        let Some(Open { caller, stage: Stage::Route(query), is_wanted }) = self.calls.open.remove(&Ticket::of(to))
        else {
            return;
        };
        // This broker's queues alone would replace the whole route that the client has, and move its message groups.
        let stepped = match route {
            Ok(route) => self.use_route(&caller, query, route.as_ref()),
            Err(reason) => Err(Refusal::error(format_args!("the broker cannot ask its name server: {reason}")).into()),
        };
        self.go_on(caller, is_wanted, stepped);
    }

    fn use_route(&mut self, caller: &Caller, query: Box<RouteQuery>, route: Option<&TopicRoute>) -> Stepped {
        let may_create = query.group.is_none() && caller.identity.check_topic(Use::Publish, &query.topic).is_ok();
        if route.is_none() && may_create && self.parts.catalog.topics.get(&query.topic).is_none() {
            self.create_topic(&query.topic)?;
            answer_once_saved(&mut self.parts.catalog, &mut self.parts.log, caller.reply_to);
            return Ok(Progress::Waits(Stage::Route(query)));
        }
        self.route_of(&query, route).map(Progress::Ended)
    }

    /// The reply to `query`, from the name server's `route` and this broker's own topics.
    pub(super) fn route_of(&self, query: &RouteQuery, route: Option<&TopicRoute>) -> Result<Reply, CallError> {
        let topics = &self.parts.catalog.topics;
        let listed = route.into_iter().flat_map(|route| route.queues.iter().map(move |queues| (route, queues)));
        let mut brokers: Vec<_> =
            listed.filter_map(|(route, queues)| self.routed_broker(Some(route), queues)).collect();
        // The name server may not have heard of the topic yet.
        if let Some(own) = self.own_queues(&query.topic).filter(|own| brokers.iter().all(|it| it.name != own.broker)) {
            brokers.extend(self.routed_broker(None, &own));
        }
        if brokers.is_empty() {
            let remark = format_args!("no master of the topic {:?} serves gRPC", query.topic);
            let missing = route.is_none().then(|| topics.require(&query.topic).err()).flatten();
            return Err(missing.unwrap_or_else(|| Refusal::new(ResponseCode::NO_PERMISSION, remark)).into());
        }
        brokers.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let group = query.group.as_ref().and_then(|group| self.parts.catalog.groups.get(group));
        let is_orderly = group.is_some_and(|group| group.is_orderly);
        Ok(Reply::Route(Route { brokers, only_kind: self.only_kind(&query.topic), is_orderly }))
    }

    fn own_queues(&self, topic: &str) -> Option<QueueData> {
        let (config, topic) = (&self.parts.env.config, self.parts.catalog.topics.get(topic)?);
        Some(QueueData {
            broker: config.name.clone(),
            permissions: config.routed_permissions(topic.permissions),
            read_count: topic.read_count,
            write_count: topic.write_count,
            sys_flag: topic.sys_flag,
        })
    }

    /// The master that has `queues`, if it serves gRPC.
    fn routed_broker(&self, route: Option<&TopicRoute>, queues: &QueueData) -> Option<RoutedBroker> {
        let config = &self.parts.env.config;
        let is_own = queues.broker == config.name && self.parts.log.is_writable();
        let address = match route {
            _ if is_own => config.grpc_address().unwrap_or_default(),
            route => route?.grpc_address(&queues.broker)?.into(),
        };
        Some(RoutedBroker {
            name: queues.broker.clone(),
            address,
            is_dialled: is_own && config.grpc_advertised_address.is_none(),
            permissions: queues.permissions,
            read_count: queues.read_count.try_into().unwrap_or(0),
            write_count: queues.write_count.try_into().unwrap_or(0),
        })
    }
}
