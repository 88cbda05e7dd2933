//! A cluster under fault plans, as a user's tests see it.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_core::consumer::{ConsumerConfig, Position};
use ogive_core::message::Message;
use ogive_core::producer::{ProducerConfig, SendErrorKind, SendOptions, Sequence};
use ogive_core::send::{Delivery, Mode, RetryDecision, RetryPolicy};
use ogive_core::trace::TraceTopic;
use ogive_core::wire::{Encoding, ResponseCode};
use ogive_sim::promises::Limits;
use ogive_sim::{Cluster, ClusterConfig, Fault, FaultPlan, ProducerId, Server};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

const BROKER: Server = Server::Broker(0);
const NOW: Duration = Duration::ZERO;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn message() -> Message {
    Message::new("orders", "2 coffees")
}

fn one_topic() -> ClusterConfig {
    ClusterConfig::default().topic("orders", 1)
}

fn start(config: ClusterConfig, retry: RetryPolicy) -> (Cluster, ProducerId) {
    let mut cluster = Cluster::new(config);
    let producer = cluster.add_producer(ProducerConfig::new("shop").retry(retry)).unwrap();
    (cluster, producer)
}

fn proptest_config(cases: u32, seed: u64) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..ProptestConfig::default() }
}

/// The plan to which a property's failure shrinks.
fn smallest_failure(seed: u64, plans: impl Strategy<Value = FaultPlan>, holds: impl Fn(&FaultPlan) -> bool) -> String {
    let check = |plan| if holds(&plan) { Ok(()) } else { Err(TestCaseError::fail("it does not hold")) };
    match TestRunner::new(proptest_config(256, seed)).run(&plans, check) {
        Err(TestError::Fail(_, plan)) => format!("{plan:?}"),
        other => panic!("the property has not failed: {other:?}"),
    }
}

#[test]
fn a_policy_that_makes_duplicates_shrinks_to_one_fault() {
    let stores_once = |plan: &FaultPlan| {
        // It should stop once an attempt may have been stored.
        let wrong_policy = RetryPolicy::default().decide(|_| RetryDecision::Retry);
        let (mut cluster, producer) = start(one_topic().broker_count(2).latency(NOW), wrong_policy);
        cluster.inject(plan);
        for _ in 0..5 {
            let _ = cluster.send(producer, message());
            cluster.run_for(ms(200));
        }
        let stored = cluster.stored("orders");
        BTreeSet::from_iter(stored.iter().map(|message| message.flag())).len() == stored.len()
    };
    let plans = FaultPlan::strategy([BROKER]).faults([Fault::Crash, Fault::Stall]);
    for seed in 0..3 {
        let schedule = smallest_failure(seed, plans.clone(), stores_once);
        // The first attempt has half of the 3 s, and the broker stores it after the retry has gone to the other.
        assert!(schedule.lines().count() == 1 && schedule.ends_with("broker-0 is stalled"), "{schedule}");
    }
}

#[test]
fn a_policy_that_gives_up_too_early_shrinks_to_the_shortest_outage() {
    let succeeds = |plan: &FaultPlan| {
        let wrong_policy = RetryPolicy::default().decide(|context| match context.attempts {
            1 => RetryDecision::RetryAfter(ms(100)),
            _ => RetryDecision::Stop,
        });
        let (mut cluster, producer) = start(one_topic().latency(NOW), wrong_policy);
        // This gives the producer its route.
        cluster.send(producer, message()).unwrap();
        cluster.inject(plan);
        cluster.send(producer, message()).is_ok()
    };
    let plans = FaultPlan::strategy([BROKER]).faults([Fault::Crash]).latest_start(NOW);
    assert_eq!(smallest_failure(1, plans, succeeds), "at 0 ms, for 101 ms: broker-0 is down after a crash");
}

