//! Subscriptions that change while the consumer runs.

use ogive_core::consumer::Outcome::Acknowledged;
use ogive_core::consumer::{ConsumerConfig, ConsumerError, Event, Sharing};
use ogive_core::message::Queue;
use ogive_core::wire::commands::{Heartbeat, Subscription};
use ogive_core::wire::{RequestCode, json};
use serde_json::json;

use crate::world::{SECOND, World, config, queue, record};

/// What the last heartbeat said about `topic`.
fn announced(world: &World, topic: &str) -> Option<Subscription> {
    let mut heartbeat: Heartbeat = json::from_slice(&world.seen(RequestCode::HEART_BEAT).pop()?.body).unwrap();
    heartbeat.consumers.remove(0).subscriptions.into_iter().find(|subscription| subscription.topic == topic)
}

#[test]
fn a_topic_is_read_from_subscribing_to_unsubscribing_and_then_where_it_was_left() {
    for sharing in [Sharing::Clustering, Sharing::Broadcasting] {
        let other = Queue::new("U", "b", 0);
        let mut world = World::new(1);
        world.store(&other, record(b"a", ""));
        world.join(config().sharing(sharing));
        world.members[0].subscribe_tags(world.now, "U", "*").unwrap();
        assert_eq!(world.consume(0, Acknowledged), ["a"]);
        assert!(announced(&world, "U").is_some());

        world.store(&other, record(b"b", ""));
        world.exchange();
        world.members[0].unsubscribe(world.now, "U").unwrap();
        assert_eq!((world.take(0).len(), announced(&world, "U")), (0, None));
        world.wait(2 * SECOND);
        world.seen.clear();
        world.wait(100 * SECOND);
        assert!(world.seen.iter().all(|frame| frame.fields.get("topic") != Some("U")), "the topic is forgotten");

        world.members[0].subscribe_tags(world.now, "U", "*").unwrap();
        assert_eq!(world.consume(0, Acknowledged), ["b"]);
    }
}

#[test]
fn a_new_filter_replaces_the_held_pull_and_keeps_pending_messages() {
    let mut world = World::new(1);
    world.store(&queue(0), record(b"x1", "TAGS\u{1}x"));
    world.join(config());
    let pending = world.take(0);
    let first_version = announced(&world, "T").unwrap().version;
    world.members[0].subscribe_tags(world.now, "T", "y").unwrap();
    world.exchange();
    assert_eq!(world.seen(RequestCode::PULL_MESSAGE).pop().unwrap().fields.get("subscription"), Some("y"));
    assert!(announced(&world, "T").is_some_and(|new| new.expression == "y" && new.version > first_version));

    world.store(&queue(0), record(b"x2", "TAGS\u{1}x"));
    world.store(&queue(0), record(b"y1", "TAGS\u{1}y"));
    world.settle(0, pending[0].0, Acknowledged);
    assert_eq!(world.consume(0, Acknowledged), ["y1"]);
    assert_eq!(world.members[0].status()[0].position, Some(3));
}

#[test]
fn an_orderly_topic_that_is_subscribed_again_waits_for_its_pending_message() {
    let mut world = World::new(1);
    world.send(0, &["a", "b"]);
    world.join(config().orderly(true));
    let pending = world.take(0);
    world.members[0].unsubscribe(world.now, "T").unwrap();
    world.wait(5 * SECOND);
    world.members[0].subscribe_tags(world.now, "T", "*").unwrap();
    assert_eq!(world.take(0).len(), 0);
    world.settle(0, pending[0].0, Acknowledged);
    assert_eq!(world.consume(0, Acknowledged), ["b"]);
}

#[test]
fn answers_about_a_topic_that_is_gone_do_no_harm() {
    let mut world = World::new(1);
    world.join(config());
    world.members[0].subscribe_tags(world.now, "T", "x").unwrap();
    world.members[0].unsubscribe(world.now, "T").unwrap();
    world.wait(60 * SECOND);
    assert_eq!(world.members[0].status(), []);
}

#[test]
fn a_bad_change_is_refused_and_changes_nothing() {
    let mut world = World::new(1);
    world.join(config());
    let member = &mut world.members[0];
    assert!(matches!(member.subscribe_tags(world.now, "no spaces", "*"), Err(ConsumerError::Config(_))));
    assert!(matches!(member.subscribe_sql(world.now, "T", "a >"), Err(ConsumerError::Filter(_))));
    for topic in ["U", "%RETRY%G"] {
        assert_eq!(member.unsubscribe(world.now, topic), Err(ConsumerError::NotSubscribed(topic.into())));
    }
    world.send(0, &["a"]);
    assert_eq!(world.consume(0, Acknowledged), ["a"]);
}

#[test]
fn a_member_that_subscribes_differently_is_named_once() {
    let tags = |topic, tags| json!({ "topic": topic, "subString": tags });
    for (theirs, expected) in [
        (json!([tags("T", "b||a"), tags("%RETRY%G", "x")]), None),
        (json!([tags("T", "a")]), Some(r#"filters on "a || b", and "10.0.0.1@001" filters on "a""#)),
        (json!([tags("U", "*")]), Some(r#"filters on "a || b", and "10.0.0.1@001" does not subscribe"#)),
        (json!([tags("T", "a||b"), tags("U", "*")]), Some(r#"does not subscribe, and "10.0.0.1@001" filters on "*""#)),
    ] {
        let mut world = World::new(2);
        world.relayed_subscriptions = theirs;
        for _ in 0..2 {
            world.join(ConsumerConfig::new("G").name_servers("namesrv:1").subscribe_tags("T", "a || b"));
        }
        world.wait(200 * SECOND);
        let text = |event: &Event| if let Event::SubscriptionsDiffer(it) = event { Some(it.to_string()) } else { None };
        let told = Vec::from_iter(world.events[0].iter().filter_map(text));
        assert_eq!(told.len(), usize::from(expected.is_some()), "{told:?}");
        assert!(expected.is_none_or(|end| told[0].ends_with(end)), "{told:?}");
    }
}

#[test]
fn a_member_of_a_large_group_asks_only_its_neighbours() {
    let mut world = World::new(1);
    for _ in 0..20 {
        world.join(config());
    }
    assert_eq!(world.seen(RequestCode::GET_CONSUMER_RUNNING_INFO).len(), 2 * 19);
}
