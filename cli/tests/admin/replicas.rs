//! What the commands print of a replica set. Its name server, controller and brokers are scripted.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use ogive_core::wire::{Decoder, Frame, RequestCode, ResponseCode};
use serde_json::{Value, json};

/// The set `b`. Its members 1 and 2 are up, and 3 is dead.
#[derive(Clone)]
struct Cluster {
    /// That of the name server and controller, and then those of the members.
    addresses: [String; 4],
    master: Arc<Mutex<Option<usize>>>,
}

impl Cluster {
    fn start() -> Self {
        let listeners = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap().to_string());
        let cluster = Self { addresses, master: Arc::new(Mutex::new(Some(1))) };
        for (index, listener) in listeners.into_iter().enumerate() {
            let cluster = cluster.clone();
            thread::spawn(move || listener.incoming().for_each(|stream| cluster.serve(index, stream.unwrap())));
        }
        cluster
    }

    /// The exit status, the output with single spaces and with `B1` for the address of member 1, and the errors.
    fn run(&self, line: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ogive"));
        let output = command.args(line.split(' ')).args(["-n", &self.addresses[0]]).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| {
            let mut text = String::from_utf8(bytes).unwrap();
            for (id, address) in self.addresses.iter().enumerate() {
                text = text.replace(address, &format!("B{id}"));
            }
            text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
        });
        (output.status.code().unwrap(), stdout, stderr)
    }

    fn json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).1.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn serve(&self, index: usize, mut stream: TcpStream) {
        let mut decoder = Decoder::default();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            let mut bytes = buffer[..length].to_vec().into();
            while let Some(request) = decoder.decode(&mut bytes).unwrap() {
                stream.write_all(&self.answer(index, &request).encode()).unwrap();
            }
        }
    }

    fn answer(&self, index: usize, request: &Frame) -> Frame {
        let head = request.head.response(ResponseCode::SUCCESS);
        let mut master = self.master.lock().unwrap();
        let member = |id: usize| json!({ "brokerId": id, "brokerAddress": self.addresses[id], "alive": id < 3 });
        let body = match request.request_code() {
            RequestCode::GET_BROKER_CLUSTER_INFO => {
                let entry = |id| (if *master == Some(id) { 0 } else { id }.to_string(), self.addresses[id].as_str());
                let broker =
                    json!({ "brokerName": "b", "cluster": "C", "brokerAddrs": Value::from_iter([1, 2].map(entry)) });
                json!({ "brokerAddrTable": { "b": broker } })
            }
            RequestCode::GET_BROKER_CONFIG => {
                let controller = &self.addresses[0];
                let settings =
                    format!("enableControllerMode=true\nallAckInSyncStateSet=true\ncontrollerAddr={controller}");
                return Frame::new(head, &()).with_body(settings);
            }
            RequestCode::CONTROLLER_GET_METADATA_INFO => return Frame::new(head, &[("isLeader", "true")]),
            RequestCode::CONTROLLER_GET_SYNC_STATE_DATA => {
                let (live, dead) = (vec![member(1), member(2)], vec![member(3)]);
                let (in_sync, others) = if master.is_some() { (live, dead) } else { (dead, live) };
                json!({ "replicasInfoTable": { "b": {
                    "masterBrokerId": *master, "masterEpoch": 3, "syncStateSetEpoch": 6,
                    "inSyncReplicas": in_sync, "notInSyncReplicas": others,
                } } })
            }
            RequestCode::GET_BROKER_EPOCH_CACHE => json!({ "maxOffset": 1000 - 100 * index }),
            RequestCode::CONTROLLER_ELECT_MASTER => {
                *master = request.fields.get("brokerId").unwrap().parse().ok();
                return Frame::new(head, &[("masterEpoch", "4")]);
            }
            _ => json!({}),
        };
        Frame::new(head, &()).with_body(body.to_string())
    }
}

#[test]
fn the_cluster_view_shows_each_members_role_and_lag() {
    let cluster = Cluster::start();
    let (status, stdout, stderr) = cluster.run("cluster");
    let members = "BROKER REPLICA ID ADDRESS ROLE ALIVE IN SYNC MASTER EPOCH SET EPOCH LOG END LAG BYTES\n\
        b 1 B1 master yes yes 3 6 900 -\n\
        b 2 B2 slave yes yes 3 6 800 100\n\
        b 3 B3 slave no no 3 6 - -\n";
    assert_eq!((status, stdout.split_once("\n\n").unwrap().1, &*stderr), (0, members, ""));

    let keys = ["id", "address", "replica_id", "role", "in_sync", "lag_bytes", "error"];
    let rows = Value::from_iter(cluster.json("cluster").iter().map(|row| json!(keys.map(|key| &row[key]))));
    let expected = json!([
        [0, "B1", 1, "master", true, null, null],
        [2, "B2", 2, "slave", true, 100, null],
        [null, "B3", 3, "slave", false, null, "not registered with the name server"],
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn a_set_with_no_master_is_a_warning_in_the_view_and_fails_the_doctor() {
    let cluster = Cluster::start();
    *cluster.master.lock().unwrap() = None;
    let finding = r#""b" has no master; in the sync-state set: 3 at B3; alive: 1 at B1, 2 at B2"#;
    let (status, _, stderr) = cluster.run("cluster");
    assert!(status == 0 && stderr.starts_with(&format!("warning: {finding}")), "{stderr}");
    let (status, stdout, stderr) = cluster.run("doctor");
    assert!(
        stdout.contains(&format!("ok controller controller B0 is the leader\nfailed replicas {finding}\n")),
        "{stdout}"
    );
    assert!(status == 1 && stderr.contains("the replicas step failed"), "{stderr}");
}

#[test]
fn a_controller_that_does_not_answer_leaves_the_list_of_brokers() {
    let cluster = Cluster::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let controller = silent.local_addr().unwrap();
    thread::spawn(move || silent.incoming().for_each(drop));
    let (status, stdout, stderr) = cluster.run(&format!("cluster --controller {controller}"));
    assert_eq!((status, stdout.lines().count()), (0, 3));
    assert!(
        stderr.starts_with(&format!(r#"warning: unknown replica set of "b": controller {controller}"#)),
        "{stderr}"
    );
    assert_eq!([cluster.run("cluster --controller nonsense").0, cluster.run("cluster --broker b").0], [1, 2]);
}

#[test]
fn a_handover_prints_the_new_master_or_why_there_is_none() {
    let cluster = Cluster::start();
    let (status, stdout, _) = cluster.run("cluster handover b");
    let expected = "b has the master 2 at B2, in place of 1, at epoch 4\nthe name servers routed to it after";
    assert!(status == 0 && stdout.starts_with(expected), "{stdout}");

    let mut change = cluster.json("cluster handover b --to 1").remove(0);
    assert!(change.as_object_mut().unwrap().remove("routed_after_seconds").unwrap().is_f64());
    let expected =
        json!({ "broker": "b", "previous_master_id": 2, "master_id": 1, "master_address": "B1", "master_epoch": 4 });
    assert_eq!(change, expected);

    let (status, _, stderr) = cluster.run("cluster handover b --to 3");
    assert!(status == 1 && stderr.contains(r#"member 3 of "b" is not alive"#), "{stderr}");
}