#[test]
fn each_fault_shows_to_a_producer_as_it_should() {
    let busy = Fault::Refuse(ResponseCode::SYSTEM_BUSY);
    for (fault, kind, delivery, copies) in [
        (Fault::Crash, SendErrorKind::Unreachable, Delivery::NotSent, 0),
        (Fault::Disconnect, SendErrorKind::Unreachable, Delivery::NotSent, 0),
        (busy, SendErrorKind::Broker, Delivery::Refused, 0),
        (Fault::PowerLoss, SendErrorKind::TimedOut, Delivery::Unknown, 0),
        (Fault::Stall, SendErrorKind::TimedOut, Delivery::Unknown, 1),
        (Fault::Partition, SendErrorKind::TimedOut, Delivery::Unknown, 1),
        (Fault::LateResponses, SendErrorKind::TimedOut, Delivery::Unknown, 1),
    ] {
        let (mut cluster, producer) = start(one_topic(), RetryPolicy::default());
        let consumer = ConsumerConfig::new("billing").subscribe("orders").start_at(Position::First);
        let consumer = cluster.add_consumer(consumer).unwrap();
        cluster.send(producer, message()).unwrap();
        cluster.run_for(ms(100));
        cluster.inject(&FaultPlan::new().with(NOW, BROKER, fault, ms(5_000)));
        cluster.run_for(ms(10));

        let error = cluster.send(producer, message()).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (kind, delivery), "{fault:?}: {error}");
        assert_eq!(cluster.received(consumer).len(), 1, "{fault:?}");
        assert_eq!(cluster.stored("orders").len(), 1 + copies, "{fault:?}");

        let last = cluster.send(producer, message().with_tag("last")).unwrap();
        cluster.run_for(Duration::from_secs(200));
        assert_eq!(cluster.received(consumer).last().unwrap().queue_offset(), last.queue_offset(), "{fault:?}");
    }
}

#[test]
fn a_name_server_that_is_down_leaves_a_new_producer_without_a_route() {
    let (mut cluster, producer) = start(one_topic(), RetryPolicy::default());
    cluster.inject(&FaultPlan::new().with(NOW, Server::NameServer(0), Fault::Crash, ms(5_000)));
    assert_eq!(cluster.send(producer, message()).unwrap_err().kind(), SendErrorKind::NoRoute);
    cluster.run_for(Duration::from_secs(60));
    cluster.send(producer, message()).unwrap();
}

