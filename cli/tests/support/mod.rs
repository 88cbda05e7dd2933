//! `ogive serve` as a child process.

use std::process::Command;

use ogive_tests::apache::{BrokerConfig, Port, Process};

/// The command, unaffected by the environment of whoever runs the tests.
pub(crate) fn ogive() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ogive"));
    command.env_remove("NAMESRV_ADDR").env("OGIVE_LOG", "info").env("RUST_BACKTRACE", "0");
    command
}

/// Ports and a data directory, on which a server can be started again and again.
pub(crate) struct Site {
    pub(crate) config: BrokerConfig,
    broker: Port,
    name_server: Port,
}

impl Site {
    pub(crate) fn new() -> Self {
        let config = BrokerConfig::new().set("diskSpaceWarningLevelRatio", 100).set("cleanFileForciblyEnable", false);
        Self { config, broker: Port::reserve(), name_server: Port::reserve() }
    }

    pub(crate) fn namesrv(&self) -> String {
        self.name_server.address()
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = ogive();
        command.args(["serve", "--port", &self.broker.number().to_string()]);
        command
            .args(["--namesrv-port", &self.name_server.number().to_string()])
            .arg("--config")
            .arg(self.config.save());
        command
    }

    pub(crate) fn serve(&self, arguments: &[&str]) -> Process {
        let mut server = Process::spawn("ogive serve", self.command().args(arguments));
        server.wait_for_output("ready");
        server
    }
}
