//! The retry machine against a model that keeps the whole history and reads each decision off it.

use alloc::collections::BTreeSet;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use proptest_state_machine::{ReferenceStateMachine, StateMachineTest, prop_state_machine};

use crate::send::{Delivery, FailedAttempt, Input, Mode, Retry, RetryDecision, RetryPolicy, Step};
use crate::time::Instant;
use crate::wire::ResponseCode;

const CODES: [i32; 12] = [0, 1, 2, 10, 11, 12, 13, 14, 16, 17, 204, -1];

prop_state_machine! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]
    #[test]
    fn every_step_agrees_with_the_model(sequential 1..40 => Subject);
}

#[test]
fn defaults_allow_three_attempts_and_retry_busy() {
    let policy = RetryPolicy::default();
    for mode in [Mode::Awaited, Mode::Pipelined] {
        let mut retry = Retry::new(mode, at(3000));
        let steps = [(); 3].map(|()| {
            retry.step(&policy, Input::Ready { brokers: 1 }, at(0));
            retry.step(&policy, Input::Answered(ResponseCode(2)), at(0))
        });
        assert_eq!(steps, [Step::Retry, Step::Retry, Step::Fail(Delivery::Refused)]);
    }
}

#[test]
fn a_refused_attempt_that_is_taken_back_leaves_every_retry() {
    let (policy, ready) = (RetryPolicy::default().retries(0), Input::Ready { brokers: 1 });
    let mut retry = Retry::new(Mode::Awaited, at(3000));
    retry.step(&policy, ready, at(0));
    retry.take_back_refused_attempt();
    assert_eq!(retry.attempts(), 0);
    assert_eq!(retry.step(&policy, ready, at(0)), Step::Attempt { deadline: at(3000) });
    assert_eq!(retry.step(&policy, Input::NotSent, at(0)), Step::Fail(Delivery::Refused));
}

#[test]
fn a_count_of_retries_holds_for_every_mode_or_for_one() {
    let policy = RetryPolicy::default().retries(5).retries_for(Mode::Pipelined, u32::MAX).same_broker(true);
    assert_eq!([Mode::Awaited, Mode::Pipelined, Mode::Oneway].map(|mode| policy.max_attempts(mode)), [6, u32::MAX, 6]);
    assert!(policy.same_broker && !RetryPolicy::default().same_broker);
}

#[test]
fn a_send_remembers_its_mode_and_deadline() {
    let retry = Retry::new(Mode::Oneway, at(7));
    assert_eq!((retry.mode(), retry.deadline()), (Mode::Oneway, at(7)));
}

#[test]
fn an_error_says_in_words_what_became_of_the_message() {
    let words = [Delivery::NotSent, Delivery::Refused, Delivery::Unknown].map(|delivery| delivery.to_string());
    assert_eq!(words, ["not sent", "refused", "may be stored"]);
}

#[test]
fn a_wait_for_a_new_master_saves_attempts_and_ends_before_the_deadline() {
    let wait_until = |policy: RetryPolicy, input, timeout_ms, is_listed| {
        let policy = policy.backoff(Duration::ZERO, Duration::ZERO);
        let mut retry = Retry::new(Mode::Awaited, at(timeout_ms));
        assert_eq!(retry.failover_wait_until(&policy, is_listed), None);
        retry.step(&policy, Input::Ready { brokers: 1 }, at(0));
        assert_eq!(retry.step(&policy, input, at(0)), Step::Retry);
        retry.failover_wait_until(&policy, is_listed).unwrap()
    };
    let retries = |count| RetryPolicy::default().retries(count);
    let answered = |code| Input::Answered(ResponseCode(code));
    for input in [Input::NotSent, Input::Unanswered, answered(1), answered(2), answered(14)] {
        assert_eq!(wait_until(retries(2), input, 40_000, false), at(30_000));
        assert_eq!(wait_until(retries(2), input, 2_000, true), at(0));
        assert_eq!(wait_until(retries(1), input, 2_000, true), at(1_500));
        assert_eq!(wait_until(retries(1), input, 40_000, true), at(2_000));
    }
    assert_eq!(wait_until(retries(1), answered(16), 2_000, false), at(0));
    let impatient = retries(1).decide(|_| RetryDecision::RetryAfter(Duration::from_millis(50)));
    assert_eq!(wait_until(impatient, Input::NotSent, 2_000, false), at(50));
}

/// The waits of a send whose every attempt fails at once, at the same broker.
fn waits(policy: &RetryPolicy, timeout_ms: u64, seed: u64) -> Vec<Duration> {
    let mut retry = Retry::new(Mode::Awaited, at(timeout_ms)).with_seed(seed);
    let mut now = Instant::START;
    let mut waits = Vec::new();
    while let Step::Attempt { .. } = retry.step(policy, Input::Ready { brokers: 1 }, now)
        && retry.step(policy, Input::NotSent, now) == Step::Retry
    {
        let until = retry.backoff_until().unwrap();
        waits.push(until.duration_since(now));
        now = until;
    }
    assert!(retry.has_ended() && retry.backoff_until().is_none());
    waits
}

