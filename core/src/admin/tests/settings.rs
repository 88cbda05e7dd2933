//! The settings that the admin client shares with producers and consumers.

use std::string::ToString;
use std::time::Duration;
use std::vec::Vec;

use bytes::Bytes;

use crate::admin::{Admin, AdminConfig, Listed, Operation};
use crate::wire::{Decoder, Encoding};
use crate::{Action, Addresses, Machine, Now};

fn now() -> Now {
    Now::new(Duration::ZERO, Duration::ZERO)
}

fn listing(config: AdminConfig) -> Admin<Vec<Listed>> {
    let mut admin = Admin::new(config).unwrap();
    admin.start(now(), Operation::list_topics());
    admin
}

#[test]
fn a_request_goes_to_the_latest_name_servers_in_the_chosen_encoding() {
    let mut admin = listing(AdminConfig::new("old:1").name_servers("new:1").encoding(Encoding::Binary));
    let Some(Action::Connect { connection, address }) = admin.poll_action() else { panic!("it does not connect") };
    assert_eq!(&*address, "new:1");

    let local = "10.0.0.1:1".parse().unwrap();
    admin.handle_connected(now(), connection, Addresses { local, peer: local });
    let mut chunks = Vec::new();
    admin.poll_transmit(now(), connection, &mut chunks);
    let request = Decoder::default().decode(&mut Bytes::from(chunks.concat())).unwrap().unwrap();
    assert_eq!(request.head.encoding, Encoding::Binary);
}

#[test]
fn connecting_is_given_up_after_the_connect_timeout() {
    let timeout = Duration::from_millis(200);
    let mut admin = listing(AdminConfig::new("namesrv:1").connect_timeout(timeout));
    admin.handle_timeout(Now::new(timeout, timeout));
    let error = admin.poll_event().unwrap().result.unwrap_err().to_string();
    assert!(error.contains("cannot connect within 200ms"), "{error}");
}
