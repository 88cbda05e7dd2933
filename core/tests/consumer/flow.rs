//! A consumer that does not keep up, or is paused.

use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::wire::RequestCode;

use crate::world::{SECOND, World, config};

#[test]
fn the_lag_counts_what_arrives_while_the_consumer_is_too_full_to_pull() {
    let mut world = World::new(1);
    world.send(0, &["x"; 200]);
    world.join(config().max_held_per_queue(64));
    world.send(0, &["x"; 1_000]);
    world.wait(SECOND);
    assert_eq!(world.members[0].status()[0].lag(), Some(1_200));

    while !world.consume(0, Acknowledged).is_empty() {}
    world.wait(60 * SECOND);
    assert_eq!(world.members[0].status()[0].lag(), Some(0));
    assert_eq!(world.seen(RequestCode::GET_MAX_OFFSET).len(), 1, "pulls tell the end again");
}
