//! The service's tests. Each has a cluster of its own, and runs on every runtime.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ogive_driver::Runtime;
use ogive_driver::producer::{RequestCode, ResponseCode};
use ogive_driver::testing::{Fault, TestCluster};
use order_service::archive::{Archive, InsertError, Row};
use order_service::{EVENTS, OrderService, TIME_TO_PAY};

macro_rules! on_every_runtime {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn on_tokio() {
                tokio::runtime::Runtime::new().unwrap().block_on(super::$test::<ogive_tokio::Tokio>());
            }

            #[test]
            fn on_async_std() {
                async_std::task::block_on(super::$test::<ogive_async_std::AsyncStd>());
            }

            #[test]
            fn on_smol() {
                smol::block_on(super::$test::<ogive_smol::Smol>());
            }
        }
    )+};
}

on_every_runtime!(
    events_are_applied_in_sequence,
    only_an_unpaid_order_is_cancelled,
    an_order_that_is_placed_twice_is_announced_once,
    an_order_is_announced_although_its_commit_is_lost,
    no_order_is_taken_while_the_broker_refuses,
    the_archive_inserts_in_batches_and_gets_a_refused_row_after_a_redrive,
);

const MINUTE: Duration = Duration::from_secs(60);

async fn events_are_applied_in_sequence<R: Runtime>() {
    let (_cluster, service) = start::<R>().await;
    let orders: Vec<_> = (1..=20).map(|number| format!("order-{number}")).collect();
    for order in &orders {
        assert!(service.place(order).await.unwrap());
        service.pay(order).await.unwrap();
        service.ship(order).await.unwrap();
    }
    for order in &orders {
        wait_until(&service, order, "shipped").await;
    }
    service.close().await.unwrap();
}

async fn only_an_unpaid_order_is_cancelled<R: Runtime>() {
    let (cluster, service) = start::<R>().await;
    assert!(service.place("just-in-time").await.unwrap());
    assert!(service.place("too-late").await.unwrap());

    cluster.advance_clock(TIME_TO_PAY - 5 * MINUTE);
    service.pay("just-in-time").await.unwrap();
    cluster.advance_clock(10 * MINUTE);
    // Two are placed, one is paid, and the time of both has run out.
    cluster.wait_for_messages(EVENTS, 5).await;
    service.pay("too-late").await.unwrap();
    service.ship("just-in-time").await.unwrap();

    wait_until(&service, "too-late", "cancelled").await;
    wait_until(&service, "just-in-time", "shipped").await;
}

async fn an_order_that_is_placed_twice_is_announced_once<R: Runtime>() {
    let (cluster, service) = start::<R>().await;
    assert!(service.place("first").await.unwrap());
    assert!(!service.place("first").await.unwrap());
    assert!(service.place("second").await.unwrap());

    let events = cluster.wait_for_messages(EVENTS, 2).await;
    assert_eq!(events.iter().map(|event| event.message.body()).collect::<Vec<_>>(), ["first", "second"]);
}

async fn an_order_is_announced_although_its_commit_is_lost<R: Runtime>() {
    let (mut cluster, service) = start::<R>().await;
    cluster.broker(0).inject(Fault::stall().on_request_code(RequestCode::END_TRANSACTION).times(1));
    assert!(service.place("unheard").await.unwrap());
    assert_eq!(service.ask("unheard").await.unwrap(), "placed");
    assert_eq!(cluster.messages(EVENTS), []);

    cluster.advance_clock(2 * MINUTE);
    assert_eq!(cluster.wait_for_messages(EVENTS, 1).await[0].message.body(), "unheard");
}

async fn no_order_is_taken_while_the_broker_refuses<R: Runtime>() {
    let (mut cluster, service) = start::<R>().await;
    cluster.broker(0).inject(Fault::answer(ResponseCode::SERVICE_NOT_AVAILABLE));
    assert!(service.place("refused").await.is_err());

    cluster.broker(0).heal();
    assert_eq!(service.ask("refused").await.unwrap(), "unknown");
}

async fn the_archive_inserts_in_batches_and_gets_a_refused_row_after_a_redrive<R: Runtime>() {
    let (cluster, service) = start::<R>().await;
    for number in 1..=50 {
        service.pay(&format!("order-{number}")).await.unwrap();
    }
    service.pay("order-with-a-long-name").await.unwrap();

    let table = Arc::new(Mutex::new(Table { max_order_bytes: 10, ..Table::default() }));
    let inserting = table.clone();
    let insert = move |rows| ready(inserting.lock().unwrap().insert(rows));
    let archive = Archive::<R>::start(cluster.address(), insert).await.unwrap();
    cluster.wait_for_messages("%DLQ%order-archivists", 1).await;
    wait_for_rows::<R>(&table, 50).await;
    assert!(table.lock().unwrap().largest_insert > 1);

    table.lock().unwrap().max_order_bytes = 100;
    // The name server hears of a group's dead-letter topic a moment after the first letter is stored.
    let started = Instant::now();
    while archive.redrive().await.unwrap() == 0 {
        assert!(started.elapsed() < MINUTE, "the dead letter was never redriven");
        R::sleep(Duration::from_millis(10)).await;
    }
    wait_for_rows::<R>(&table, 51).await;
    assert_eq!(archive.redrive().await.unwrap(), 0);
    assert_eq!(cluster.messages(EVENTS).len(), 51);
    archive.close().await.unwrap();
}

/// Stands in for the archive's table, whose column for the order may be too narrow.
#[derive(Default)]
struct Table {
    rows: BTreeSet<Row>,
    max_order_bytes: usize,
    largest_insert: usize,
}

impl Table {
    fn insert(&mut self, rows: Vec<Row>) -> Result<(), InsertError> {
        self.largest_insert = self.largest_insert.max(rows.len());
        for (index, row) in rows.into_iter().enumerate() {
            if row.order.len() > self.max_order_bytes {
                return Err(InsertError::Refused { index, reason: "the order's name is too long".into() });
            }
            self.rows.insert(row);
        }
        Ok(())
    }
}

async fn wait_for_rows<R: Runtime>(table: &Mutex<Table>, count: usize) {
    let started = Instant::now();
    while table.lock().unwrap().rows.len() != count {
        assert!(started.elapsed() < MINUTE, "the table never had {count} rows");
        R::sleep(Duration::from_millis(10)).await;
    }
}

async fn start<R: Runtime>() -> (TestCluster<R>, OrderService<R>) {
    let cluster = TestCluster::start().await;
    let service = OrderService::start(cluster.address()).await.unwrap();
    (cluster, service)
}

async fn wait_until<R: Runtime>(service: &OrderService<R>, order: &str, state: &str) {
    let started = Instant::now();
    while service.ask(order).await.unwrap() != state {
        assert!(started.elapsed() < MINUTE, "{order} never became {state}");
        R::sleep(Duration::from_millis(10)).await;
    }
}
