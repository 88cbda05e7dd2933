//! Reading the whole topic anew, and holding it against the history.

use std::collections::{BTreeMap, BTreeSet};

use ogive_tokio::consumer::Sharing;
use ogive_tokio::{Consumer, ConsumerConfig, Position};
use tokio::time;

use crate::TIME_LIMIT;
use crate::history::Place;
use crate::load::{Clients, Vendor};
use crate::message::{self, Kind, TOPIC};

const MAX_SEARCHES: usize = 500;

pub(crate) async fn check(clients: &Clients) {
    let promised = clients.history().promised();
    assert!(!promised.is_empty(), "nothing was acknowledged");
    let stored = read_all(clients).await;

    let (mut found, mut newest_by_key) = (BTreeSet::new(), BTreeMap::new());
    for &number in stored.values() {
        clients.history().see(number);
        let is_first_copy = found.insert(number);
        if let Kind::Keyed(key) = Kind::of(number)
            && is_first_copy
            && promised.contains_key(&number)
        {
            let previous = newest_by_key.insert(key, number);
            assert!(previous < Some(number), "message {number} is stored after {previous:?}, which has its key");
        }
    }
    for (number, place) in &promised {
        let is_there = place.map_or(found.contains(number), |place| stored.get(&place) == Some(number));
        assert!(is_there, "message {number} ({:?}), acknowledged at {place:?}, is lost", Kind::of(*number));
    }

    if clients.vendor == Vendor::Ogive {
        let admin = clients.admin().await;
        for &number in promised.keys().step_by(promised.len().div_ceil(MAX_SEARCHES) | 1) {
            let copies = admin.find_by_key(TOPIC, &message::key(number)).await.expect("search by key");
            let mut numbers = copies.iter().map(|copy| message::number_of(&copy.body, copy.keys()));
            assert!(numbers.any(|it| it == number), "the index has lost message {number}");
        }
    }
}

/// The number of the message at each place, up to where the queues end now.
async fn read_all(clients: &Clients) -> BTreeMap<Place, u64> {
    let topic = clients.admin().await.describe_topic(TOPIC).await.expect("ask where the queues end");
    let ends = BTreeMap::from_iter(topic.queues.iter().map(|state| (state.queue.id, state.end)));
    let count: u64 = ends.values().sum();

    let config = ConsumerConfig::new("read-back").name_servers(&*clients.name_server).subscribe(TOPIC);
    let config = config.sharing(Sharing::Broadcasting).start_at(Position::First);
    let consumer = Consumer::start(config).await.expect("start a consumer");
    let mut stored = BTreeMap::new();
    while (stored.len() as u64) < count {
        let Ok(Some(received)) = time::timeout(TIME_LIMIT, consumer.receive()).await else {
            panic!("only {} messages can be read, though the queues end at {ends:?}", stored.len());
        };
        let received = received.expect("every message can be decoded");
        let (queue, offset) = (received.queue().id, received.queue_offset());
        if offset < ends[&queue] {
            stored.insert((queue, offset), message::number_of(received.body(), received.keys()));
        }
        received.acknowledge();
    }
    consumer.close().await.expect("leave the group");
    stored
}
