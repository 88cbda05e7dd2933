use std::collections::BTreeMap;
use std::fs;

use ogive_core::wire::{Encoding, Frame, Head, RequestCode, ResponseCode};
use serde::Deserialize;

use super::Host;
use crate::apache::{Port, Process, Version, eventually, scratch_dir};
use crate::{call, exchange};

const FIND_LEADER: RequestCode = RequestCode(1005);
const SHOW_SETS: RequestCode = RequestCode(1006);

/// Apache's name server with a controller inside, killed when dropped.
#[derive(Debug)]
pub struct Controller {
    address: String,
    namesrv: String,
    _process: Process,
    _ports: [Port; 2],
}

/// What the controller has on record for one replica set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetState {
    /// The master's `host:port`, if there is one.
    pub master_address: Option<String>,
    /// It grows at each election.
    pub master_epoch: u32,
    /// It grows at each change of the sync-state set.
    pub sync_state_set_epoch: u32,
    /// The sync-state set, which includes the master.
    pub in_sync_replicas: Vec<Replica>,
}

/// One broker of a sync-state set.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Replica {
    /// The id that the controller has given it.
    #[serde(rename = "brokerId")]
    pub id: u64,
    /// Its `host:port`.
    #[serde(rename = "brokerAddress")]
    pub address: String,
}

impl Controller {
    /// Starts one on free ports, with these further lines in its file, and waits until it leads.
    pub fn start(host: Host, settings: &str) -> Self {
        let (ports, folder) = ([Port::reserve(), Port::reserve()], scratch_dir());
        let [namesrv, address] = ports.each_ref().map(|port| host.address(port));
        let text = format!(
            "bindAddress={}\nlistenPort={}\nenableControllerInNamesrv=true\ncontrollerDLegerGroup=group\n\
             controllerDLegerPeers=n0-{address}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath={}\n\
             mappedFileSize=4194304\n{settings}",
            host.ip,
            ports[0].number(),
            folder.display(),
        );
        let file = folder.join("namesrv.conf");
        fs::write(&file, text).expect("save a configuration");

        let mut command = Version::V5.command("namesrv");
        command.arg("-c").arg(file);
        let mut process = Process::spawn("the controller", &host.enter(command));
        process.wait_for_output("ControllerManager boot success");
        let leads = || call(&address, FIND_LEADER, &()).fields.get("isLeader") == Some("true");
        eventually("the controller to lead", || leads().then_some(()));
        Self { address, namesrv, _process: process, _ports: ports }
    }

    /// The `host:port` of the controller.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The `host:port` of the name server.
    pub fn namesrv(&self) -> &str {
        &self.namesrv
    }

    /// The state of the set with this `brokerName`. It is empty if the controller knows none.
    pub fn state(&self, name: &str) -> SetState {
        #[derive(Deserialize)]
        struct Sets {
            #[serde(rename = "replicasInfoTable")]
            by_name: BTreeMap<String, SetState>,
        }

        let request = Frame::new(Head::request(Encoding::Json, SHOW_SETS, 1), &()).with_body(format!("[{name:?}]"));
        // A controller that has just come to lead refuses for a moment.
        let answer = eventually("the controller to answer", || {
            Some(exchange(&self.address, &request)).filter(|answer| answer.response_code() == ResponseCode::SUCCESS)
        });
        let mut sets: Sets = serde_json::from_slice(&answer.body).expect("understand the controller");
        sets.by_name.remove(name).unwrap_or_default()
    }
}
