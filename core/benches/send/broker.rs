//! A broker takes a window of sends in one read, has the in-memory store run their batch, and answers.

use bytes::Bytes;
use divan::Bencher;
use divan::counter::ItemsCount;
use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::storage::MemoryStore;
use ogive_core::wire::{Encoding, ResponseCode};
use ogive_sim::network::SocketId;

use crate::{IN_FLIGHT, Link, NOW, WARM_STEPS, encode_request, request_head, send_request};

const ADDRESS: &str = "127.0.0.1:10911";

#[divan::bench(args = [Encoding::Json, Encoding::Binary])]
fn step(bencher: Bencher<'_, '_>, encoding: Encoding) {
    let request = |serial: i32| {
        let properties = format!("UNIQ_KEY\u{1}{serial:032X}\u{2}WAIT\u{1}true\u{2}TAGS\u{1}tag");
        let request = send_request().queue_id(serial % 4).properties(Some(&properties));
        encode_request(request_head(encoding, serial), request)
    };
    let requests = Bytes::from(Vec::from_iter((0..).take(IN_FLIGHT).map(request)).concat());
    // A new broker each time keeps the store from filling up.
    let bencher = bencher.counter(ItemsCount::new(IN_FLIGHT)).with_inputs(|| Fixture::warm(&requests));
    bencher.bench_local_refs(|fixture| fixture.step(&requests));
}

struct Fixture {
    broker: Broker,
    store: MemoryStore,
    link: Link,
    client: SocketId,
}

impl Fixture {
    fn warm(requests: &Bytes) -> Self {
        let config = BrokerConfig::default();
        let store = config.memory_store(64 << 20);
        let broker = Broker::new(config, store.recovered(), NOW, 1).expect("valid settings");
        let mut link = Link::new();
        link.network.listen(link.node, ADDRESS);
        let client = link.peer.connect(&mut link.network, ADDRESS);
        let mut fixture = Self { broker, store, link, client };
        for _ in 0..WARM_STEPS {
            fixture.step(requests);
            let responses = fixture.link.take_frames().into_values().flatten();
            assert_eq!(responses.filter(|frame| frame.response_code() == ResponseCode::SUCCESS).count(), IN_FLIGHT);
        }
        fixture
    }

    fn step(&mut self, requests: &Bytes) {
        let Link { network, node, peer } = &mut self.link;
        peer.send(network, self.client, requests.clone());
        network.receive(*node, &mut self.broker);
        while let Some(batch) = self.broker.poll_storage() {
            self.store.submit(batch).for_each(|completion| self.broker.handle_storage(NOW, completion));
        }
        network.drive(*node, &mut self.broker);
    }
}
