//! The checker can fail: each test shows it a real producer, and lies to it in one way.

use std::time::Duration;

use bytes::Bytes;
use ogive_core::Machine;
use ogive_core::message::Message;
use ogive_core::producer::{Event, Producer, ProducerConfig, SendOptions};
use ogive_core::send::Mode;
use ogive_core::wire::{Frame, RequestCode, ResponseCode};
use ogive_sim::network::{Network, NodeId, Observation, PeerEvent, ScriptedPeer};
use ogive_sim::promises::{Limits, Promises, Submission};

const ROUTE: &str = r#"{
    "brokerDatas":[{"brokerName":"a","brokerAddrs":{"0":"a:1"}},{"brokerName":"b","brokerAddrs":{"0":"b:1"}}],
    "queueDatas":[{"brokerName":"a","perm":6,"writeQueueNums":1},{"brokerName":"b","perm":6,"writeQueueNums":1}]}"#;
const STORED: [(&str, &str); 3] =
    [("msgId", "0A00000100000001000000000000002A"), ("queueId", "0"), ("queueOffset", "7")];

/// How a run goes, and what the checker is told about it. The default tells the truth.
struct Run {
    send_count: i32,
    /// The broker's answer to every send, or none.
    answer: Option<ResponseCode>,
    told_limits: Limits,
    told_options: SendOptions,
    told_timeout: Duration,
    /// Changes or hides an observation.
    tamper: fn(Observation) -> Option<Observation>,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            send_count: 1,
            answer: Some(ResponseCode::SUCCESS),
            told_limits: Limits::default(),
            told_options: SendOptions::new(),
            told_timeout: Duration::from_secs(3),
            tamper: Some,
        }
    }
}

struct Finished {
    network: Network,
    node: NodeId,
    promises: Promises,
    observations: Vec<Observation>,
    results: Vec<Event>,
}

impl Run {
    fn finish(self) -> Finished {
        let mut network = Network::new(1).with_observations();
        let mut servers = ScriptedPeer::new(&mut network, [10, 0, 0, 1]);
        let node = network.add_node([10, 0, 0, 2]);
        let mut producer = Producer::new(ProducerConfig::new("G").name_servers("ns:1"), network.now(node), 1).unwrap();
        let mut promises = Promises::default();
        promises.add_producer(node, self.told_limits);
        for flag in 1..=self.send_count {
            let message = Message::new("T", "body").with_flag(flag);
            let told =
                Submission::new(vec![message.clone()], Mode::Awaited, self.told_options.clone(), self.told_timeout);
            let outgoing = producer.preparer().message(message, Mode::Awaited, SendOptions::new()).unwrap();
            let ticket = producer.send(network.now(node), outgoing).unwrap();
            promises.handle_accepted(&network, node, ticket, told);
        }

        let mut observations = Vec::new();
        let mut results = Vec::new();
        while results.len() < self.send_count as usize {
            network.advance_to(network.next_turn(node).unwrap_or_default());
            network.drive(node, &mut producer);
            while let Some(observation) = network.poll_observation() {
                (self.tamper)(observation.clone()).inspect(|told| promises.handle_observation(&network, told));
                observations.push(observation);
            }
            while let Some(event) = producer.poll_event() {
                promises.handle_event(&network, node, &event);
                results.extend(matches!(event, Event::Sent { .. }).then_some(event));
            }
            self.serve(&mut network, &mut servers);
        }
        Finished { network, node, promises, observations, results }
    }

    fn serve(&self, network: &mut Network, servers: &mut ScriptedPeer) {
        while let Some(event) = servers.poll(network) {
            match event {
                PeerEvent::Dialled(socket, _) => servers.accept(network, socket),
                PeerEvent::Frame(socket, request) => {
                    let is_send = request.request_code() == RequestCode::SEND_MESSAGE_V2;
                    let Some(code) = (if is_send { self.answer } else { Some(ResponseCode::SUCCESS) }) else {
                        continue;
                    };
                    servers.send(
                        network,
                        socket,
                        Frame::new(request.head.response(code), &STORED).with_body(ROUTE).encode(),
                    );
                }
                _ => {}
            }
        }
    }
}

