//! Apache's Go and C++ clients, and its starter for Spring Boot.

use super::{Java, Message, Mode, Process, QUICK_START, Version, run_script, unique_name};

/// Has Apache's Go client send in every mode and consume, beside the Java client. Panics if anything is amiss.
pub fn check_go_client(namesrv: &str) {
    check("go", namesrv, &["batch 1", "batch 2"]);
}

/// Has Apache's C++ client send in every mode and consume, beside the Java client. Panics if anything is amiss.
pub fn check_cpp_client(namesrv: &str) {
    check("cpp", namesrv, &[]);
}

/// Runs the application in `tests/apache/java/spring`, which checks its own results. Panics if it fails.
pub fn check_spring_starter(namesrv: &str) {
    let topic = unique_name("spring");
    Java::new(Version::V4, namesrv).create_topic(&topic, 4);
    let mut process =
        Process::spawn("spring", run_script().args(["spring", namesrv, &topic]).env("JAVA_OPTS", QUICK_START));
    let status = process.wait();
    assert!(status.success(), "the Spring application ended with {status}");
}

fn check(client: &str, namesrv: &str, batch: &[&str]) {
    let (java, topic) = (Java::new(Version::V4, namesrv), unique_name(client));
    java.create_topic(&topic, 4);
    let from_java = Message::new(&topic, "from Java 🚀").tag("tag").keys(&["key"]).property("colour", "红");
    java.send(Mode::Sync, &[Message::new(&topic, "filtered out").tag("other"), from_java]);

    let compressed = "compressed".repeat(1000);
    let bodies = [&["async"], batch, &[&compressed, "from Java 🚀", "oneway", "sync"]].concat();
    let expected: Vec<_> = bodies.iter().map(|body| format!("tag|key|红|{body}")).collect();
    let mut process = Process::spawn(client, run_script().args([client, namesrv, &topic, &bodies.len().to_string()]));
    let status = process.wait();
    assert!(status.success(), "the {client} client ended with {status}");

    let output = process.output();
    let mut consumed: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("consumed ")).collect();
    consumed.sort_unstable();
    assert_eq!(consumed, expected, "what the {client} client consumed");

    let mut read = Vec::new();
    for message in java.read(&topic, bodies.len() + 1) {
        if let (Some(tag), Some(colour)) = (&message.tag, message.properties.get("colour")) {
            read.push(format!("{tag}|{}|{colour}|{}", message.keys.join(" "), String::from_utf8_lossy(&message.body)));
        }
    }
    read.sort_unstable();
    assert_eq!(read, expected, "what Java read");
}
