//! A broker takes a window of sends in one read, has the in-memory store run their batch, and answers.

use bytes::Bytes;
use divan::Bencher;
use divan::counter::ItemsCount;
use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::storage::MemoryStore;
use ogive_core::wire::{Encoding, ResponseCode};
use ogive_core::{ConnectionId, Machine};

use crate::{ADDRESSES, IN_FLIGHT, NOW, Sockets, WARM_STEPS, encode_request, request_head, send_request};

#[divan::bench(args = [Encoding::Json, Encoding::Binary])]
fn step(bencher: Bencher<'_, '_>, encoding: Encoding) {
    let request = |serial: i32| {
        let properties = format!("UNIQ_KEY\u{1}{serial:032X}\u{2}WAIT\u{1}true\u{2}TAGS\u{1}tag");
        let request = send_request().queue_id(serial % 4).properties(Some(&properties));
        encode_request(request_head(encoding, serial), request)
    };
    let requests = Bytes::from(Vec::from_iter((0..).take(IN_FLIGHT).map(request)).concat());
    // A new broker each time keeps the store from filling up.
    let bencher = bencher.counter(ItemsCount::new(IN_FLIGHT)).with_inputs(|| Rig::warm(&requests));
    bencher.bench_local_refs(|rig| rig.step(&requests));
}

struct Rig {
    broker: Broker,
    store: MemoryStore,
    client: ConnectionId,
    sockets: Sockets,
}

impl Rig {
    fn warm(requests: &Bytes) -> Self {
        let config = BrokerConfig::default();
        let store = config.memory_store(64 << 20);
        let mut broker = Broker::new(config, store.recovered(), NOW, 1).expect("valid settings");
        let client = broker.handle_accepted(NOW, ADDRESSES);
        let mut rig = Self { broker, store, client, sockets: Sockets::default() };
        for _ in 0..WARM_STEPS {
            rig.step(requests);
            let responses = rig.sockets.take_frames().flat_map(|(_, frames)| frames);
            assert_eq!(responses.filter(|frame| frame.response_code() == ResponseCode::SUCCESS).count(), IN_FLIGHT);
        }
        rig
    }

    fn step(&mut self, requests: &Bytes) {
        self.broker.handle_bytes(NOW, self.client, requests.clone());
        while let Some(batch) = self.broker.poll_storage() {
            self.store.submit(batch).for_each(|completion| self.broker.handle_storage(NOW, completion));
        }
        self.sockets.serve(&mut self.broker);
    }
}
