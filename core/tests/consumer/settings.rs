//! Settings, status and counters through serde.

use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::consumer::{Allocation, ConsumerConfig, Position, QueueStatus, Sharing};
use serde_json::{from_value, json, to_value};

use crate::world::{SECOND, World, config, queue};

#[test]
fn the_keys_mean_what_the_methods_do() {
    let read: ConsumerConfig = from_value(json!({
        "group": "G",
        "name_servers": "namesrv:1",
        "subscribe": ["T", { "topic": "U", "tags": "a || b" }, { "topic": "V", "sql": "n > 1" }, { "topic": "W" }],
        "start_at": { "time": 5 },
        "sharing": "broadcasting",
        "allocation": { "consistent_hash": 10 },
        "resume": [{ "queue": queue(0), "offset": 7 }],
        "max_retries": 0,
        "drain_timeout": "1s",
    }))
    .unwrap();
    let built = config()
        .subscribe_tags("U", "a || b")
        .subscribe_sql("V", "n > 1")
        .subscribe("W")
        .start_at(Position::Time(5))
        .sharing(Sharing::Broadcasting)
        .allocation(Allocation::consistent_hash(10))
        .resume([(queue(0), 7)])
        .max_retries(0)
        .drain_timeout(SECOND);
    let written: ConsumerConfig = from_value(to_value(&built).unwrap()).unwrap();
    assert_eq!([format!("{read:?}"), format!("{written:?}")], [format!("{built:?}"), format!("{built:?}")]);
}

#[test]
fn a_mistake_is_named() {
    for (keys, named) in [
        (json!({ "max_retrys": 1 }), "max_retrys"),
        (json!({ "subscribe": [{ "topic": "T", "tag": "a" }] }), "either `tags` or `sql`"),
        (json!({ "subscribe": [{ "topic": "T", "tags": "a", "sql": "n > 1" }] }), "either `tags` or `sql`"),
        (json!({ "allocation": "round" }), "circle"),
    ] {
        let error = from_value::<ConsumerConfig>(keys).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
    assert!(to_value(config().allocation(Allocation::custom(|_| Vec::new()))).is_err());
}

#[test]
fn the_status_and_the_counters_can_be_written() {
    let mut world = World::new(1);
    world.send(0, &["a"]);
    world.join(config());
    world.consume(0, Acknowledged);
    let status = to_value(world.members[0].status()).unwrap();
    assert_eq!(status[0]["position"], 1);
    assert_eq!(from_value::<Vec<QueueStatus>>(status).unwrap(), world.members[0].status());
    assert_eq!(to_value(world.members[0].stats()).unwrap()["acknowledged"], 1);
}
