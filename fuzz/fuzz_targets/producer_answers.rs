//! Whatever servers answer, every send of a producer ends exactly once by its deadline, and the producer closes.

#![no_main]

use std::collections::BTreeSet;
use std::time::Duration;

use arbitrary::Unstructured;
use libfuzzer_sys::fuzz_target;
use ogive_core::Machine;
use ogive_core::message::Message;
use ogive_core::producer::{Decision, Event, Outcome, Producer, ProducerConfig, SendOptions, Ticket};
use ogive_fuzz::{CLIENT_GROUP, NAME_SERVER, START, Servers, TOPIC};

const SEND_TIMEOUT: Duration = Duration::from_secs(3);

fuzz_target!(|input: &[u8]| {
    let mut input = Unstructured::new(input);
    let config = ProducerConfig::new(CLIENT_GROUP).name_servers(NAME_SERVER).topics([TOPIC]);
    let config = config.send_timeout(SEND_TIMEOUT).retry(input.arbitrary().unwrap());
    let mut servers = Servers::new(Producer::new(config, START, 1).unwrap(), input);
    let mut pending = BTreeSet::new();
    while servers.step() {
        pending.extend(start_send(&mut servers));
        take_events(&mut servers, &mut pending);
    }

    servers.wait(SEND_TIMEOUT);
    take_events(&mut servers, &mut pending);
    assert!(pending.is_empty(), "{pending:?} have not ended");
    servers.machine.close(servers.now);
    servers.wait(Duration::from_secs(60));
    assert!(std::iter::from_fn(|| servers.machine.poll_event()).any(|event| matches!(event, Event::Closed)));
});

/// Starts a send of any kind, or none, and gives a ticket for each of its messages.
fn start_send(servers: &mut Servers<'_, Producer>) -> Vec<Ticket> {
    let preparer = servers.machine.preparer();
    let message = Message::new(TOPIC, "body");
    let options = SendOptions::new();
    let prepared = match servers.any::<u8>() % 16 {
        0 => preparer.message(servers.any(), servers.any(), options).ok(),
        1 => preparer.message(message, servers.any(), options.key("key")).ok(),
        2 => preparer.half_message(message, options).ok(),
        3 => preparer.request(message, options).ok(),
        4 => preparer.batch(vec![message; 3], options).ok(),
        _ => None,
    };
    let Some(outgoing) = prepared else { return Vec::new() };
    let count = outgoing.message_count();
    let Ok(first) = servers.machine.send(servers.now, outgoing) else { return Vec::new() };
    (0..count).map(|index| first.nth(index)).collect()
}

fn take_events(servers: &mut Servers<'_, Producer>, pending: &mut BTreeSet<Ticket>) {
    while let Some(event) = servers.machine.poll_event() {
        match event {
            Event::Sent { ticket, result, .. } => {
                assert!(pending.remove(&ticket), "{ticket:?} has ended twice");
                match result.map(|sent| sent.outcome) {
                    Ok(Outcome::Prepared(_, half)) => {
                        servers.machine.end_transaction(servers.now, &half, Decision::Commit);
                    }
                    Ok(Outcome::Replied(reply)) => drop(reply.unpack()),
                    Ok(_) => {}
                    Err(error) => assert!(!error.to_string().is_empty()),
                }
            }
            Event::CheckBack { transaction, message, .. } => {
                drop(message.unpack());
                servers.machine.end_transaction(servers.now, &transaction, Decision::Rollback);
            }
            _ => {}
        }
    }
}
