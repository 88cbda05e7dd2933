//! The harness, proven with Apache on both ends.

use std::collections::BTreeSet;
use std::net::TcpStream;

use ogive_tests::apache::{
    Broker, BrokerConfig, Cluster, Encoding, Java, Message, Mode, NameServer, Version, unique_name,
};

fn java(version: Version) -> Java {
    Java::new(version, Cluster::shared(version).namesrv())
}

#[test]
fn what_java_sends_in_any_mode_is_read_back() {
    let large: Vec<u8> = (0..1 << 20).map(|index: u32| (index % 251) as u8).collect();
    for (version, encoding) in Version::ALL.into_iter().flat_map(|version| Encoding::ALL.map(|each| (version, each))) {
        let java = java(version).encoding(encoding);
        for mode in Mode::ALL {
            let topic = unique_name("read-back");
            assert_eq!(java.read(&topic, 0), []);
            let text =
                Message::new(&topic, "火箭 🚀").tag("étiquette").keys(&["a", "键"]).property("颜色", "\"红\" 🚀");
            let sent = java.send(mode, &[text.order_key(1), Message::new(&topic, large.clone()).order_key(3)]);

            let stored = java.read(&topic, 2);
            let [text, binary] = &stored[..] else { panic!("read {} messages", stored.len()) };
            assert_eq!(text.body, "火箭 🚀".as_bytes());
            assert_eq!(text.tag.as_deref(), Some("étiquette"));
            assert_eq!(text.keys, ["a", "键"]);
            assert_eq!(text.properties["颜色"], "\"红\" 🚀");
            assert_eq!((text.queue, text.sys_flag & 1), (1, 0));
            assert!(binary.body == large && binary.stored_size < 100_000);
            assert_eq!((binary.queue, binary.sys_flag, &binary.tag), (3, [0x301, 0x300][version as usize], &None));
            for (sent, stored) in sent.iter().zip(&stored) {
                assert_eq!(sent.id, stored.id);
                assert!(stored.born_millis <= stored.stored_millis);
                let place = sent.receipt.as_ref().map(|it| (&it.offset_id, &it.broker, it.queue, it.offset));
                let expected = (&stored.offset_id, &stored.broker, stored.queue, stored.offset);
                assert_eq!(place, (mode != Mode::Oneway).then_some(expected));
            }
        }
    }
}

#[test]
fn a_refused_send_has_the_brokers_code() {
    for version in Version::ALL {
        let message = Message::new(&unique_name("refused"), "body").property("long", &"x".repeat(40_000));
        let results = java(version).try_send(Mode::Sync, &[message]);
        assert_eq!(results[0].as_ref().unwrap_err().code, Some(13));
    }
}

#[test]
fn the_responder_answers_a_request() {
    for version in Version::ALL {
        let (java, topic) = (java(version), unique_name("ask"));
        let _responder = java.respond(&topic);
        assert_eq!(java.request(&Message::new(&topic, "ping")), b"re: ping");
    }
}

#[test]
fn mqadmin_tells_success_from_failure() {
    for version in Version::ALL {
        let broker = Cluster::shared(version).broker.address();
        assert!(java(version).mqadmin("topicRoute -t DefaultCluster").contains(broker));
        assert!(java(version).try_mqadmin("topicRoute -t missing").unwrap_err().contains("CODE: 17"));
    }
}

#[test]
fn a_broker_keeps_its_messages_when_killed_stopped_or_replaced() {
    let name_server = NameServer::start(Version::V4);
    let config = BrokerConfig::new().set("brokerName", "other").set("flushDiskType", "SYNC_FLUSH");
    let mut broker = Broker::start(Version::V4, name_server.address(), config.clone());
    let java = Java::new(Version::V4, name_server.address());
    java.send(Mode::Sync, &[Message::new("kept", "before the kill")]);

    broker.kill();
    assert!(TcpStream::connect(broker.address()).is_err());
    assert!(broker.data_dir().join("abort").exists());
    broker.restart();
    java.send(Mode::Sync, &[Message::new("kept", "before the stop")]);
    broker.stop();
    assert!(!broker.data_dir().join("abort").exists());

    let _successor = Broker::start(Version::V4, name_server.address(), config);
    let stored = java.read("kept", 2);
    let bodies: BTreeSet<_> = stored.iter().map(|message| &message.body[..]).collect();
    assert_eq!(bodies, BTreeSet::from([&b"before the kill"[..], b"before the stop"]));
    assert_eq!(stored[0].broker, "other");
}

#[test]
#[should_panic = "java is not on PATH: install a JDK"]
fn missing_java_is_a_clear_failure() {
    let path = ogive_tests::apache::scratch_dir();
    for program in ["bash", "dirname", "mkdir", "sh"] {
        std::os::unix::fs::symlink(format!("/bin/{program}"), path.join(program)).unwrap();
    }
    let mut command = Version::V4.command("namesrv");
    ogive_tests::apache::Process::spawn("namesrv", command.env("PATH", path)).wait_for_output("boot success");
}
