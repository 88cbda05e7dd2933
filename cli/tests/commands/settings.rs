//! Checking a server's settings, and changing them while it runs.

use std::fs;
use std::path::Path;

use ogive_tests::ServerSetup;
use ogive_tests::apache::{Port, Process, eventually, scratch_dir};
use ogive_tests::certificates::Authority;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::ogive;
use crate::variables::setting;
use crate::{Run, run};

/// Waits until `change` has made the server log `text` once more.
fn after(server: &Process, text: &str, change: impl FnOnce()) {
    let count = || server.output().matches(text).count();
    let before = count();
    change();
    eventually(text, || (count() > before).then_some(()));
}

fn reload(server: &Process, text: &str) {
    let id = Pid::from_raw(server.id().cast_signed()).unwrap();
    after(server, text, || kill_process(id, Signal::HUP).unwrap());
}

fn serve_with(file: &Path, setup: &ServerSetup) -> Process {
    let port = |address: String| address.rsplit_once(':').unwrap().1.to_owned();
    let mut command = ogive();
    command.args(["serve", "--port", &port(setup.broker()), "--namesrv-port", &port(setup.namesrv())]);
    command.args(["--set", "diskSpaceWarningLevelRatio=100", "--set", "cleanFileForciblyEnable=false", "--no-grpc"]);
    command.arg("--data").arg(file.with_file_name("data")).arg("--config").arg(file);
    let mut server = Process::spawn("ogive serve", &command);
    server.wait_for_output(ServerSetup::READY);
    server
}

fn config(setup: &ServerSetup, arguments: &[&str]) -> Run {
    run(&[&["config", "-n", &setup.namesrv()], arguments].concat(), b"")
}

#[test]
fn a_change_takes_effect_and_outlives_a_kill_until_the_file_says_otherwise() {
    let (setup, file) = (ServerSetup::new(ogive), scratch_dir().join("broker.conf"));
    let send = || run(&["send", "-n", &setup.namesrv(), "-t", "T", "four"], b"");
    fs::write(&file, "maxMessageSize=100").unwrap();
    let mut server = serve_with(&file, &setup);
    let changed = config(&setup, &["set", "maxmessagesize=3", "--json"]).json_lines();
    assert_eq!(
        changed,
        [json!({"broker": "broker-a", "id": 0, "key": "maxMessageSize", "before": "100", "after": "3"})]
    );
    send().assert_fails(1, "maxMessageSize");
    server.kill();

    let mut server = serve_with(&file, &setup);
    server.wait_for_output("a setting that was changed at run time");
    let shown = config(&setup, &["show", "maxMessageSize", "-b", &setup.broker(), "--json"]).json_lines();
    assert_eq!(shown, [json!({"broker": "broker-a", "id": 0, "key": "maxMessageSize", "value": "3"})]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "maxMessageSize=100");
    assert!(server.stop().success());

    fs::write(&file, "maxMessageSize=200").unwrap();
    let _server = serve_with(&file, &setup);
    assert_eq!((&*setting(&setup.broker(), "maxMessageSize"), send().status), ("200", 0));
}

#[test]
fn what_cannot_be_set_is_named_and_nothing_changes() {
    let setup = ServerSetup::new(ogive);
    let _server = setup.serve(&[]);
    for (pair, cause) in [
        ("listenPort=1", "listenPort needs a restart"),
        ("aclEnable=true", "no request can set it"),
        ("noSuchKey=1", "has no setting \"noSuchKey\""),
        ("regionId=a\naclEnable=true", "expected at most 115 bytes"),
    ] {
        config(&setup, &["set", "traceOn=false", pair]).assert_fails(1, cause);
    }
    assert_eq!(setting(&setup.broker(), "traceOn"), "true");
    config(&setup, &["show", "noSuchKey"]).assert_fails(1, "no broker has a setting");
    config(&setup, &["set", "traceOn=false", "-b", "other"]).assert_fails(1, "knows no broker \"other\"");
}

