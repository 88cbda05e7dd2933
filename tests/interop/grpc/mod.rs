//! Apache's gRPC SDKs for Java and Python, and a table of raw calls.

mod ogive;
mod other_sdks;
mod proxy;

use std::collections::{BTreeMap, BTreeSet};

use ogive_tests::apache::{Checks, GrpcServer, Java, Message, Mode, Version};

const JAVA: &str = "grpc-java";
const PYTHON: &str = "grpc-python";
const RAW: &str = "grpc-raw";

/// What both SDKs do on any server.
const SDK_CHECKS: [&str; 12] = [
    "normal",
    "largest",
    "filters",
    "fifo",
    "delay",
    "delay_recall",
    "transaction",
    "transaction_orphans",
    "simple_dead_letter",
    "push_dead_letter",
    "fifo_dead_letter",
    CROSSING,
];
const CROSSING: &str = "fifo_crossing";

const RAW_CHECKS: [&str; 12] = [
    "routes",
    "clients",
    "unused_calls",
    "sends",
    "batches",
    "compressed",
    "badly_compressed",
    "fifo_sends",
    "delay_sends",
    "transaction_sends",
    "receives",
    "handles_dead_letter",
];

const ACCOUNT: [&str; 2] = ["checkout", "correct-horse"];

/// The bodies of the messages that remoting producers have sent for the check `CROSSING`, by their ids.
type Questions = BTreeMap<String, Vec<u8>>;

/// Runs `SDK_CHECKS`. `ask_more` may send further questions to the topic of `CROSSING`.
fn check_sdk(server: &GrpcServer, program: &str, ask_more: impl FnOnce(&str) -> Questions) {
    // Java's SDK uses TLS unless it is told not to. Python's is plain anyway.
    let plain = (program == JAVA).then_some("plain");
    let checks = server.prepare(program, &SDK_CHECKS.into_iter().chain(plain).collect::<Vec<_>>());

    let (java, topic) = (Java::new(Version::V5, &server.namesrv), checks.topic(CROSSING));
    let mut questions = ask_more(&topic);
    for body in ["火箭 🚀".to_owned(), "compressed".repeat(1000)] {
        let message = Message::new(&topic, body.clone()).tag("question").keys(&["a", "键"]);
        let message = message.property("colour", "红").property("__SHARDINGKEY", "order-1");
        questions.insert(java.send(Mode::Sync, &[message]).remove(0).id, body.into());
    }

    let output = checks.variable("QUESTIONS", &questions.len().to_string()).run();

    let mut answers = java.read(&topic, 2 * questions.len());
    answers.retain(|message| message.tag.as_deref() == Some("answer"));
    let answered: Questions = answers.iter().map(|it| (it.properties["question"].clone(), it.body.clone())).collect();
    assert_eq!(answered, questions);
    let ids: BTreeSet<_> = output.lines().filter_map(|line| line.strip_prefix("answered with ")).collect();
    assert_eq!(ids, answers.iter().map(|answer| answer.id.as_str()).collect());
    for mut answer in answers {
        answer.keys.sort();
        assert_eq!(answer.keys, ["a", "键"]);
        assert_eq!([&answer.properties["colour"], &answer.properties["__SHARDINGKEY"]], ["红", "order-1"]);
    }
}

fn signed(checks: Checks) -> Checks {
    checks.variable("ACCESS_KEY", ACCOUNT[0]).variable("SECRET_KEY", ACCOUNT[1])
}
