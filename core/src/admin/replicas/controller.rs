//! Finding the controller that leads, and reading replica sets from it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::admin::plan::{Answer, Peer};
use crate::admin::{AdminError, AdminErrorKind, Plan};
use crate::remoting::Request;
use crate::route::parse_list;
use crate::wire::commands::{ControllerLeaderResponse, ReplicaSetTable};
use crate::wire::{RequestCode, json};

/// One controller, and whom it takes for the leader.
pub(in crate::admin) struct Controller {
    pub peer: Peer,
    /// The leader's address as the controllers' list of peers has it, or `None` while there is no leader.
    pub leader: Result<Option<String>, AdminError>,
    pub is_leader: bool,
}

/// Reads `host:port;host:port`.
pub(super) fn parse(list: &str) -> Result<Vec<Peer>, AdminError> {
    let addresses = parse_list(list).map_err(|_| {
        AdminError::new(AdminErrorKind::InvalidInput, format!("the controllers {list:?} are not host:port;host:port"))
    })?;
    Ok(addresses.iter().map(|address| Peer::controller(address)).collect())
}

pub(super) fn ask_for_leader(peer: Peer) -> Plan<Controller> {
    peer.ask(Request::new(RequestCode::CONTROLLER_GET_METADATA_INFO, &())).map(move |answer| {
        let header = read_header(&answer);
        let is_leader = header.as_ref().is_ok_and(|header| header.is_leader == Some(true));
        let leader = header.map(|header| header.leader_address.filter(|it| !it.is_empty()).map(String::from));
        Controller { peer, leader, is_leader }
    })
}

/// Gives the leader, and what it knows of the sets called `names`.
pub(super) fn read_sets(controllers: &[Controller], names: &[&str]) -> Plan<(Peer, ReplicaSetTable)> {
    let request = Request::new(RequestCode::CONTROLLER_GET_SYNC_STATE_DATA, &()).with_body(json::to_vec(names));
    let read = |leader: Peer| leader.fetch::<ReplicaSetTable>(request).map(move |table| (leader, table));
    // The address at which the leader has answered is sure to work from here, unlike the one that it is known by.
    if let Some(leader) = controllers.iter().find(|controller| controller.is_leader) {
        return read(leader.peer.clone());
    }
    let named = controllers.iter().find_map(|it| Some((&it.peer, it.leader.as_ref().ok()?.as_ref()?)));
    Plan::checked(|| {
        let (follower, address) = named.ok_or_else(|| no_leader(controllers))?;
        let context = format!("{follower} names {} as the leader", address.escape_debug());
        Ok(read(Peer::controller(address)).or_else(move |error| Err(error.context(context))))
    })
}

fn read_header(answer: &Answer) -> Result<ControllerLeaderResponse<'_>, AdminError> {
    answer.frame()?.fields.parse().map_err(|error| answer.malformed(error))
}

fn no_leader(controllers: &[Controller]) -> AdminError {
    let reason = |controller: &Controller| match &controller.leader {
        Ok(_) => format!("{} knows no leader", controller.peer),
        Err(error) => error.to_string(),
    };
    let reasons: Vec<_> = controllers.iter().map(reason).collect();
    let kind = controllers.iter().find_map(|it| it.leader.as_ref().err().map(AdminError::kind));
    AdminError::new(kind.unwrap_or(AdminErrorKind::Unreachable), reasons.join("; "))
}
