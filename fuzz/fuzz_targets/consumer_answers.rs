//! Whatever servers answer, every commit of a consumer ends exactly once, and the consumer closes.

#![no_main]

use std::collections::BTreeSet;
use std::time::Duration;

use arbitrary::Unstructured;
use libfuzzer_sys::fuzz_target;
use ogive_core::Machine;
use ogive_core::consumer::{Consumer, ConsumerConfig, Event, Outcome, Position, Sharing};
use ogive_fuzz::{CLIENT_GROUP, NAME_SERVER, START, Servers, TOPIC};

const OUTCOMES: [Outcome; 4] = [Outcome::Acknowledged, Outcome::Retry, Outcome::DeadLetter, Outcome::Abandoned];

fuzz_target!(|input: &[u8]| {
    let [flags, input @ ..] = input else { return };
    let config = ConsumerConfig::new(CLIENT_GROUP)
        .name_servers(NAME_SERVER)
        .subscribe_tags(TOPIC, if flags & 1 == 0 { "*" } else { "paid" })
        .orderly(flags & 2 != 0)
        .start_at(if flags & 4 == 0 { Position::Last } else { Position::Time(1000) })
        .sharing(if flags & 8 == 0 { Sharing::Clustering } else { Sharing::Broadcasting });
    let mut servers = Servers::new(Consumer::new(config, START, 1).unwrap(), Unstructured::new(input));
    let mut commits = BTreeSet::new();
    while servers.step() {
        if let Some(pulled) = servers.machine.poll_message(servers.now) {
            let delivery = pulled.id();
            let outcome = match pulled.decode() {
                Ok(_) => OUTCOMES[usize::from(servers.any::<u8>()) % OUTCOMES.len()],
                Err(undecodable) => undecodable.outcome(),
            };
            servers.machine.settle(servers.now, delivery, outcome);
        }
        if servers.any::<u8>() % 16 == 15 {
            commits.insert(servers.machine.commit(servers.now));
        }
        // It computes lags from the brokers' numbers, which must not overflow.
        servers.machine.status();
    }

    servers.machine.close(servers.now);
    servers.wait(Duration::from_secs(120));
    let mut close_count = 0;
    while let Some(event) = servers.machine.poll_event() {
        match event {
            Event::Committed(id, _) => assert!(commits.remove(&id), "{id:?} has ended twice"),
            Event::Closed(_) => close_count += 1,
            _ => {}
        }
    }
    assert!(commits.is_empty(), "{commits:?} have not ended");
    assert_eq!(close_count, 1);
});
