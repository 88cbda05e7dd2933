//! A server that hangs does not hold `close` up for long.

use std::time::Duration;

use crate::world::{SECOND, World, config};
use ogive_core::consumer::Event;
use ogive_core::wire::RequestCode;

#[test]
fn closing_does_not_wait_for_a_server_that_never_accepted_a_heartbeat() {
    let mut world = World::new(1);
    world.faults.extend([(RequestCode::HEART_BEAT, None), (RequestCode::UNREGISTER_CLIENT, None)]);
    world.join(config());
    assert_eq!(world.seen(RequestCode::HEART_BEAT).len(), 1);
    world.close(0);
    assert_eq!(world.events[0].last(), Some(&Event::Closed(Ok(()))));
}

#[test]
fn closing_waits_a_second_for_a_server_that_has_hung_since() {
    let mut world = World::new(1);
    world.join(config().request_timeout(Duration::from_secs(30)));
    world.faults.insert(RequestCode::UNREGISTER_CLIENT, None);
    world.close(0);
    assert!(!matches!(world.events[0].last(), Some(Event::Closed(_))));
    world.wait(SECOND);
    assert_eq!(world.events[0].last(), Some(&Event::Closed(Ok(()))));
}
