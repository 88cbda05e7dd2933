//! Counts the producer's allocations. A binary of its own, because it replaces the allocator.

#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;

use ogive_tokio::producer::Encoding;
use ogive_tokio::{Message, Producer, ProducerConfig};

const SENDS: usize = 2_000;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: both methods only pass their arguments on. `realloc` goes through `alloc`, and so is counted.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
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
        let producer = runtime.block_on(Producer::start(config.send_timeout(std::time::Duration::MAX))).unwrap();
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
