//! Counts the producer's allocations and the broker's bytes. A binary of its own, because it replaces the allocator.

#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use ogive_core::broker::{Broker, BrokerConfig};
use ogive_core::wire::commands::{PopRequest, SendRequest};
use ogive_core::wire::{Frame, Head, RequestCode, WriteFields};
use ogive_core::{Addresses, Machine, Now};
use ogive_tokio::producer::Encoding;
use ogive_tokio::{Message, Producer, ProducerConfig};

const SENDS: usize = 2_000;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static FREED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: both methods only pass their arguments on. `realloc` goes through `alloc`, and so is counted.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED_BYTES.set(FREED_BYTES.get() + layout.size());
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_send_takes_at_most_two_allocations() {
    // The broker runs on smol's threads, and the whole producer on this one.
    let cluster = futures_lite::future::block_on(ogive_smol::TestCluster::start());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (encoding, in_flight) in [(Encoding::Json, 1), (Encoding::Json, 256), (Encoding::Binary, 256)] {
        let config = ProducerConfig::new("G").name_servers(cluster.address()).encoding(encoding);
        let producer = runtime.block_on(Producer::start(config.send_timeout(Duration::MAX))).unwrap();
        let [_warm_up, count] = [(); 2].map(|()| runtime.block_on(allocations(&producer, in_flight)));
        println!("{encoding:?}, {in_flight} in flight: {:.2} per send", count as f64 / SENDS as f64);
        // None at all would mean that the producer runs on another thread, where nothing is counted.
        assert!((1..=2 * SENDS).contains(&count));
    }
}

async fn allocations(producer: &Producer, in_flight: usize) -> usize {
    let messages: Vec<_> = (0..SENDS).map(|_| Message::new("T", vec![7; 1_024]).with_tag("tag")).collect();
    let mut window = VecDeque::with_capacity(in_flight);
    let before = ALLOCATIONS.get();
    for message in messages {
        window.push_back(producer.enqueue(message).await.unwrap());
        if window.len() == in_flight {
            window.pop_front().unwrap().await.unwrap();
        }
    }
    producer.flush().await;
    ALLOCATIONS.get() - before
}

#[test]
fn a_message_in_flight_takes_at_most_100_bytes() {
    let [(few_bytes, few), (many_bytes, many)] = [1, 51].map(broker_with_messages_in_flight);
    assert_eq!(many - few, 50 * SENDS);
    println!("{:.1} bytes per message in flight", (many_bytes - few_bytes) as f64 / (many - few) as f64);
    assert!(many_bytes - few_bytes <= 100 * (many - few));
}

/// Has `group_count` groups POP the same messages. Returns the broker's bytes, and how many messages are in flight.
fn broker_with_messages_in_flight(group_count: usize) -> (usize, usize) {
    let now = Now::new(Duration::ZERO, Duration::from_secs(1_750_000_000));
    let config = BrokerConfig::default();
    let mut store = config.memory_store(1 << 30);
    let mut broker = Broker::new(config, store.recovered(), now, 1).unwrap();
    let address = ([127, 0, 0, 1], 10_911).into();
    let client = broker.handle_accepted(now, Addresses { local: address, peer: address });
    let mut ask = |code, header: &dyn WriteFields| {
        let request = Frame::new(Head::request(Encoding::Json, code, 1), header).with_body("body");
        broker.handle_bytes(now, client, request.encode());
        while let Some(batch) = broker.poll_storage() {
            store.submit(batch).for_each(|completion| broker.handle_storage(now, completion));
        }
        let mut chunks = Vec::new();
        broker.poll_transmit(now, client, &mut chunks);
        broker.handle_written(now, client, chunks.iter().map(|chunk| chunk.len()).sum());
        while broker.poll_action().is_some() {}
    };

    let send = SendRequest::default().producer_group("P").topic("T").template_topic(Some("TBW102"));
    (0..SENDS).for_each(|_| ask(RequestCode::SEND_MESSAGE, &send.template_queue_count(1)));
    for group in (0..group_count).map(|number| format!("G{number}")) {
        let pop = PopRequest::default().group(&group).topic("T").max_count(32).invisible_ms(60_000);
        (0..SENDS.div_ceil(32)).for_each(|_| ask(RequestCode::POP_MESSAGE, &pop));
    }
    let count = broker.stats().in_flight_messages;
    let freed_before = FREED_BYTES.get();
    drop(broker);
    (FREED_BYTES.get() - freed_before, count)
}
