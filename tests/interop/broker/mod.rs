//! Ogive's broker under Apache's clients, and beside Apache's broker.

mod script;
mod transcript;

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ogive_driver::testing::TestCluster;
use ogive_tests::apache::{
    BrokerConfig, Cluster, Encoding, Java, Message, Mode, Version, check_applications, check_cpp_client,
    check_go_client, check_mqadmin, check_mqadmin_upkeep, check_spring_starter, scratch_dir,
};
use ogive_tests::runtimes::Tokio;
use ogive_tokio::{Server, ServerConfig, server};
use tokio::runtime::Runtime;

/// Ogive's name server and broker on a new data directory, with the settings that Apache's would get.
fn start(config: &BrokerConfig) -> Server {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let pairs = config.text().lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    let (settings, _) = server::BrokerConfig::from_pairs(pairs).unwrap();
    let config = ServerConfig::default().broker(settings.with_port(0)).data_directory(scratch_dir());
    RUNTIME.block_on(Server::start(config)).unwrap()
}

fn run_applications(version: Version, encoding: Encoding) {
    let server = start(&BrokerConfig::new());
    check_applications(&Java::new(version, server.name_servers()).encoding(encoding));
}

#[test]
fn java_4_applications_run_with_json_headers() {
    run_applications(Version::V4, Encoding::Json);
}

#[test]
fn java_4_applications_run_with_binary_headers() {
    run_applications(Version::V4, Encoding::Binary);
}

#[test]
fn java_5_applications_run_with_json_headers() {
    run_applications(Version::V5, Encoding::Json);
}

#[test]
fn java_5_applications_run_with_binary_headers() {
    run_applications(Version::V5, Encoding::Binary);
}

#[test]
fn java_5_recalls_a_timer() {
    let runtime = Runtime::new().unwrap();
    let cluster = runtime.block_on(TestCluster::<Tokio>::start());
    let java = Java::new(Version::V5, cluster.address());
    let timer = |body| Message::new("T", body).property("TIMER_DELAY_SEC", "3600");
    java.send_and_recall(&timer("recalled"));
    java.send(Mode::Sync, &[timer("kept")]);
    let stored = runtime.block_on(async {
        cluster.advance_clock(Duration::from_secs(7200));
        cluster.wait_for_messages("T", 1).await
    });
    assert!(stored.len() == 1 && stored[0].message.body() == "kept", "{stored:?}");
}

#[test]
fn mqadmin_of_both_versions_works() {
    for version in Version::ALL {
        let server = start(&BrokerConfig::new());
        check_mqadmin(&Java::new(version, server.name_servers()));
    }
}

#[test]
fn mqadmin_of_both_versions_shows_figures_and_cleans_up() {
    for version in Version::ALL {
        let server = start(&BrokerConfig::new());
        check_mqadmin_upkeep(&Java::new(version, server.name_servers()), &server.broker_address());
    }
}

#[test]
fn an_application_on_the_spring_starter_works() {
    check_spring_starter(start(&BrokerConfig::new()).name_servers());
}

#[test]
fn the_go_client_works() {
    check_go_client(start(&BrokerConfig::new()).name_servers());
}

#[test]
fn the_cpp_client_works() {
    check_cpp_client(start(&BrokerConfig::new()).name_servers());
}

/// Every way in which the script's results differ from Apache's, as the end of `step: name: Apache's value -> ours`.
/// Each needs its row in `docs/compatibility.md`.
const INTENDED: &[&str] = &[
    " MSG_REGION: none -> DefaultRegion",
    "batch records: record 1 WAIT: true -> none",
    "batch records: record 2 WAIT: true -> none",
    "batch records: record 3 UNIQ_KEY: whole -> B1",
    "batch, cut short: code: 1 -> 13",
    "check-back: bname: none -> broker-a",
    "check-back: record 0 TRAN_PREPARED_QUEUE_OFFSET: none -> 2",
    "check-back: record 0 WAIT: false -> none",
    "checked record: record 0 TRAN_PREPARED_QUEUE_OFFSET: none -> 2",
    "commit, unknown topic: code: 0 -> 17",
    "end, commit after rollback: code: 0 -> 1",
    "half: transactionId: none -> T0",
    "half: transactionId: none -> T1",
    "half, left open: transactionId: none -> T2",
    "lite pull code: code: 3 -> 19",
    "pull, bad sql: code: 0 -> 23",
    "reply: msgId: 1 offset ids -> 0",
    "search in the future, written: offset: 5 -> 6",
    "send, level not a number: code: 1 -> 13",
    "send, prepared bit alone: code: 0 -> 13",
    "send, timer too far: code: 0 -> 13",
];

#[test]
fn the_same_requests_get_the_same_answers_as_from_apache_4() {
    // Only the transaction that asks for it is checked back.
    let config = BrokerConfig::new().set("transactionTimeOut", 3_600_000).set("maxMessageSize", 65_536);
    let (ours, apache) = (start(&config), Cluster::start(Version::V4, config));
    let born_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let [theirs, ours] = thread::scope(|scope| {
        let runs = [apache.broker.address().to_owned(), ours.broker_address()];
        runs.map(|address| scope.spawn(move || script::run(&address, born_ms))).map(|run| run.join().unwrap())
    });

    let found = theirs.differences(&ours);
    let surprises: Vec<_> = found.iter().filter(|line| !INTENDED.iter().any(|end| line.ends_with(end))).collect();
    let gone: Vec<_> = INTENDED.iter().filter(|end| !found.iter().any(|line| line.ends_with(*end))).collect();
    assert!(surprises.is_empty() && gone.is_empty(), "not intended: {surprises:#?}\nno longer so: {gone:#?}");
}
