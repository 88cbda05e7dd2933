//! The settings that the admin client shares with producers and consumers.

use std::time::Duration;

use ogive_core::Machine;
use ogive_core::admin::{Admin, AdminConfig, Listed, Operation};
use ogive_core::wire::Encoding;
use ogive_sim::network::{Network, NodeId, PeerEvent, ScriptedPeer};

/// An admin client that has begun to list the topics, and the name server that it dials.
fn start_listing(network: &mut Network, config: AdminConfig) -> (NodeId, Admin<Vec<Listed>>, ScriptedPeer) {
    let name_server = ScriptedPeer::new(network, [10, 0, 0, 1]);
    let node = network.add_node([10, 0, 0, 2]);
    let mut admin = Admin::new(config).unwrap();
    admin.start(network.now(node), Operation::list_topics());
    network.drive(node, &mut admin);
    (node, admin, name_server)
}

#[test]
fn a_request_goes_to_the_latest_name_servers_in_the_chosen_encoding() {
    let mut network = Network::new(1);
    let config = AdminConfig::new("old:1").name_servers("new:1").encoding(Encoding::Binary);
    let (node, mut admin, mut name_server) = start_listing(&mut network, config);
    let Some(PeerEvent::Dialled(socket, address)) = name_server.poll(&mut network) else { panic!("nothing dials") };
    assert_eq!(&*address, "new:1");

    name_server.accept(&mut network, socket);
    network.drive(node, &mut admin);
    let Some(PeerEvent::Frame(_, request)) = name_server.poll(&mut network) else { panic!("no request comes") };
    assert_eq!(request.head.encoding, Encoding::Binary);
}

#[test]
fn connecting_is_given_up_after_the_connect_timeout() {
    let mut network = Network::new(1);
    let timeout = Duration::from_millis(200);
    let (node, mut admin, _) = start_listing(&mut network, AdminConfig::new("namesrv:1").connect_timeout(timeout));
    network.advance_to(timeout);
    network.drive(node, &mut admin);
    let error = admin.poll_event().unwrap().result.unwrap_err().to_string();
    assert!(error.contains("cannot connect within 200ms"), "{error}");
}

#[cfg(feature = "serde")]
mod with_serde {
    use serde_json::{Value, json};

    use super::*;

    fn read(keys: Value) -> Result<String, String> {
        serde_json::from_value::<AdminConfig>(keys).map(|it| format!("{it:?}")).map_err(|error| error.to_string())
    }

    #[test]
    fn missing_keys_take_the_defaults_of_an_admin_client() {
        assert_eq!(read(json!({ "name_servers": "ns:1" })), Ok(format!("{:?}", AdminConfig::new("ns:1"))));
    }

    #[test]
    fn settings_survive_a_round_trip() {
        let built = AdminConfig::new("ns:1")
            .name_server_url("http://127.0.0.1/nsaddr")
            .rewrite_address("172.17.0.2", "localhost")
            .namespace("shop")
            .encoding(Encoding::Binary)
            .request_timeout(Duration::from_secs(30))
            .connect_timeout(Duration::from_millis(250));
        let written = serde_json::to_value(&built).unwrap();
        assert_eq!(written["connect_timeout"], "250ms");
        assert_eq!(read(written), Ok(format!("{built:?}")));
    }

    #[test]
    fn a_key_that_would_have_no_effect_is_an_error() {
        let error = read(json!({ "heartbeat_interval": "1s" })).unwrap_err();
        assert!(error.contains("unknown field `heartbeat_interval`"), "{error}");
    }

    #[test]
    fn a_secret_is_read_but_not_written() {
        let keys = json!({ "name_servers": "ns:1", "credentials": { "access_key": "ops", "secret_key": "12345678" } });
        let config: AdminConfig = serde_json::from_value(keys).unwrap();
        assert!(!serde_json::to_string(&config).unwrap().contains("12345678"));

        let mut network = Network::new(1);
        let (node, mut admin, mut name_server) = start_listing(&mut network, config);
        let Some(PeerEvent::Dialled(socket, _)) = name_server.poll(&mut network) else { panic!("nothing dials") };
        name_server.accept(&mut network, socket);
        network.drive(node, &mut admin);
        let Some(PeerEvent::Frame(_, request)) = name_server.poll(&mut network) else { panic!("no request comes") };
        assert!(ogive_core::remoting::Credentials::new("ops", "12345678").has_signed(&request.fields, &request.body));
    }
}
