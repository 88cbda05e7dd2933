//! A server's settings from flags, variables and a file.

use std::fs;

use ogive_core::wire::RequestCode;
use ogive_tests::apache::{Port, Process, scratch_dir};
use ogive_tests::call;

use crate::serve::send;
use crate::support::ogive;

fn spawn(arguments: &[&str], variables: &[(&str, &str)]) -> Process {
    Process::spawn("ogive", ogive().args(arguments).envs(variables.iter().copied()))
}

fn start(arguments: &[&str], variables: &[(&str, &str)]) -> Process {
    let mut server = spawn(arguments, variables);
    server.wait_for_output("ready namesrv=");
    server
}

/// The value that the broker at `address` has in force.
pub(crate) fn setting(address: &str, key: &str) -> String {
    let settings = String::from_utf8(call(address, RequestCode::GET_BROKER_CONFIG, &[]).body.to_vec()).unwrap();
    settings.lines().find_map(|line| line.strip_prefix(&format!("{key}="))).unwrap().into()
}

fn warnings(server: &Process) -> Vec<String> {
    server.output().lines().filter(|line| line.contains("passing over")).map(String::from).collect()
}

#[test]
fn servers_need_no_flag_and_no_file() {
    let (namesrv, data) = (Port::reserve(), scratch_dir());
    let _name_server = start(&["namesrv"], &[("OGIVE_PORT", &namesrv.number().to_string())]);
    let variables = [
        ("OGIVE_NAMESRV", &*namesrv.address()),
        ("OGIVE_LISTEN_PORT", "0"),
        ("OGIVE_STORE_PATH_ROOT_DIR", data.to_str().unwrap()),
        ("OGIVE_BROKER_NAME", "ogive-0"),
        ("OGIVE_MEMORY", "false"),
    ];
    let _broker = start(&["serve"], &variables);
    assert_eq!(send(&namesrv.address(), "ogive-0"), 0);
    assert!(data.join("commitlog").exists());
}

#[test]
fn a_flag_wins_over_a_variable_which_wins_over_the_file() {
    let (port, directory) = (Port::reserve(), scratch_dir());
    let (file, data) = (directory.join("broker.conf"), directory.join("data"));
    fs::write(&file, "brokerName=file\nbrokerClusterName=file\nregionId=file").unwrap();
    let variables = [
        ("OGIVE_CONFIG", file.to_str().unwrap()),
        ("OGIVE_BROKER_NAME", "variable"),
        ("OGIVE_BROKER_CLUSTER_NAME", "variable"),
        ("OGIVE_REGION_ID", ""),
        ("OGIVE_LOG", ""),
        ("OGIVE_LOG_FORMAT", ""),
        ("OGIVE_DATA", data.to_str().unwrap()),
        ("OGIVE_PORT", "0"),
        ("OGIVE_NAMESRV_PORT", "none"),
    ];
    let set_port = format!("listenPort={}", port.number());
    let flags = ["serve", "--memory", "--namesrv-port", "0", "--set", "brokername=flag", "--set", &set_port];
    let _server = start(&flags, &variables);
    let values = ["brokerName", "brokerClusterName", "regionId"].map(|key| setting(&port.address(), key));
    assert_eq!(values, ["flag", "variable", "file"]);
    assert!(!data.exists());
}

#[test]
fn the_variables_of_kubernetes_and_of_clients_change_nothing() {
    let namesrv = Port::reserve();
    let variables = [
        ("OGIVE_PORT", "tcp://127.0.0.1:1"),
        ("OGIVE_PORT_9876_TCP_ADDR", "127.0.0.1"),
        ("OGIVE_SERVICE_HOST", "127.0.0.1"),
        ("OGIVE_SERVICE_PORT_BROKER", "1"),
        ("OGIVE_LISTEN_PORT", "0"),
        ("OGIVE_ACCESS_KEY", "someone"),
        ("OGIVE_BROKER_NAEM", "b"),
        ("OGIVE_TLS", "1"),
        ("OGIVE_TLS_CERT", "client.pem"),
        ("NAMESRV_ADDR", &*namesrv.address()),
    ];
    let server = start(&["serve", "--memory", "--namesrv-port", &namesrv.number().to_string()], &variables);
    assert_eq!(send(&namesrv.address(), "T"), 0);
    let (warnings, expected) = (warnings(&server), ["_NAEM", "OGIVE_TLS\"", "OGIVE_TLS_CERT", "NAMESRV_ADDR"]);
    assert!(warnings.len() == 4 && warnings.iter().zip(expected).all(|(it, name)| it.contains(name)), "{warnings:?}");
}

#[test]
fn a_bad_value_stops_the_start_and_is_named_with_its_source() {
    let fails = |flags: &[&str], variables: &[(&str, &str)], status, message: &str| {
        let flags = [&["serve", "--memory", "--port", "0"], flags].concat();
        let mut server = spawn(&flags, &[&[("OGIVE_NAMESRV_PORT", "0")], variables].concat());
        assert!(server.wait().code() == Some(status) && server.output().contains(message), "{}", server.output());
    };
    fails(&[], &[("OGIVE_NAMESRV_PORT", "high")], 2, "comes from OGIVE_NAMESRV_PORT");
    fails(&[], &[("OGIVE_ORDERED_ROUTES", "maybe")], 2, "OGIVE_ORDERED_ROUTES = \"maybe\": expected true or false");
    fails(&[], &[("OGIVE_MAX_MESSAGE_SIZE", "4M")], 1, "OGIVE_MAX_MESSAGE_SIZE: maxMessageSize = \"4M\"");
    fails(&[], &[("OGIVE_ENABLE_DLEGER_COMMIT_LOG", "true")], 1, "DLedger is not supported");
    fails(&[], &[("OGIVE_TLS", "enforcing"), ("OGIVE_TLS_CERT", "missing.pem")], 1, "cannot read missing.pem");
    fails(&[], &[("OGIVE_TLS_SERVER_CERT_PATH", "missing.pem")], 1, "cannot read missing.pem");
    fails(&[], &[("OGIVE_ACL_ENABLE", "true"), ("ROCKETMQ_HOME", "")], 1, "give --acl");
    fails(&["--set", "traceOn=2"], &[], 1, "--set: traceOn = \"2\"");
    fails(&["--set", "traceOn"], &[], 2, "expected KEY=VALUE");
}
