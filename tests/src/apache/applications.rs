//! Runs the applications of `tests/apache/java/Applications.java`.

use std::time::Instant;
use std::{env, thread};

use serde::de::IgnoredAny;
use serde_json::json;

use super::Java;

/// Runs every application on the stock Java client at once, and panics with the name and error of each that failed.
///
/// The cluster must have one broker with the settings of [`super::BrokerConfig::new`]. The variable
/// `OGIVE_APPLICATIONS` narrows the run to some names, separated by commas.
pub fn check_applications(java: &Java) {
    check_applications_except(java, &[]);
}

/// As [`check_applications`], without the applications of these names.
pub fn check_applications_except(java: &Java, left_out: &[&str]) {
    let mut names: Vec<String> = java.call(json!({ "tool": "applications" }));
    if let Ok(chosen) = env::var("OGIVE_APPLICATIONS") {
        names = chosen.split(',').map(|name| name.trim().to_owned()).collect();
    }
    names.retain(|name| !left_out.contains(&name.as_str()));
    let failures: String = thread::scope(|scope| {
        let runs: Vec<_> = names.iter().map(|name| scope.spawn(move || run(java, name))).collect();
        runs.into_iter().filter_map(|run| run.join().expect("call the JVM").err()).collect()
    });
    assert!(failures.is_empty(), "applications failed on {java:?}:\n{failures}");
}

fn run(java: &Java, name: &str) -> Result<(), String> {
    let start = Instant::now();
    let result = java.try_open::<IgnoredAny>(json!({ "tool": "application", "name": name }));
    println!("{name}: {} after {:.1?}", if result.is_ok() { "ok" } else { "FAILED" }, start.elapsed());
    result.map(drop).map_err(|error| format!("\n{name}: {error}"))
}
