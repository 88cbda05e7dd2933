//! The command as a child process.

use std::process::Command;

/// The command, unaffected by the environment of whoever runs the tests.
pub(crate) fn ogive() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ogive"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("OGIVE_")) {
        command.env_remove(name);
    }
    command.env_remove("NAMESRV_ADDR").env("OGIVE_LOG", "info").env("RUST_BACKTRACE", "0");
    // Servers that run side by side would compete for the default port.
    command.env("OGIVE_NO_GRPC", "true");
    command
}
