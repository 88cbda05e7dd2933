//! Finds controllers that could not replace a lost master.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::check::{Check, Stage};
use super::replicas::{self, Routes};
use crate::admin::plan::Answer;
use crate::admin::replicas::{Controller, ControllerGroup, survey};
use crate::admin::{AdminErrorKind, Plan, ReplicaSetQuery};
use crate::route::split_address;
use crate::wire::commands::BrokerData;

const STAGE: Stage = Stage::Controller;

/// Checks the controllers of `brokers`, and then their replica sets. `name_servers` has each one's list of brokers.
pub(super) fn check(brokers: Vec<BrokerData>, query: &ReplicaSetQuery, name_servers: &[Answer]) -> Plan<Vec<Check>> {
    let routes = Routes::new(name_servers);
    survey(brokers, query).map(move |found| {
        let mut checks: Vec<_> = found.groups.iter().flat_map(|group| check_group(group, &routes)).collect();
        let answered = found.groups.iter().filter(|group| group.failure.is_none()).flat_map(|group| &group.sets);
        checks.extend(answered.chain(&found.without_controllers).flat_map(|set| replicas::check(set, &routes)));
        checks
    })
}

fn check_group(group: &ControllerGroup, routes: &Routes) -> Vec<Check> {
    let mut checks: Vec<_> = group.controllers.iter().find_map(check_named_leader).into_iter().collect();
    let Some(failure) = &group.failure else {
        checks.extend(group.controllers.iter().map(check_controller));
        return checks;
    };
    let names: Vec<_> = group.sets.iter().map(|set| &set.broker).collect();
    let finding = format!("no controller tells of the brokers {names:?}: {failure}");
    let advice = match failure.kind() {
        AdminErrorKind::Unreachable => {
            "A lost master is not replaced meanwhile, and a broker that starts gets no role. Start more than half of \
             the controllers, and check that they reach each other and that controllerAddr names them."
        }
        _ => "Check that controllerAddr has the controllers' own ports. If they are electing a leader, try again.",
    };
    let all_have_a_master = names.iter().all(|name| routes.has_master(name));
    checks.push(if all_have_a_master { STAGE.warn(finding, advice) } else { STAGE.fail(finding, advice) });
    checks
}

/// For one controller of a group whose leader has answered.
fn check_controller(Controller { peer, leader, is_leader }: &Controller) -> Check {
    const MAJORITY: &str = "Masters are elected only while more than half of the controllers work together.";
    match leader {
        Ok(_) if *is_leader => STAGE.pass(format!("{peer} is the leader")),
        Ok(Some(leader)) => STAGE.pass(format!("{peer} follows {}", leader.escape_debug())),
        Ok(None) => {
            STAGE.warn(format!("{peer} knows no leader"), format!("{MAJORITY} Check that it reaches the others."))
        }
        Err(error) => STAGE.warn(error.to_string(), format!("{MAJORITY} Start it, or take it off controllerAddr.")),
    }
}

/// Brokers dial the leader at the address that a controller names, whichever one they have asked.
fn check_named_leader(Controller { peer, leader, .. }: &Controller) -> Option<Check> {
    let leader = leader.as_ref().ok()?.as_deref()?;
    (is_loopback(leader) && !is_loopback(&peer.address)).then(|| {
        STAGE.warn(
            format!("{peer} names the loopback address {} as the leader's", leader.escape_debug()),
            "Brokers on other hosts cannot reach the leader there. Give addresses that they can reach in \
             controllerDLegerPeers, or in jRaftControllerRPCAddr.",
        )
    })
}

fn is_loopback(address: &str) -> bool {
    split_address(address).is_some_and(|(host, _)| {
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
