//! The controller's frames, field by field as Apache's writes them.

use std::collections::BTreeSet;
use std::str::FromStr;

use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode};
use ogive_sim::network::NodeId;
use serde::{Deserialize, Serialize};

use super::ControllerGroup;
use super::replicas::{Candidate, MASTER_STAYS, Replicas};
use crate::programs::{CONTROLLER_PORT, address};

pub(super) const HEARTBEAT: RequestCode = RequestCode(904);
const ALTER_SET: RequestCode = RequestCode(1001);
const ELECT: RequestCode = RequestCode(1002);
const REGISTER: RequestCode = RequestCode(1003);
const GET_REPLICAS: RequestCode = RequestCode(1004);
const FIND_LEADER: RequestCode = RequestCode(1005);
const ROLE_NOTICE: RequestCode = RequestCode(1008);
const NEXT_ID: RequestCode = RequestCode(1012);
const CLAIM_ID: RequestCode = RequestCode(1013);

const NOT_THE_LEADER: i32 = 2007;
const UNKNOWN_SET: i32 = 2008;

type Fields = Vec<(&'static str, String)>;

#[derive(Default)]
struct Answer {
    code: i32,
    fields: Fields,
    body: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetBody {
    sync_state_set: BTreeSet<u64>,
    sync_state_set_epoch: u32,
}

/// Returns the response of the controller on `node`, and whether it has elected a new master.
pub(super) fn serve(group: &mut ControllerGroup, node: NodeId, alive: &[u64], request: &Frame) -> (Frame, bool) {
    let answer = match request.request_code() {
        FIND_LEADER => Ok(find_leader(group, node)),
        _ if group.leader != Some(node) => Err(NOT_THE_LEADER),
        _ => serve_as_leader(&mut group.replicas, alive, request),
    };
    let Answer { code, fields, body } = answer.unwrap_or_else(|code| Answer { code, ..Answer::default() });
    let response = Frame::new(request.head.response(ResponseCode(code)), &fields).with_body(body);
    (response, request.request_code() == ELECT && code == 0)
}

pub(super) fn role_notice(replicas: &Replicas) -> Frame {
    let head = Head::request(Encoding::Json, ROLE_NOTICE, 0).oneway();
    Frame::new(head, &master_and_set_epoch(replicas)).with_body(set_body(replicas))
}

pub(super) fn field<T: FromStr>(request: &Frame, key: &str) -> T {
    let value = request.fields.get(key).and_then(|text| text.parse().ok());
    value.unwrap_or_else(|| panic!("a controller needs {key} in {request:?}"))
}

fn find_leader(group: &ControllerGroup, node: NodeId) -> Answer {
    let peers = group.nodes.iter().map(|&peer| format!("n{}:{};", peer.index(), address(peer, CONTROLLER_PORT)));
    let leads = group.leader == Some(node);
    let mut fields = vec![("group", "g".into()), ("isLeader", leads.to_string()), ("peers", peers.collect())];
    if let Some(leader) = group.leader {
        fields.push(("controllerLeaderId", format!("n{}", leader.index())));
        fields.push(("controllerLeaderAddress", address(leader, CONTROLLER_PORT)));
    }
    Answer { fields, ..Answer::default() }
}

fn serve_as_leader(replicas: &mut Replicas, alive: &[u64], request: &Frame) -> Result<Answer, i32> {
    let names = || vec![("clusterName", field(request, "clusterName")), ("brokerName", field(request, "brokerName"))];
    let (fields, body) = match request.request_code() {
        NEXT_ID => ([names(), vec![("nextBrokerId", replicas.next_id().to_string())]].concat(), String::new()),
        CLAIM_ID => {
            replicas.claim_id(field(request, "appliedBrokerId"), &field::<String>(request, "registerCheckCode"))?;
            (names(), String::new())
        }
        REGISTER => {
            replicas.register(field(request, "brokerId"), field(request, "brokerAddress"))?;
            let mut fields = names();
            if replicas.master.is_some_and(|master| alive.contains(&master)) {
                fields.extend(master_and_set_epoch(replicas));
            }
            (fields, set_body(replicas))
        }
        GET_REPLICAS if !replicas.exists() => return Err(UNKNOWN_SET),
        GET_REPLICAS => (master(replicas), set_body(replicas)),
        ALTER_SET => {
            let new: SetBody = serde_json::from_slice(&request.body).expect("the body is a set with its epoch");
            let asker = (field(request, "masterBrokerId"), field(request, "masterEpoch"));
            replicas.alter_set(asker, (new.sync_state_set, new.sync_state_set_epoch), alive)?;
            (vec![("newSyncStateSetEpoch", replicas.set_epoch.to_string())], set_body(replicas))
        }
        ELECT => return elect(replicas, alive, request),
        code => panic!("a broker sends {code} to its controller"),
    };
    Ok(Answer { code: 0, fields, body })
}

fn elect(replicas: &mut Replicas, alive: &[u64], request: &Frame) -> Result<Answer, i32> {
    let candidate = match (u64::try_from(field::<i64>(request, "brokerId")), field(request, "designateElect")) {
        (Ok(id), true) => Candidate::Designated(id),
        (Ok(id), false) => Candidate::Asker(id),
        (Err(_), _) => Candidate::Any,
    };
    let result = replicas.elect(candidate, alive);
    let set = serde_json::to_string(&replicas.set).expect("ids are numbers");
    let (code, body) = match result {
        Ok(()) => (0, format!(r#"{{"brokerMemberGroup":{},"syncStateSet":{set}}}"#, member_group(replicas, request))),
        Err(MASTER_STAYS) => (MASTER_STAYS, format!(r#"{{"syncStateSet":{set}}}"#)),
        Err(code) => return Err(code),
    };
    Ok(Answer { code, fields: master_and_set_epoch(replicas), body })
}

/// Its keys are bare numbers, as fastjson writes them.
fn member_group(replicas: &Replicas, request: &Frame) -> String {
    let addresses: Vec<_> = replicas.addresses().map(|(id, address)| format!(r#"{id}:"{address}""#)).collect();
    let [cluster, name] = ["clusterName", "brokerName"].map(|key| field::<String>(request, key));
    format!(r#"{{"brokerAddrs":{{{}}},"brokerName":"{name}","cluster":"{cluster}"}}"#, addresses.join(","))
}

fn master(replicas: &Replicas) -> Fields {
    let mut fields = vec![("masterEpoch", replicas.master_epoch.to_string())];
    if let Some(id) = replicas.master {
        fields.push(("masterBrokerId", id.to_string()));
        fields.extend(replicas.address(id).map(|address| ("masterAddress", address.into())));
    }
    fields
}

fn master_and_set_epoch(replicas: &Replicas) -> Fields {
    [master(replicas), vec![("syncStateSetEpoch", replicas.set_epoch.to_string())]].concat()
}

fn set_body(replicas: &Replicas) -> String {
    let body = SetBody { sync_state_set: replicas.set.clone(), sync_state_set_epoch: replicas.set_epoch };
    serde_json::to_string(&body).expect("ids are numbers")
}
