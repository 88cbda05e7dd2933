//! A server whose store or name server panics. Neither runs a user's code except to log, so a subscriber plants the
//! panic. A subscriber sees the whole process, so this file has one test.

use std::net::TcpStream;
use std::sync::Mutex;
use std::{fs, thread};

use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::server::ServerErrorKind;
use ogive_tokio::{Server, ServerConfig};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

type Trigger = fn(&Event<'_>) -> bool;

/// The next event that it matches panics.
static TRIGGER: Mutex<Option<Trigger>> = Mutex::new(None);

struct Panics;

impl<S: Subscriber> Layer<S> for Panics {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let trigger = TRIGGER.lock().unwrap().take_if(|matches| matches(event));
        assert!(trigger.is_none(), "planted");
    }
}

#[test]
fn a_panic_in_the_store_or_the_name_server_stops_the_whole_server() {
    tracing_subscriber::registry().with(Panics).init();
    let directory = tempfile::tempdir().unwrap();
    let config = || ServerConfig::default().data_directory(directory.path());
    let server = block_on_tokio(Server::start(config())).unwrap();
    *TRIGGER.lock().unwrap() = Some(|event| event.metadata().fields().field("peer").is_some());
    let _client = TcpStream::connect(server.name_servers()).unwrap();
    let error = block_on_tokio(server.stopped()).unwrap_err();
    assert_eq!(error.to_string(), r#"the name server panicked: "planted""#);
    assert!(!directory.path().join("abort").exists(), "the broker was sound, and stops cleanly");

    // The store's own thread warns when it cannot find its log.
    *TRIGGER.lock().unwrap() = Some(|_| thread::current().name() == Some("ogive-store"));
    let server = block_on_tokio(Server::start(config())).unwrap();
    fs::remove_dir_all(directory.path().join("commitlog")).unwrap();
    let error = block_on_tokio(server.stopped()).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ServerErrorKind::Failed, r#"the store panicked: "planted""#));
}
