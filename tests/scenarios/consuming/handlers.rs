//! Batches, a handler's choice of outcome, and hooks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::{pending, poll_once, zip};
use ogive_driver::consumer::{ConsumeHook, Consumer, DEAD_LETTER_REASON, HandlerError, Outcome, ReceivedMessage};
use ogive_driver::testing::TestDelivery;
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::Tokio;

use super::{Setup, next, number, wait_until};

const HOUR: Duration = Duration::from_secs(3_600);

on_every_runtime!(
    a_batch_comes_when_it_is_full_or_its_wait_is_over,
    an_orderly_batch_handler_keeps_the_order_around_a_failure,
    a_dead_letter_has_the_handlers_reason,
    a_retry_comes_after_the_chosen_delay_each_time,
    hooks_see_every_outcome_and_their_panics_do_no_harm,
    a_handler_gets_no_more_messages_once_its_run_is_dropped,
);

async fn a_batch_comes_when_it_is_full_or_its_wait_is_over<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..9).await;
    let consumer = setup.consumer().await;
    wait_until::<R>("the pulls", || consumer.stats().pulled == 9).await;
    // A wait that is given up takes no message with it.
    let mut given_up = Box::pin(consumer.receive_batch(10, Duration::MAX));
    for _ in 0..3 {
        assert!(poll_once(&mut given_up).await.is_none());
    }
    drop(given_up);

    let (full, ()) = zip(consumer.receive_batch(10, HOUR), setup.send(9..11)).await;
    let short = consumer.receive_batch(10, Duration::from_millis(50)).await.unwrap();
    assert_eq!((full.as_ref().unwrap().len(), short.len()), (10, 1));
    full.unwrap().acknowledge();
    short.into_iter().for_each(|message| message.acknowledge());
    let (last, closed) = zip(consumer.receive_batch(10, HOUR), consumer.close()).await;
    assert!(last.is_none() && closed.is_ok());
    assert_eq!(consumer.status().iter().filter_map(|status| status.committed).sum::<u64>(), 11);
}

async fn an_orderly_batch_handler_keeps_the_order_around_a_failure<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    for number in 0..10 {
        setup.producer.ordered_by("key").send(Message::new("T", number.to_string())).await.unwrap();
    }
    let consumer = Consumer::<R>::start(setup.config().orderly(true)).await.unwrap();
    wait_until::<R>("the pulls", || consumer.stats().pulled == 10).await;
    let batches = Arc::new(Mutex::new(Vec::new()));
    let seen = batches.clone();
    let handler = move |batch: Vec<ReceivedMessage>| {
        let mut seen = seen.lock().unwrap();
        seen.push(Vec::from_iter(batch.iter().map(|message| number(message.body()))));
        let result = match seen.len() {
            1 => Err(HandlerError::retry("the sink is down")),
            2 => Err(HandlerError::dead_letter("it is odd").at(1)),
            _ => Ok(()),
        };
        async { result }
    };
    let closing = async {
        wait_until::<R>("the acknowledgements", || consumer.stats().acknowledged == 9).await;
        consumer.close().await
    };
    assert_eq!(zip(consumer.run_batches(4, 4, HOUR, handler), closing).await, (Ok(()), Ok(())));
    assert_eq!(*batches.lock().unwrap(), [[0, 1, 2, 3], [0, 1, 2, 3], [2, 3, 4, 5], [6, 7, 8, 9]]);
    assert_eq!(setup.cluster.messages("%DLQ%G")[0].message.body(), "1");
}

async fn a_handler_gets_no_more_messages_once_its_run_is_dropped<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..5).await;
    let consumer = setup.consumer().await;
    wait_until::<R>("the pulls", || consumer.stats().pulled == 5).await;
    // The handler holds a sender, so the channel closes when its last task has ended.
    let (began, beginnings) = async_channel::unbounded();
    let (release, released) = async_channel::unbounded::<()>();
    let handler = move |_| {
        began.try_send(()).unwrap();
        let released = released.clone();
        async move { released.recv().await.or(Ok::<_, HandlerError>(())) }
    };
    async { consumer.run(1, handler).await.unwrap() }.or(async { beginnings.recv().await.unwrap() }).await;
    drop(release);
    assert!(beginnings.recv().await.is_err());
    assert_eq!(consumer.stats().acknowledged, 1);
}