#[test]
fn the_default_waits_double_and_differ_by_seed() {
    let all: Vec<_> = (0..1_000).map(|seed| waits(&RetryPolicy::default(), 3_000, seed)).collect();
    for (index, range) in [(0, 300..=400), (1, 600..=800)] {
        let millis: BTreeSet<_> = all.iter().map(|waits| waits[index].as_millis()).collect();
        assert!(millis.len() > 90 && millis.iter().all(|wait| range.contains(wait)), "{millis:?}");
    }
}

#[test]
fn a_policy_without_a_count_goes_on_until_the_deadline_and_never_spins() {
    let until_deadline = RetryPolicy::default().until_deadline();
    for policy in [until_deadline.clone(), until_deadline.backoff(Duration::ZERO, Duration::ZERO)] {
        let waits = waits(&policy, 60_000, 1);
        assert_eq!(waits.iter().sum::<Duration>(), Duration::from_secs(60));
        assert!(waits.iter().rev().skip(1).all(|wait| (10..=1_000).contains(&wait.as_millis())));
    }
}

#[test]
fn a_function_sees_the_failures_and_overrules_the_codes() {
    let policy = RetryPolicy::default().decide(|context| match context.failures {
        [only] if &*only.broker == "a" && context.default == RetryDecision::Stop => {
            RetryDecision::RetryAfter(context.latency * 2)
        }
        _ => RetryDecision::Stop,
    });
    let illegal = Input::Answered(ResponseCode::MESSAGE_ILLEGAL);
    for (broker, expected) in [("a", Some(at(30))), ("b", None)] {
        let mut retry = Retry::new(Mode::Awaited, at(3_000));
        retry.step(&policy, Input::Ready { brokers: 2 }, at(0));
        retry.step_with(&policy, illegal, &[FailedAttempt::new(broker, illegal, Duration::from_millis(10))], at(10));
        assert_eq!((retry.backoff_until(), retry.attempts()), (expected, 1));
    }
}

#[test]
fn a_send_tells_its_attempts_and_repeats_its_end() {
    let policy = RetryPolicy::default().retries(1);
    let endings =
        [(Input::Answered(ResponseCode::SUCCESS), Step::Succeed), (Input::NotSent, Step::Fail(Delivery::NotSent))];
    for (last, end) in endings {
        let mut retry = Retry::new(Mode::Awaited, at(3_000));
        assert_eq!((retry.attempts(), retry.backoff_until()), (0, None));
        for input in [Input::Ready { brokers: 2 }, Input::NotSent, Input::Ready { brokers: 1 }] {
            retry.step(&policy, input, at(0));
            assert!(!retry.has_ended());
        }
        for input in [last, Input::Unanswered, Input::Ready { brokers: 1 }] {
            assert_eq!(retry.step(&policy, input, at(0)), end);
            assert_eq!((retry.attempts(), retry.has_ended()), (2, true));
        }
    }
}