#[test]
fn a_partition_also_holds_for_a_client_that_is_added_during_it() {
    let mut cluster = Cluster::new(one_topic());
    cluster.inject(&FaultPlan::new().with(NOW, BROKER, Fault::Partition, ms(5_000)));
    let producer = cluster.add_producer(ProducerConfig::new("shop")).unwrap();
    assert_eq!(cluster.send(producer, message()).unwrap_err().kind(), SendErrorKind::Unreachable);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = |seed| {
        let (mut cluster, producer) = start(one_topic().broker_count(2).seed(seed), RetryPolicy::default());
        cluster.inject(&FaultPlan::new().with(NOW, BROKER, Fault::Stall, ms(2_000)));
        Vec::from_iter((0..4).map(|_| (cluster.send(producer, message()).unwrap(), cluster.elapsed())))
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
#[should_panic = "bounded: #1 leaves more than 2 times"]
fn a_cluster_checks_its_producers() {
    let mut cluster = Cluster::new(one_topic());
    let producer =
        cluster.add_producer_with_limits(ProducerConfig::new("shop"), Limits::default().attempts(2)).unwrap();
    cluster.inject(&FaultPlan::new().with(NOW, BROKER, Fault::Refuse(ResponseCode::SYSTEM_BUSY), ms(5_000)));
    let _ = cluster.send(producer, message());
}

#[test]
#[should_panic = "the cluster has no broker-1"]
fn a_plan_for_another_cluster_is_refused() {
    Cluster::new(one_topic()).inject(&FaultPlan::new().with(NOW, Server::Broker(1), Fault::Crash, NOW));
}

#[test]
#[should_panic = "`stored` waits until every fault is over"]
fn a_fault_without_end_fails_sends_and_cannot_be_waited_out() {
    let (mut cluster, producer) = start(one_topic(), RetryPolicy::default());
    cluster.inject(&FaultPlan::new().with(NOW, BROKER, Fault::Partition, Duration::MAX));
    cluster.send(producer, message()).unwrap_err();
    cluster.stored("orders");
}

#[test]
fn the_checker_follows_a_producer_with_any_settings() {
    let configs = [
        ProducerConfig::new("shop").namespace("tenant"),
        ProducerConfig::new("shop").trace(TraceTopic::Custom("orders".into())),
        ProducerConfig::new("shop").auto_batch(1_000, ms(10)),
        ProducerConfig::new("shop").compress_from_bytes(1).short_header(false).encoding(Encoding::Binary),
        ProducerConfig::new("shop").send_timeout(Duration::MAX),
    ];
    for config in configs {
        let mut cluster = Cluster::new(one_topic());
        let producer = cluster.add_producer(config).unwrap();
        let sends = [Mode::Awaited, Mode::Pipelined, Mode::Pipelined, Mode::Oneway].map(|mode| {
            cluster.start_send(producer, Message::new("orders", "tea ".repeat(50)), mode, SendOptions::new()).unwrap()
        });
        cluster.run_for(Duration::from_secs(2));
        for send in sends {
            cluster.wait(send).unwrap();
        }
    }
}

#[test]
#[should_panic = "cannot create a topic"]
fn a_bad_topic_is_refused() {
    Cluster::new(ClusterConfig::default().topic("two words", 1));
}

#[cfg(feature = "store")]
#[test]
fn a_power_loss_takes_acknowledged_messages_only_without_sync_flush() {
    use ogive_core::broker::{BrokerConfig, FlushMode, StoreConfig};

    let survivors = |flush| {
        let broker = BrokerConfig::default().with_store(StoreConfig::default().with_flush(flush));
        let counts = (0..4).map(|seed| {
            let config = one_topic().file_store(true).broker_config(broker.clone()).seed(seed);
            let (mut cluster, producer) = start(config, RetryPolicy::default());
            for _ in 0..10 {
                cluster.send(producer, message()).unwrap();
            }
            cluster.inject(&FaultPlan::new().with(NOW, BROKER, Fault::PowerLoss, ms(100)));
            cluster.stored("orders").len()
        });
        counts.sum::<usize>()
    };
    assert_eq!(survivors(FlushMode::Sync), 40);
    assert!(survivors(FlushMode::Async) < 40);
}

proptest! {
    #![proptest_config(proptest_config(100, 1))]

    #[test]
    fn a_key_that_stops_at_a_failure_leaves_no_gap_under_any_plan(seed: u64, plan in FaultPlan::strategy([BROKER])) {
        let mut cluster = Cluster::new(one_topic().seed(seed));
        let config = ProducerConfig::new("shop").stop_on_failure(true).ordered_batch_bytes(250).send_timeout(ms(500));
        let producer = cluster.add_producer(config)?;
        cluster.inject(&plan);
        let mut acknowledged = 0;
        while acknowledged < 30 {
            let mut sends = Vec::new();
            for number in acknowledged..30 {
                let message = Message::new("orders", number.to_string()).with_order_key(1);
                sends.push(cluster.start_send(producer, message, Mode::Pipelined, SendOptions::new())?);
                cluster.run_for(ms(number % 4 / 3 * 100));
            }
            acknowledged += sends.into_iter().filter_map(|send| cluster.wait(send).ok()).count() as u64;
            prop_assert_eq!(cluster.resume(producer, &Sequence::of_key("orders", 1)), acknowledged < 30);
        }

        let mut seen = BTreeSet::new();
        let stored = cluster.stored("orders");
        let first_copies = stored.iter().map(|message| message.body()).filter(|&body| seen.insert(body));
        prop_assert_eq!(Vec::from_iter(first_copies.cloned()), Vec::from_iter((0..30).map(|it| it.to_string())));
    }

    #[test]
    fn results_agree_with_what_is_stored_under_any_plan(
        seed: u64,
        plan in FaultPlan::strategy([Server::NameServer(0), Server::NameServer(1), BROKER, Server::Broker(1)]).max_count(8),
    ) {
        let mut cluster = Cluster::new(ClusterConfig::default().name_server_count(2).broker_count(2).topic("orders", 2).seed(seed));
        let limits = Limits::default().attempts(3).max_in_flight(8);
        let producer = cluster.add_producer_with_limits(ProducerConfig::new("shop").max_in_flight(8), limits)?;
        cluster.inject(&plan);
        let mut sends = Vec::new();
        for number in 1..=20 {
            let options = if number % 2 == 0 { SendOptions::new().key(number % 3) } else { SendOptions::new() };
            sends.push((number, cluster.start_send(producer, message(), Mode::Pipelined, options)?));
            cluster.run_for(ms(60));
        }

        let stored = BTreeSet::from_iter(cluster.stored("orders").iter().map(|message| message.flag()));
        for (number, send) in sends {
            match cluster.wait(send) {
                Ok(_) => prop_assert!(stored.contains(&number), "#{number} is lost"),
                Err(error) => prop_assert!(error.delivery() == Delivery::Unknown || !stored.contains(&number), "{error}"),
            }
        }
    }
}