/// `bytes` with `new`, which has the same length, in place of `old`.
fn replaced(bytes: &[u8], old: &str, new: &str) -> Bytes {
    let mut bytes = bytes.to_vec();
    if let Some(start) = bytes.windows(old.len()).position(|window| window == old.as_bytes()) {
        bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
    }
    bytes.into()
}

#[test]
fn the_truth_passes() {
    for answer in [Some(ResponseCode::SUCCESS), Some(ResponseCode::SYSTEM_BUSY), Some(ResponseCode::SYSTEM_ERROR), None]
    {
        let told_limits = Limits::default().attempts(3).max_in_flight(2).max_in_flight_bytes(8);
        assert_eq!(Run { send_count: 2, answer, told_limits, ..Run::default() }.finish().results.len(), 2);
    }
}

#[test]
#[should_panic = "one result: a send that is not open"]
fn a_second_result_is_caught() {
    let mut run = Run::default().finish();
    run.promises.handle_event(&run.network, run.node, &run.results[0]);
}

#[test]
#[should_panic = "one result: #1 ends 1s late"]
fn a_late_result_is_caught() {
    Run { answer: None, told_timeout: Duration::from_secs(2), ..Run::default() }.finish();
}

#[test]
#[should_panic = "honest result"]
fn a_receipt_that_differs_from_the_answer_is_caught() {
    let tamper = |observation| match observation {
        Observation::Received(path, bytes) => Some(Observation::Received(path, replaced(&bytes, "002A", "002B"))),
        other => Some(other),
    };
    Run { tamper, ..Run::default() }.finish();
}

#[test]
#[should_panic = "honest result"]
fn a_refusal_that_was_never_read_is_caught() {
    let tamper = |observation| (!matches!(observation, Observation::Received(..))).then_some(observation);
    Run { answer: Some(ResponseCode::SYSTEM_BUSY), tamper, ..Run::default() }.finish();
}

#[test]
#[should_panic = "nothing late: #1 leaves, but is not in flight"]
fn an_attempt_after_the_result_is_caught() {
    let mut run = Run::default().finish();
    run.observations.iter().for_each(|observation| run.promises.handle_observation(&run.network, observation));
}

#[test]
#[should_panic = "after its deadline"]
fn an_attempt_after_the_deadline_is_caught() {
    Run { answer: Some(ResponseCode::SYSTEM_BUSY), told_timeout: Duration::from_millis(1), ..Run::default() }.finish();
}

#[test]
#[should_panic = "one identity: #1 has changed"]
fn a_retry_with_another_body_is_caught() {
    // This changes only the attempts that go to the broker b.
    let tamper = |observation| match observation {
        Observation::Transmitted(path, bytes) if replaced(&bytes, r#""n":"b""#, "xxxxxxx") != bytes => {
            Some(Observation::Transmitted(path, replaced(&bytes, "body", "BODY")))
        }
        other => Some(other),
    };
    Run { answer: Some(ResponseCode::SYSTEM_BUSY), tamper, ..Run::default() }.finish();
}

#[test]
#[should_panic = "bounded: #1 leaves more than 2 times"]
fn an_attempt_too_many_is_caught() {
    let told_limits = Limits::default().attempts(2);
    Run { answer: Some(ResponseCode::SYSTEM_BUSY), told_limits, ..Run::default() }.finish();
}

#[test]
#[should_panic = "bounded: #2 was accepted over the limits"]
fn a_message_too_many_is_caught() {
    Run { send_count: 2, told_limits: Limits::default().max_in_flight(1), ..Run::default() }.finish();
}

#[test]
#[should_panic = "bounded: #2 was accepted over the limits"]
fn a_byte_too_many_is_caught() {
    Run { send_count: 2, told_limits: Limits::default().max_in_flight_bytes(7), ..Run::default() }.finish();
}

#[test]
#[should_panic = "ordered: #2 leaves while #1 is in flight"]
fn two_sends_of_one_key_in_flight_are_caught() {
    Run { send_count: 2, told_options: SendOptions::new().key(1), ..Run::default() }.finish();
}

#[test]
#[should_panic = "ordered: a retry of #1 changes its queue"]
fn an_ordered_retry_on_another_queue_is_caught() {
    let told_options = SendOptions::new().key(1);
    Run { answer: Some(ResponseCode::SYSTEM_BUSY), told_options, ..Run::default() }.finish();
}
