//! A producer takes the acknowledgements of a full window, accepts as many new sends and transmits them.

use std::sync::Arc;

use bytes::Bytes;
use divan::Bencher;
use divan::counter::ItemsCount;
use ogive_core::Machine;
use ogive_core::message::Message;
use ogive_core::producer::{Event, Preparer, Producer, ProducerConfig, SendOptions};
use ogive_core::send::Mode;
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

use crate::{BODY, IN_FLIGHT, Link, NOW, WARM_STEPS, send_request, send_response};

const ROUTE: &str = r#"{"brokerDatas":[{"brokerAddrs":{"0":"127.0.0.1:10911"},"brokerName":"a","cluster":"c"}],
    "queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":4,"writeQueueNums":4}]}"#;

#[divan::bench]
fn step(bencher: Bencher<'_, '_>) {
    let bencher = bencher.counter(ItemsCount::new(IN_FLIGHT)).with_inputs(Fixture::warm);
    bencher.bench_local_refs(|fixture| assert_eq!(fixture.step(), IN_FLIGHT));
}

struct Fixture {
    producer: Producer,
    preparer: Preparer,
    topic: Arc<str>,
    link: Link,
}

impl Fixture {
    fn warm() -> Self {
        let config = ProducerConfig::new(send_request().producer_group).name_servers("127.0.0.1:9876");
        let producer = Producer::new(config, NOW, 1).expect("valid settings");
        let (preparer, topic) = (producer.preparer(), send_request().topic.into());
        let mut fixture = Self { producer, preparer, topic, link: Link::new() };
        fixture.send(IN_FLIGHT);
        for _ in 0..WARM_STEPS {
            fixture.step();
            for (socket, requests) in fixture.link.take_frames() {
                let answers = Vec::from_iter(requests.iter().map(answer)).concat();
                fixture.link.peer.send(&mut fixture.link.network, socket, answers.into());
            }
        }
        fixture
    }

    /// Returns how many sends ended.
    fn step(&mut self) -> usize {
        self.link.network.receive(self.link.node, &mut self.producer);
        let events = std::iter::from_fn(|| self.producer.poll_event());
        let ended = events.filter(|event| matches!(event, Event::Sent { result: Ok(_), .. })).count();
        self.send(ended);
        self.link.network.drive(self.link.node, &mut self.producer);
        ended
    }

    fn send(&mut self, count: usize) {
        for _ in 0..count {
            let message = Message::new(self.topic.clone(), BODY).with_tag("tag");
            let outgoing =
                self.preparer.message(message, Mode::Pipelined, SendOptions::new()).expect("a valid message");
            self.producer.send(NOW, outgoing).expect("the producer has room");
        }
    }
}

fn answer(request: &Frame) -> Bytes {
    let body = if request.request_code() == RequestCode::GET_ROUTEINFO_BY_TOPIC { ROUTE } else { "" };
    Frame::new(request.head.response(ResponseCode::SUCCESS), &send_response()).with_body(body).encode()
}