#[test]
fn an_input_out_of_order_fails_the_send_for_good() {
    let policy = RetryPolicy::default();
    let ready = Input::Ready { brokers: 2 };
    let success = Input::Answered(ResponseCode::SUCCESS);
    let sequences: [&[Input]; 5] =
        [&[success], &[ready, Input::NotSent, success], &[ready, Input::Written], &[ready, ready], &[Input::Written]];
    for inputs in sequences {
        let mut retry = Retry::new(Mode::Awaited, at(3_000));
        let steps: Vec<_> = inputs.iter().chain(&[ready, success]).map(|&it| retry.step(&policy, it, at(0))).collect();
        assert_eq!(steps[inputs.len() - 1..], [Step::Fail(Delivery::Unknown); 3], "{inputs:?}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]
    #[test]
    fn every_allowed_attempt_fits_before_the_deadline(retries in 0..=100_u32, timeout_ms in 1..60_000_u64, seed: u64) {
        let counted = RetryPolicy::default().retries(retries);
        let patient = counted.clone().decide(|_| RetryDecision::RetryAfter(Duration::MAX));
        for policy in [counted.clone().backoff(Duration::MAX, Duration::MAX), counted, patient] {
            let waits = waits(&policy, timeout_ms, seed);
            prop_assert_eq!(waits.len(), retries as usize);
            prop_assert!(waits.iter().sum::<Duration>() < Duration::from_millis(timeout_ms));
            prop_assert!(!waits.contains(&Duration::ZERO));
        }
    }
}

fn at(millis: u64) -> Instant {
    Instant::START + Duration::from_millis(millis)
}

#[derive(Clone, Debug)]
struct Model {
    mode: Mode,
    retries: u32,
    codes: Vec<i32>,
    retry_when_not_durable: bool,
    share_timeout: bool,
    timeout_ms: u64,
    now_ms: u64,
    deadline_ms: u64,
    /// The inputs of the current send. A new send begins when one has ended.
    history: Vec<Input>,
    expected: Step,
}

impl Model {
    fn has_ended(&self) -> bool {
        matches!(self.expected, Step::Succeed | Step::Fail(_))
    }

    fn decide(&self) -> Step {
        let begun = self.history.iter().filter(|input| matches!(input, Input::Ready { .. })).count() as u32;
        let in_time = self.now_ms < self.deadline_ms;
        let retryable = match *self.history.last().unwrap() {
            Input::Ready { brokers } if in_time => {
                let ways = if self.share_timeout { brokers.min(self.retries + 2 - begun) } else { 1 };
                let share = Duration::from_millis(self.deadline_ms - self.now_ms) / ways;
                return Step::Attempt { deadline: at(self.now_ms) + share };
            }
            Input::NotSent => true,
            _ if self.mode == Mode::Oneway => false,
            Input::Unanswered => true,
            Input::Answered(ResponseCode(0)) => false,
            Input::Answered(ResponseCode(10..=12)) => self.retry_when_not_durable,
            Input::Answered(ResponseCode(code)) => self.codes.contains(&code),
            _ => false,
        };
        let saw = |wanted: fn(&Input) -> bool| self.history.iter().any(wanted);
        if retryable && in_time && begun <= self.retries {
            Step::Retry
        } else if saw(|input| matches!(input, Input::Written | Input::Answered(ResponseCode(0 | 10..=12)))) {
            Step::Succeed
        } else if saw(|input| matches!(input, Input::Unanswered | Input::Answered(ResponseCode(1)))) {
            Step::Fail(Delivery::Unknown)
        } else if saw(|input| matches!(input, Input::Answered(_))) {
            Step::Fail(Delivery::Refused)
        } else {
            Step::Fail(Delivery::NotSent)
        }
    }
}

impl ReferenceStateMachine for Model {
    type State = Self;
    /// Milliseconds that pass, then an input.
    type Transition = (u64, Input);

    fn init_state() -> BoxedStrategy<Self> {
        let mode = prop_oneof![Just(Mode::Awaited), Just(Mode::Pipelined), Just(Mode::Oneway)];
        let codes = proptest::sample::subsequence(&CODES[..], 0..=CODES.len());
        (mode, 0..5_u32, codes, any::<[bool; 2]>(), 0..30_u64)
            .prop_map(|(mode, retries, codes, [retry_when_not_durable, share_timeout], timeout_ms)| Self {
                mode,
                retries,
                codes,
                retry_when_not_durable,
                share_timeout,
                timeout_ms,
                now_ms: 0,
                deadline_ms: timeout_ms,
                history: Vec::new(),
                expected: Step::Retry,
            })
            .boxed()
    }

    fn transitions(model: &Self) -> BoxedStrategy<(u64, Input)> {
        let answer = proptest::sample::select(&CODES[..]).prop_map(|code| Input::Answered(ResponseCode(code)));
        let input = match (model.expected, model.mode) {
            (Step::Attempt { .. }, Mode::Oneway) => {
                prop_oneof![Just(Input::NotSent), Just(Input::Unanswered), Just(Input::Written)].boxed()
            }
            (Step::Attempt { .. }, _) => {
                prop_oneof![1 => Just(Input::NotSent), 1 => Just(Input::Unanswered), 3 => answer].boxed()
            }
            _ => prop_oneof![9 => (1..5_u32).prop_map(|brokers| Input::Ready { brokers }), 1 => Just(Input::Abandoned)]
                .boxed(),
        };
        (0..5_u64, input).boxed()
    }

    fn preconditions(model: &Self, (_, input): &(u64, Input)) -> bool {
        matches!(model.expected, Step::Attempt { .. }) != matches!(input, Input::Ready { .. } | Input::Abandoned)
    }

    fn apply(mut model: Self, &(pause_ms, input): &(u64, Input)) -> Self {
        if model.has_ended() {
            model.history.clear();
            model.deadline_ms = model.now_ms + model.timeout_ms;
        }
        model.now_ms += pause_ms;
        model.history.push(input);
        model.expected = model.decide();
        model
    }
}

struct Subject {
    policy: RetryPolicy,
    retry: Retry,
    attempts: u32,
}

impl StateMachineTest for Subject {
    type SystemUnderTest = Self;
    type Reference = Model;

    fn init_test(model: &Model) -> Self {
        let policy = RetryPolicy::default()
            .retries(9)
            .retries_for(model.mode, model.retries)
            .codes(model.codes.iter().copied().map(ResponseCode))
            .retry_when_not_durable(model.retry_when_not_durable)
            .share_timeout(model.share_timeout);
        Self { policy, retry: Retry::new(model.mode, at(model.deadline_ms)), attempts: 0 }
    }

    fn apply(mut subject: Self, model: &Model, (_, input): (u64, Input)) -> Self {
        if model.history.len() == 1 {
            subject = Self::init_test(model);
        }
        let step = subject.retry.step(&subject.policy, input, at(model.now_ms));
        assert_eq!(step, model.expected);
        if let Step::Attempt { deadline } = step {
            subject.attempts += 1;
            assert!(subject.attempts <= model.retries + 1, "attempts above the limit");
            assert!(at(model.now_ms) < deadline && deadline <= at(model.deadline_ms), "attempt past the deadline");
        }
        subject
    }
}
