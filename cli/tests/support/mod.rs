//! The command as a child process.

use std::process::Command;

/// The command, unaffected by the environment of whoever runs the tests.
pub(crate) fn ogive() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ogive"));
    command
        .env_remove("NAMESRV_ADDR")
        .env_remove("OGIVE_NAMESPACE")
        .env("OGIVE_LOG", "info")
        .env("RUST_BACKTRACE", "0");
    command
}
