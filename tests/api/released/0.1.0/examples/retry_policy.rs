//! Property-tests a retry configuration, with only `ogive-core` and `proptest`.

// The claim: with three brokers, a send succeeds within its 2 s as long as one of them is healthy, whatever the others
// do and in whatever order they are tried. With `retries(1)` or `share_timeout(false)`, proptest disproves it.

use std::time::Duration;

use ogive_core::Instant;
use ogive_core::send::{Input, Mode, Retry, RetryPolicy, Step};
use ogive_core::wire::ResponseCode;
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Broker {
    Healthy { latency: Duration },
    Busy,
    Down,
    Silent,
}

fn main() {
    let policy = RetryPolicy::default().retries(2);
    let deadline = Instant::START + Duration::from_secs(2);

    let healthy = (0..600_u64).prop_map(|millis| Broker::Healthy { latency: Duration::from_millis(millis) });
    let faulty = || prop_oneof![Just(Broker::Busy), Just(Broker::Down), Just(Broker::Silent)];
    let cluster = (healthy, faulty(), faulty()).prop_map(|(a, b, c)| vec![a, b, c]).prop_shuffle();

    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(brokers in cluster)| {
        let (end, ended_at) = send(&policy, deadline, &brokers);
        prop_assert_eq!(end, Step::Succeed);
        prop_assert!(ended_at <= deadline);
    });
    println!("the claim holds");
}

/// Tries each broker in turn, as the producer does, and returns how and when the send ended.
fn send(policy: &RetryPolicy, deadline: Instant, brokers: &[Broker]) -> (Step, Instant) {
    let mut retry = Retry::new(Mode::Awaited, deadline);
    let mut now = Instant::START;
    for (tried, broker) in brokers.iter().enumerate() {
        let give_up = match retry.step(policy, Input::Ready { brokers: (brokers.len() - tried) as u32 }, now) {
            Step::Attempt { deadline } => deadline,
            end => return (end, now),
        };
        let input;
        (input, now) = match *broker {
            Broker::Healthy { latency } if now + latency < give_up => {
                (Input::Answered(ResponseCode::SUCCESS), now + latency)
            }
            Broker::Healthy { .. } | Broker::Silent => (Input::Unanswered, give_up),
            Broker::Busy => (Input::Answered(ResponseCode::SYSTEM_BUSY), now),
            Broker::Down => (Input::NotSent, now),
        };
        match retry.step(policy, input, now) {
            Step::Retry => {}
            end => return (end, now),
        }
    }
    (retry.step(policy, Input::Abandoned, now), now)
}
