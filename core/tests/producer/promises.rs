//! The producer's promises, for any sequence of sends and faults.
//!
//! The checker of `ogive-sim` watches the producer's side. This file adds what only the servers can tell.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::{Event, Outcome, SendOptions, Ticket};
use ogive_core::send::{Delivery, FaultTolerance, Mode, QueueSelector, RetryDecision, RetryPolicy};
use ogive_sim::promises::{Limits, Submission};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::net::{Behavior, Net, Seen, config, ms};

const BROKERS: [(&str, u32); 3] = [("a", 8), ("b", 2), ("c", 1)];
const MAX_IN_FLIGHT: usize = 12;

#[derive(Clone, Debug)]
struct Setup {
    seed: u64,
    brokers: usize,
    retries: u32,
    tolerance: bool,
    auto_batch: bool,
    retry_when_not_durable: bool,
    stop_on_failure: bool,
    /// Whether the user's functions decide on retries and choose queues, at random.
    own_functions: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Send { mode: Mode, key: Option<i32>, timeout_ms: Option<u64>, timer: bool },
    Batch { count: usize, key: Option<i32> },
    Set(&'static str, Behavior),
    Wait(u64),
    Flush,
    Close,
}

/// A message that the producer accepted.
struct Asked {
    ticket: Ticket,
    mode: Mode,
    key: Option<i32>,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn the_promises_hold_under_any_faults(setup in setup(), steps in prop::collection::vec(step(), 1..50)) {
        let (net, asked) = run(&setup, steps);
        assert_eq!(net.results.len(), asked.len(), "one result each");
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for send in net.sends() {
            let count = BROKERS.iter().find(|(name, _)| *name == send.host).unwrap().1;
            assert!((0..count as i32).contains(&send.header().queue_id), "a queue that its broker lacks");
            assert_eq!(send.header().broker_name, Some(&*send.host));
            send.unique_keys().into_iter().for_each(|key| copies.entry(key).or_default().push(send));
        }
        let mut last_stored = BTreeMap::new();
        let mut stopped = BTreeSet::new();
        for asked in &asked {
            let unique_key = check_send(&setup, &net, asked, &mut copies);
            if let (Some(key), Ok(_), false) = (asked.key, &net.results[&asked.ticket], asked.mode == Mode::Oneway) {
                let first_copy = net.stored.iter().position(|stored| *stored == unique_key);
                assert!(last_stored.insert(key, first_copy).flatten() < first_copy, "out of order");
            }
            if let Some(key) = asked.key.filter(|_| setup.stop_on_failure) {
                let has_failed = net.results[&asked.ticket].is_err();
                assert!(has_failed || !stopped.contains(&key), "a send succeeded behind a gap");
                stopped.extend(has_failed.then_some(key));
            }
        }
        assert!(copies.is_empty(), "an attempt had another unique key");
    }
}

/// Checks one message's result against its frames, which it takes out of `copies`. Returns its unique key.
fn check_send(setup: &Setup, net: &Net, asked: &Asked, copies: &mut BTreeMap<String, Vec<&Seen>>) -> String {
    let result = &net.results[&asked.ticket];
    let message = result.as_ref().map_or_else(|error| error.message(), |sent| &sent.message);
    let unique_key = message.unique_key().unwrap().to_string();
    let frames = copies.remove(&unique_key).unwrap_or_default();
    let is_stored = net.stored.contains(&unique_key);
    // A key's batch that is found illegal is sent again in halves, and that is no retry.
    let was_split = |seen: &&Seen| asked.key.is_some() && seen.answer == Some(13) && seen.unique_keys().len() > 1;
    for same_request in frames.split_inclusive(was_split) {
        assert!(same_request.iter().all(|seen| seen.frame.body == same_request[0].frame.body), "the body changed");
    }
    let attempts_seen = frames.iter().filter(|seen| !was_split(seen)).count();

    match result {
        Ok(sent) if asked.mode == Mode::Oneway => assert!(matches!(sent.outcome, Outcome::Written)),
        Ok(_) => assert!(is_stored, "acknowledged but not stored"),
        Err(error) => {
            match error.delivery() {
                Delivery::NotSent => assert!(frames.is_empty(), "{error}"),
                Delivery::Refused => assert!(!frames.is_empty() && !is_stored, "{error}"),
                Delivery::Unknown => assert!(!error.attempts().is_empty(), "{error}"),
            }
            assert!((attempts_seen..=setup.retries as usize + 1).contains(&error.attempts().len()), "{error}");
            let tried: Vec<_> = error.attempts().iter().map(|attempt| &attempt.queue().broker).collect();
            if asked.key.is_none() && setup.brokers > 1 {
                let first_round = &tried[..tried.len().min(setup.brokers)];
                assert_eq!(BTreeSet::from_iter(first_round).len(), first_round.len(), "{error}");
                assert!(tried.windows(2).all(|pair| pair[0] != pair[1]), "{error}");
            }
        }
    }
    unique_key
}

fn run(setup: &Setup, steps: Vec<Step>) -> (Net, Vec<Asked>) {
    let mut policy = RetryPolicy::default().retries(setup.retries).retry_when_not_durable(setup.retry_when_not_durable);
    let mut selector = QueueSelector::default();
    if setup.own_functions {
        use RetryDecision::{Retry, RetryAfter, Stop};
        let seed = setup.seed;
        let draw = move |input: u64| fastrand::Rng::with_seed(seed ^ input);
        let answers = [Stop, Retry, RetryAfter(Duration::ZERO), RetryAfter(ms(70)), RetryAfter(Duration::MAX)];
        policy = policy.decide(move |context| draw(context.time_left.as_nanos() as u64).choice(answers).unwrap());
        selector = QueueSelector::new(move |context| context.queues().nth(draw(context.turn).usize(..12)));
    }
    let mut settings =
        config().name_servers("ns1:1;ns2:1").retry(policy).queue_selector(selector).close_timeout(ms(1_000));
    settings = settings.max_in_flight(MAX_IN_FLIGHT).max_message_bytes(200).stop_on_failure(setup.stop_on_failure);
    if setup.tolerance {
        settings = settings.fault_tolerance(FaultTolerance::apache_5());
    }
    if setup.auto_batch {
        settings = settings.auto_batch(200, ms(20));
    }
    let mut net = Net::seeded(settings, &BROKERS[..setup.brokers], setup.seed);
    let limits = Limits::default().attempts(setup.retries as usize + 1).max_in_flight(MAX_IN_FLIGHT);
    net.promises.add_producer(net.node, limits);
    let mut asked = Vec::new();
    let mut flushes = 0;

    for step in steps {
        let message = |index: usize| {
            let number = asked.len() + index + 1;
            Message::new("T", format!("message {number}")).with_flag(number as i32)
        };
        match step {
            Step::Send { mode, key, timeout_ms, timer } => {
                let message = message(0).with_delay(ms(timer.into()));
                asked.extend(offer(&mut net, vec![message], false, mode, key, timeout_ms));
            }
            Step::Batch { count, key } => {
                let messages = (0..count).map(message).collect();
                asked.extend(offer(&mut net, messages, true, Mode::Awaited, key, None));
            }
            Step::Set(host, behavior) => net.set(host, behavior),
            Step::Wait(millis) => net.wait(ms(millis)),
            Step::Flush => {
                net.producer.flush(net.now);
                flushes += 1;
            }
            Step::Close => net.producer.close(net.now),
        }
        assert!(asked.len() - net.results.len() <= MAX_IN_FLIGHT, "over the limit");
    }

    // A late frame would show now.
    net.wait(ms(3_000));
    BROKERS.iter().for_each(|(host, _)| net.set(host, Behavior::Healthy));
    net.wait(Duration::from_secs(10));
    net.producer.close(net.now);
    net.wait(ms(2_000));
    assert!(net.producer.is_closed() && net.producer.is_idle(), "something is left in a table");
    assert_eq!(net.events.iter().filter(|event| matches!(event, Event::Flushed(_))).count(), flushes);
    (net, asked)
}

/// Returns the messages that the producer has accepted: all or none.
fn offer(
    net: &mut Net,
    mut messages: Vec<Message>,
    is_batch: bool,
    mode: Mode,
    key: Option<i32>,
    timeout_ms: Option<u64>,
) -> Vec<Asked> {
    let options = key.into_iter().fold(SendOptions::new(), SendOptions::key);
    let options = timeout_ms.map(ms).into_iter().fold(options, SendOptions::timeout);
    let submission = Submission::new(messages.clone(), mode, options.clone(), ms(timeout_ms.unwrap_or(3_000)));
    let count = messages.len();
    let preparer = net.producer.preparer();
    let outgoing = if is_batch {
        preparer.batch(messages, options).unwrap()
    } else {
        preparer.message(messages.remove(0), mode, options).unwrap()
    };

    net.take_events();
    let Ok(first) = net.producer.send(net.now, outgoing) else { return Vec::new() };
    net.promises.handle_accepted(&net.network, net.node, first, submission);
    net.drive();
    (0..count).map(|index| Asked { ticket: first.nth(index), mode, key }).collect()
}

fn setup() -> impl Strategy<Value = Setup> {
    (any::<u64>(), 1..=BROKERS.len(), 0..5_u32, any::<[bool; 5]>()).prop_map(
        |(seed, brokers, retries, [tolerance, auto_batch, retry_when_not_durable, stop_on_failure, own_functions])| {
            Setup {
                seed,
                brokers,
                retries,
                tolerance,
                auto_batch,
                retry_when_not_durable,
                stop_on_failure,
                own_functions,
            }
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    use Behavior::*;
    use prop::sample::select;
    let key = || prop::option::of(0..3);
    let mode = select(&[Mode::Awaited, Mode::Pipelined, Mode::Pipelined, Mode::Oneway][..]);
    let behavior = prop_oneof![
        4 => select(&[Healthy, Silent, Hangup, Down, BlackHole, NotReading, MaxBody(100)][..]),
        2 => select(&[1, 2, 11, 13, 14, 17][..]).prop_map(Answer),
        2 => (1..2_000_u64).prop_map(Slow),
    ];
    let send = (mode, key(), prop::option::weighted(0.3, 0..3_000_u64), prop::bool::weighted(0.1));
    prop_oneof![
        40 => send.prop_map(|(mode, key, timeout_ms, timer)| Step::Send { mode, key, timeout_ms, timer }),
        5 => (1..6_usize, key()).prop_map(|(count, key)| Step::Batch { count, key }),
        30 => (select(&["a", "a", "b", "b", "c", "ns1", "ns2"][..]), behavior).prop_map(|(host, behavior)| Step::Set(host, behavior)),
        20 => prop_oneof![0..50_u64, 0..2_000_u64].prop_map(Step::Wait),
        3 => Just(Step::Flush),
        1 => Just(Step::Close),
    ]
}