async fn a_dead_letter_has_the_handlers_reason<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..2).await;
    let consumer = Consumer::<R>::start(setup.config().max_retries(1)).await.unwrap();
    let handler = |message: ReceivedMessage| async move {
        if number(message.body()) == 0 {
            return Err(HandlerError::dead_letter("没有这个用户"));
        }
        Ok("x".parse::<u8>().map(drop)?)
    };
    let running = async {
        consumer.run(1, handler).await.unwrap();
        pending().await
    };
    let mut letters = setup.cluster.wait_for_messages("%DLQ%G", 2).or(running).await;
    letters.sort_by_key(|letter| number(letter.message.body()));
    for (letter, reason) in letters.iter().zip(["没有这个用户", "invalid digit found in string"]) {
        let property = |name| letter.message.property(name);
        assert_eq!((property(DEAD_LETTER_REASON), property("RETRY_TOPIC")), (Some(reason), Some("T")));
        assert!(property("ORIGIN_MESSAGE_ID").is_some());
    }
}

async fn a_retry_comes_after_the_chosen_delay_each_time<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([7]).await;
    let consumer = setup.consumer().await;
    let mut message = next(&consumer).await;
    for retries in 1..=2 {
        message.retry_after(5 * HOUR);
        setup.cluster.advance_clock(4 * HOUR);
        wait_until::<R>("the broker to take the retry", || consumer.stats().held_messages == 0).await;
        assert_eq!(setup.cluster.messages("%RETRY%G").len(), retries - 1);
        setup.cluster.advance_clock(HOUR);
        message = next(&consumer).await;
        assert_eq!((message.topic(), message.retries() as usize), ("T", retries));
    }
}

async fn hooks_see_every_outcome_and_their_panics_do_no_harm<R: Runtime>() {
    struct Panicking;
    impl ConsumeHook for Panicking {
        fn around_span(&self, _: &ReceivedMessage, _: &mut dyn FnMut()) {
            panic!("as the test wants");
        }
        fn after_consume(&self, _: &ReceivedMessage, _: Outcome, _: Option<&str>) {
            panic!("as the test wants");
        }
    }
    struct Recording(Arc<Mutex<Vec<String>>>);
    impl ConsumeHook for Recording {
        fn before_consume(&self, message: &ReceivedMessage) {
            self.0.lock().unwrap().push(format!("try {}", message.retries()));
        }
        fn after_consume(&self, _: &ReceivedMessage, outcome: Outcome, reason: Option<&str>) {
            self.0.lock().unwrap().push(format!("{outcome:?} {reason:?}"));
        }
    }

    let setup = Setup::<R>::new().await;
    setup.send([7]).await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let builder = Consumer::<R>::builder(setup.config()).consume_hook(Panicking).consume_hook(Recording(calls.clone()));
    let consumer = builder.start().await.unwrap();
    drop(consumer.receive_batch(1, HOUR).await);
    next(&consumer).await.dead_letter_because("why");
    assert_eq!(*calls.lock().unwrap(), ["try 0", "Abandoned None", "try 1", "DeadLetter Some(\"why\")"]);
    setup.cluster.wait_for_messages("%DLQ%G", 1).await;
}

#[test]
fn a_batch_error_blames_one_message_if_the_batch_has_it() {
    for (index, expected) in [(1, [Outcome::Acknowledged, Outcome::Retry, Outcome::Released]), (3, [Outcome::Retry; 3])]
    {
        let (batch, deliveries) =
            TestDelivery::of_batch([(); 3].map(|()| ReceivedMessage::for_test(Message::new("T", "x"))));
        batch.fail(&HandlerError::retry("why").at(index));
        assert_eq!(Vec::from_iter(deliveries.iter().filter_map(TestDelivery::outcome)), expected);
    }
}

#[test]
fn a_handler_that_keeps_its_thread_busy_leaves_other_tasks_a_turn() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let setup = Setup::<Tokio>::new().await;
        setup.send(0..5).await;
        let consumer = setup.consumer().await;
        wait_until::<Tokio>("the pulls", || consumer.stats().pulled == 5).await;
        let (began, beginnings) = async_channel::unbounded();
        let handler = move |_| {
            began.try_send(()).unwrap();
            std::thread::sleep(Duration::from_millis(2));
            async { Ok::<_, HandlerError>(()) }
        };
        // The wait for the first call ends before the consumer's loop goes on.
        async { beginnings.recv().await.unwrap() }.or(async { consumer.run(1, handler).await.unwrap() }).await;
        assert_eq!(consumer.stats().acknowledged, 1);
    });
}
