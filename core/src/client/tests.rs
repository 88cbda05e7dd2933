use std::string::ToString;
use std::time::Duration;

use super::*;
use crate::Addresses;
use crate::wire::{Encoding, Head};

const BROKER: &str = "broker:1";

fn now() -> Now {
    Now::new(Duration::ZERO, Duration::ZERO)
}

fn role() -> Role {
    Role::Producer(ProducerData { group: "G".into() })
}

fn client(client_ip: Option<IpAddr>) -> Client<()> {
    let settings = ClientSettings {
        name_servers: "namesrv:1".into(),
        instance_name: Some("one".into()),
        client_ip,
        ..ClientSettings::default()
    };
    Client::new(&settings, None, 0).unwrap()
}

fn open(client: &mut Client<()>, address: &str, local: &str) -> ConnectionId {
    let connection = client.endpoint.connect(now(), address);
    let local = local.parse().unwrap();
    client.endpoint.handle_connected(now(), connection, Addresses { local, peer: local });
    connection
}

fn answer(client: &mut Client<()>, request: &ClientRequest, code: ResponseCode) {
    let frame = Frame::new(Head::request(Encoding::Json, request.request.code, 0).response(code), &());
    client.handle_answer(now().monotonic, &request.call, &Ok(frame));
}

fn heartbeat(client: &mut Client<()>, address: &str) -> ClientRequest {
    client.heartbeat(now(), address, role(), Duration::ZERO)
}

#[test]
fn the_id_takes_the_address_of_the_first_connection_unless_one_is_set() {
    for (set, expected) in [(None, "10.0.0.1@one"), (Some([10, 0, 0, 9].into()), "10.0.0.9@one")] {
        let mut client = client(set);
        for local in ["10.0.0.1:1", "10.0.0.2:1"] {
            let connection = open(&mut client, local, local);
            client.adopt_ip(connection, IpAddr::is_ipv4);
        }
        assert_eq!(client.id().to_string(), expected);
    }
}

#[test]
fn a_registration_lasts_until_a_heartbeat_is_refused() {
    let mut client = client(None);
    let first = heartbeat(&mut client, BROKER);
    assert!(client.is_registering() && !client.is_registered(BROKER));
    answer(&mut client, &first, ResponseCode::SUCCESS);
    let second = heartbeat(&mut client, BROKER);
    assert!(!client.is_registering() && client.is_registered(BROKER));
    answer(&mut client, &second, ResponseCode::NO_PERMISSION);
    assert_eq!(client.registration(BROKER), None);
}

#[test]
fn a_new_connection_needs_a_new_heartbeat() {
    let mut client = client(None);
    let first = heartbeat(&mut client, BROKER);
    answer(&mut client, &first, ResponseCode::SUCCESS);
    client.endpoint.close(first.connection);
    open(&mut client, BROKER, "10.0.0.1:1");
    assert_eq!(client.registration(BROKER), None);
    assert!(client.handle_closed(first.connection));
}

#[test]
fn a_producer_unregisters_only_on_open_connections_that_carried_a_heartbeat() {
    let mut client = client(None);
    open(&mut client, "namesrv:1", "10.0.0.1:1");
    let broker = open(&mut client, BROKER, "10.0.0.1:2");
    heartbeat(&mut client, BROKER);
    heartbeat(&mut client, "still-connecting:1");

    let [request] = &client.unregister(now().monotonic, &role())[..] else { panic!("not one request") };
    assert_eq!((request.connection, request.request.fields.get("producerGroup")), (broker, Some("G")));
    assert!(client.is_unregistering());
    answer(&mut client, request, ResponseCode::SUCCESS);
    assert!(!client.is_unregistering());
}

#[test]
fn a_consumer_unregisters_only_where_its_heartbeat_was_accepted() {
    let mut client = client(None);
    let master = open(&mut client, BROKER, "10.0.0.1:1");
    open(&mut client, "hung-slave:1", "10.0.0.1:2");
    let accepted = heartbeat(&mut client, BROKER);
    answer(&mut client, &accepted, ResponseCode::SUCCESS);
    heartbeat(&mut client, "hung-slave:1");

    let requests = client.unregister(now().monotonic, &Role::Consumer(ConsumerData::default()));
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.connection)), [master]);
}
