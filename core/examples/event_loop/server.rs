//! A name server and a broker in memory, on a mio loop of their own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{self, Sender};
use std::thread;

use mio::net::TcpListener;
use mio::{Events, Poll};
use ogive_core::broker::{Broker, BrokerConfig, Event};
use ogive_core::namesrv::{NameServer, NameServerConfig};

use crate::Error;
use crate::host::{Host, now, random_seed, wait};

/// Starts both on a thread that runs until the program ends. Returns the name server's address once it has routes.
pub(crate) fn spawn() -> Result<String, Error> {
    let (registered, address) = mpsc::channel();
    thread::spawn(move || serve(&registered).expect("the embedded server has failed"));
    Ok(address.recv()?)
}

fn serve(registered: &Sender<String>) -> Result<(), Error> {
    let mut poll = Poll::new()?;
    let mut ready = Events::with_capacity(256);
    let free_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let name_server_listener = TcpListener::bind(free_port)?;
    let broker_listener = TcpListener::bind(free_port)?;

    let config = BrokerConfig::default()
        .with_name_servers(vec![name_server_listener.local_addr()?.to_string()])
        .with_port(broker_listener.local_addr()?.port());
    let mut store = config.memory_store(64 << 20);
    let broker = Broker::new(config, store.recovered(), now(), random_seed())?;
    let mut broker = Host::new(broker, &poll)?.listen(broker_listener)?;
    let mut name_server =
        Host::new(NameServer::new(NameServerConfig::default()), &poll)?.listen(name_server_listener)?;

    loop {
        while name_server.poll_event().is_some() {}
        while let Some(event) = broker.poll_event() {
            if let Event::Registered { name_server, .. } = event {
                // `spawn` waits only for the first registration, so later ones find the channel closed.
                registered.send(name_server.to_string()).ok();
            }
        }
        // What the store answers gives the broker more to write, so the loop goes round again before it sleeps.
        if let Some(batch) = broker.machine.poll_storage() {
            store.submit(batch).for_each(|completion| broker.machine.handle_storage(now(), completion));
            continue;
        }
        wait(&mut poll, &mut ready, &[name_server.timeout(), broker.timeout()])?;
        name_server.handle_ready(&ready)?;
        broker.handle_ready(&ready)?;
    }
}
