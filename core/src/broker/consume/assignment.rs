//! Dividing a topic's queues for a consumer that leaves that to the broker, and telling it whether to pull or to POP.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::Consume;
use crate::broker::clients::check_length;
use crate::broker::common::{Caller, Priority, Refusal};
use crate::broker::work::{Answer, AssignmentQuery};
use crate::message::name::{self, RETRY_PREFIX};
use crate::route::shares;
use crate::wire::Queue;
use crate::wire::commands::{
    AssignedQueue, Assignment, AssignmentRequest, Assignments, MessageModel, RequestMode, TopicRoute,
};

/// What a query takes with the longest names, and with its request to a name server.
const QUERY_BYTES: usize = 4096;
/// Stands for all queues of a broker.
const ALL_QUEUES: i32 = -1;

impl Consume<'_> {
    /// Answers with a consumer's queues on all brokers, which only a name server knows.
    pub(crate) fn query_assignments(&mut self, caller: &Caller, request: AssignmentRequest) -> Result<(), Refusal> {
        caller.identity.check_consumer(&request.group, [&*request.topic])?;
        name::check_group(&request.group)?;
        name::check_topic(&request.topic)?;
        check_length("client id", &request.client_id)?;
        let charge = self.env.budget.charge(Priority::High, QUERY_BYTES + request.strategy.len())?;
        self.outbox.look_up_route(AssignmentQuery { to: caller.reply_to, request, _charge: charge });
        Ok(())
    }

    /// Takes the route that was looked up for `query`, if there is one.
    pub(crate) fn handle_route(&mut self, query: &AssignmentQuery, route: Option<&TopicRoute>) {
        let AssignmentRequest { topic, group, .. } = &query.request;
        let config = &self.env.config;
        let (mode, share_count) = match self.catalog.request_modes.get(group, topic) {
            Some(setting) => (setting.mode, setting.share_count),
            None if topic.starts_with(RETRY_PREFIX) => (RequestMode::Pull, 0),
            None => (config.default_request_mode, config.default_pop_share_count),
        };
        let queues = route.map(|route| shares::readable_queues(&topic.as_str().into(), route));
        let members = self.member_ids_of(group);
        let share = queues.and_then(|queues| divide(&query.request, &queues, members, mode, share_count));
        let assignments = share.map(|share| share.into_iter().map(|queue| Assignment { queue, mode }).collect());
        self.outbox.answer(query.to, Answer::Assignments(Assignments { assignments }));
    }
}

/// The queues of the consumer that has sent `request`, or `None` if they cannot be told.
fn divide(
    request: &AssignmentRequest,
    queues: &[Queue],
    members: Option<Vec<String>>,
    mode: RequestMode,
    share_count: i32,
) -> Option<BTreeSet<AssignedQueue>> {
    let assigned =
        |queue: &Queue, id| AssignedQueue { topic: (*queue.topic).into(), broker: (*queue.broker).into(), id };
    let each = |queues: &[Queue]| queues.iter().map(|queue| assigned(queue, queue.id.cast_signed())).collect();
    if request.message_model == MessageModel::Broadcasting {
        return Some(each(queues));
    }
    let share = match &*request.strategy {
        "AVG" => shares::average,
        "AVG_BY_CIRCLE" => shares::circle,
        _ => return None,
    };
    let mut members = members.filter(|_| !queues.is_empty())?;
    shares::sort_members(&mut members);
    let count = members.len();
    let following_count = match mode {
        RequestMode::Pull => 0,
        RequestMode::Pop => match usize::try_from(share_count) {
            Ok(following_count) if (1..count - 1).contains(&following_count) => following_count,
            _ => return Some(queues.iter().map(|queue| assigned(queue, ALL_QUEUES)).collect()),
        },
    };
    let Some(index) = members.iter().position(|member| *member == request.client_id) else {
        return Some(BTreeSet::new());
    };
    if mode == RequestMode::Pop && count > queues.len() {
        return Some(each(&queues[index % queues.len()..][..1]));
    }
    let shared: Vec<_> = (index..=index + following_count).flat_map(|at| share(queues, count, at % count)).collect();
    Some(each(&shared))
}