#[test]
fn sighup_applies_a_sound_file_and_keeps_the_settings_over_a_bad_one() {
    let (setup, file) = (ServerSetup::new(ogive), scratch_dir().join("broker.conf"));
    let values = || ["regionId", "brokerName"].map(|key| setting(&setup.broker(), key));
    fs::write(&file, "").unwrap();
    let mut server = serve_with(&file, &setup);
    fs::write(&file, "regionId=east\nbrokerName=other").unwrap();
    reload(&server, "reloaded the settings");
    assert_eq!(values(), ["east", "broker-a"]);
    assert!(server.output().contains(r#"need a restart keys=["brokerName"]"#), "{}", server.output());

    for bad in ["traceOn=perhaps", "tls.server.certPath=missing.pem"] {
        fs::write(&file, format!("regionId=west\n{bad}")).unwrap();
        reload(&server, "keeping the old settings");
    }
    for (remains, cause) in [("", "is empty"), ("\u{feff}\r\n", "is empty"), ("\0\0\0", "has zero bytes")] {
        fs::write(&file, remains).unwrap();
        reload(&server, cause);
    }
    fs::remove_file(&file).unwrap();
    reload(&server, "keeping the old settings");
    assert_eq!(values(), ["east", "broker-a"]);
    assert!(server.stop().success());
}

#[test]
fn sighup_reads_the_accounts_again() {
    let (setup, rules) = (ServerSetup::new(ogive), scratch_dir().join("plain_acl.yml"));
    fs::write(&rules, "accounts: []").unwrap();
    reload(&setup.serve(&["--acl", rules.to_str().unwrap()]), "reloaded the access rules");
}

#[test]
fn a_renewed_certificate_is_picked_up_and_a_broken_one_is_not() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let ((chain, key), (new_chain, new_key)) = (old.issue("127.0.0.1").save(), new.issue("127.0.0.1").save());
    let setup = ServerSetup::new(ogive);
    let server = setup.serve(&["--tls-cert", &chain, "--tls-key", &key]);
    let is_from = |authority: &Authority| {
        run(&["send", "-n", &setup.namesrv(), "-t", "T", "x", "--tls-ca", &authority.save()], b"").status == 0
    };
    after(&server, "keeping the old certificates", || fs::rename(new_chain, &chain).unwrap());
    assert!(is_from(&old));
    after(&server, "reloaded the certificates", || fs::rename(new_key, &key).unwrap());
    assert!(is_from(&new));
}

#[test]
fn an_emptied_file_does_not_end_the_demand_for_clients_certificates() {
    let (authority, file) = (Authority::generate(), scratch_dir().join("tls.properties"));
    let (roots, (chain, key)) = (authority.save(), authority.issue("127.0.0.1").save());
    fs::write(&file, format!("tls.server.need.client.auth=require\ntls.server.trustCertPath={roots}")).unwrap();
    let port = Port::reserve();
    let mut command = ogive();
    command.args(["namesrv", "--port", &port.number().to_string(), "--tls-cert", &chain, "--tls-key", &key]);
    let mut server = Process::spawn("ogive namesrv", command.arg("--tls-config").arg(&file));
    server.wait_for_output(ServerSetup::READY);

    fs::write(&file, "").unwrap();
    reload(&server, "tls.properties is empty");
    assert_eq!(run(&["cluster", "-n", &port.address(), "--tls-ca", &roots], b"").status, 1);
}

#[test]
fn sighup_gives_a_name_server_the_certificate_that_its_file_names_now() {
    let (port, file) = (Port::reserve(), scratch_dir().join("namesrv.conf"));
    let write = |authority: &Authority, more: &str| {
        let (chain, key) = authority.issue("127.0.0.1").save();
        let tls = format!("tls.server.certPath={chain}\ntls.server.keyPath={key}");
        fs::write(&file, format!("listenPort={}\n{tls}\n{more}", port.number())).unwrap();
    };
    write(&Authority::generate(), "");
    let mut server = Process::spawn("ogive namesrv", ogive().args(["namesrv", "--config"]).arg(&file));
    server.wait_for_output(ServerSetup::READY);

    let new = Authority::generate();
    write(&new, "maxConnections=7");
    reload(&server, "reloaded the settings");
    assert_eq!(run(&["cluster", "-n", &port.address(), "--tls-ca", &new.save()], b"").status, 0);
    assert!(server.output().contains(r#"need a restart keys=["maxConnections"]"#), "{}", server.output());
    write(&new, "tls.server.mode=disabled");
    reload(&server, "the TLS settings have changed in a way that needs a restart");
    assert!(server.stop().success());
}

#[test]
fn a_check_finds_bad_files_and_starts_nothing() {
    let directory = scratch_dir();
    let (data, bad) = (directory.join("data"), directory.join("bad"));
    fs::write(&bad, "accounts: 7").unwrap();
    let (data_text, bad) = (data.to_str().unwrap(), bad.to_str().unwrap());
    let check = |flags: &[&str]| run(&[&["serve", "--check"], flags].concat(), b"");
    assert_eq!(check(&["--data", data_text]).stdout, "the settings are valid\n");
    assert!(!data.exists());
    check(&["--set", "flushDiskType=SYNC"]).assert_fails(1, "flushDiskType");
    check(&["--memory", "--set", "brokerRole=SYNC_MASTER"]).assert_fails(1, "brokerRole");
    check(&["--metrics", "5557"]).assert_fails(1, "cannot serve metrics on 5557");
    check(&["--acl", bad]).assert_fails(1, "access rules");
    check(&["--tls-cert", bad]).assert_fails(1, "private key");
    assert_eq!(run(&["namesrv", "--check"], b"").status, 0);
    run(&["namesrv", "--check", "--set", "listenPort=high"], b"").assert_fails(1, "listenPort");
}
