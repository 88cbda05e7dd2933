//! The command, as a user runs it.

mod bench;
mod consume;
mod decode;
mod grpc;
mod messages;
mod monitoring;
mod namesrv;
mod process;
mod send;
mod serve;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod variables;

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

/// What a finished command left.
#[derive(Debug)]
struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, message: &str) {
        assert!(self.status == status && self.stderr.contains(message), "{self:?}");
    }
}

fn run(arguments: &[&str], input: &[u8]) -> Run {
    let mut command = support::ogive();
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The command may rightly stop before it has read everything.
        scope.spawn(move || drop(stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[test]
fn wrong_usage_exits_with_2() {
    run(&["send", "-t", "T"], b"").assert_fails(2, "required");
    run(&["serve", "--memory", "--data", "x"], b"").assert_fails(2, "cannot be used with");
    run(&["bench", "-t", "T", "--in-flight", "0"], b"").assert_fails(2, "--in-flight");
}

#[test]
fn completions_cover_the_flags() {
    assert!(run(&["completions", "bash"], b"").stdout.contains("--namesrv-port"));
}
