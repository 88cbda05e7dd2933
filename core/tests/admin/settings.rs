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
