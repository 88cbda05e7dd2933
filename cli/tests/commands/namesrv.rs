//! `ogive namesrv`: its file of settings, and its file of keys and values.

use std::fs;
use std::path::{Path, PathBuf};

use ogive_core::wire::{RequestCode, ResponseCode};
use ogive_tests::apache::{Port, Process, eventually, scratch_dir};
use ogive_tests::{ServerSetup, call};

use crate::support::ogive;

struct NameServer {
    process: Process,
    port: Port,
}

impl NameServer {
    fn spawn(file: &Path, more_settings: &str) -> Self {
        let (port, config) = (Port::reserve(), scratch_dir().join("namesrv.conf"));
        let settings = format!("listenPort = {}\r\nkvConfigPath={}\r\n{more_settings}", port.number(), file.display());
        fs::write(&config, settings).unwrap();
        Self { process: Process::spawn("ogive namesrv", ogive().args(["namesrv", "--config"]).arg(config)), port }
    }

    fn start(file: &Path) -> Self {
        let mut name_server = Self::spawn(file, "");
        name_server.process.wait_for_output(ServerSetup::READY);
        name_server
    }

    fn put(&self, value: &str) -> ResponseCode {
        let fields = [("namespace", "N"), ("key", "k"), ("value", value)];
        call(&self.port.address(), RequestCode::PUT_KV_CONFIG, &fields).response_code()
    }

    fn get(&self) -> Option<String> {
        let response = call(&self.port.address(), RequestCode::GET_KV_CONFIG, &[("namespace", "N"), ("key", "k")]);
        response.fields.get("value").map(String::from)
    }

    fn warned_of(&self, text: &str) -> bool {
        self.process.output().lines().any(|line| line.contains("WARN") && line.contains(text))
    }
}

fn new_file() -> PathBuf {
    scratch_dir().join("new/folder/kvConfig.json")
}

#[test]
fn the_keys_of_its_file_are_used_or_reported() {
    let file = new_file();
    let others = "orderMessageEnable=true # yes\nclusterTest=true\nserverChannelMaxIdleTimeSeconds=9\ntls.enable=true\nmaxFrameSize=8192";
    let mut name_server = NameServer::spawn(&file, others);
    name_server.process.wait_for_output(&format!("ready namesrv={}", name_server.port.address()));
    assert_eq!(name_server.put("v"), ResponseCode::SUCCESS);
    assert!(file.exists());
    let keys = ["listenPort", "kvConfigPath", "maxFrameSize", "clusterTest", "MaxIdle", "tls.enable", "comment"];
    assert_eq!(keys.map(|key| name_server.warned_of(key)), [false, false, false, true, true, true, true]);
}

#[test]
fn the_address_in_a_brokers_file_is_ignored() {
    let (port, config) = (Port::reserve(), scratch_dir().join("broker.conf"));
    fs::write(&config, "listenPort=0\nbindAddress=127.0.0.2\nBrokerName=b").unwrap();
    let flags = ["namesrv", "--port", &port.number().to_string(), "--config"];
    let mut name_server =
        NameServer { process: Process::spawn("ogive namesrv", ogive().args(flags).arg(config)), port };
    name_server.process.wait_for_output(&format!("ready namesrv={}", name_server.port.address()));
    assert!(name_server.warned_of("listenPort") && name_server.warned_of("bindAddress"));
}

#[test]
fn an_answered_change_outlives_a_kill_and_damage_to_the_file() {
    let file = new_file();
    assert_eq!(NameServer::start(&file).put("kept"), ResponseCode::SUCCESS);
    for damage in [&[0; 40][..], b"", br#"{"configTable":{"N"#] {
        fs::write(&file, damage).unwrap();
        let name_server = NameServer::start(&file);
        assert_eq!(name_server.get().as_deref(), Some("kept"));
        assert!(name_server.warned_of("kvConfig.json.bak"));
        assert!(fs::read_to_string(&file).unwrap().contains("kept"));
        assert_eq!(fs::read(file.with_extension("json.damaged")).unwrap(), damage);
    }

    fs::write(&file, [0; 40]).unwrap();
    fs::write(file.with_extension("json.bak"), [0; 40]).unwrap();
    let NameServer { mut process, .. } = NameServer::spawn(&file, "");
    assert!(process.wait().code() == Some(1) && process.output().contains("kvConfig.json.bak"));
}

#[test]
fn a_second_name_server_on_one_file_is_refused() {
    let file = new_file();
    let _first = NameServer::start(&file);
    let NameServer { mut process, .. } = NameServer::spawn(&file, "");
    assert!(process.wait().code() == Some(1) && process.output().contains("another name server is using it"));
    NameServer::start(&file.with_file_name("other.json"));
}

#[test]
fn a_save_that_fails_is_reported_and_tried_again() {
    let file = new_file();
    let name_server = NameServer::start(&file);
    let in_the_way = file.with_extension("json.tmp");
    fs::create_dir(&in_the_way).unwrap();
    assert_eq!(name_server.put("late"), ResponseCode::SYSTEM_ERROR);
    fs::remove_dir(&in_the_way).unwrap();
    assert!(eventually("the file", || fs::read_to_string(&file).ok()).contains("late"));
}

#[test]
fn it_exits_with_the_cause_if_a_change_is_still_unsaved() {
    for (is_saved_at_last, status) in [(false, 1), (true, 0)] {
        let file = new_file();
        let mut name_server = NameServer::start(&file);
        let in_the_way = file.with_extension("json.tmp");
        fs::create_dir(&in_the_way).unwrap();
        assert_eq!(name_server.put("late"), ResponseCode::SYSTEM_ERROR);
        if is_saved_at_last {
            fs::remove_dir(&in_the_way).unwrap();
            name_server.process.wait_for_output("saved the keys and values");
        }
        assert_eq!(name_server.process.stop().code(), Some(status));
        assert_eq!(name_server.process.output().contains("error: cannot write"), !is_saved_at_last);
    }
}
