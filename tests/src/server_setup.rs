//! `ogive serve` as a child process.

use std::process::{Command, Output};

use crate::apache::{BrokerConfig, Port, Process};

/// Ports and a data directory, on which a server can be started again and again.
#[derive(Debug)]
pub struct ServerSetup {
    /// The settings of the next start. At first they pay no heed to how full the disk is.
    pub config: BrokerConfig,
    ogive: fn() -> Command,
    broker: Port,
    name_server: Port,
}

impl ServerSetup {
    /// What only the line that says `ready` has.
    pub const READY: &str = " ready ";

    /// A setup for the binary that `ogive` runs.
    pub fn new(ogive: fn() -> Command) -> Self {
        let config = BrokerConfig::new().set("diskSpaceWarningLevelRatio", 100).set("cleanFileForciblyEnable", false);
        Self { config, ogive, broker: Port::reserve(), name_server: Port::reserve() }
    }

    /// The address of the name server.
    pub fn namesrv(&self) -> String {
        self.name_server.address()
    }

    /// The address of the broker.
    pub fn broker(&self) -> String {
        self.broker.address()
    }

    /// The command that serves here.
    pub fn command(&self) -> Command {
        let mut command = (self.ogive)();
        command.args(["serve", "--port", &self.broker.number().to_string()]);
        command.args(["--namesrv-port", &self.name_server.number().to_string()]);
        command.arg("--config").arg(self.config.save());
        // Servers that run side by side would compete for the default port. `--grpc-port` wins over this.
        command.env("OGIVE_NO_GRPC", "true");
        // A small machine would otherwise test only a server with one thread.
        command.env("OGIVE_THREADS", "3");
        command
    }

    /// Starts a server, and waits until it is ready.
    pub fn serve(&self, arguments: &[&str]) -> Process {
        let mut server = Process::spawn("ogive serve", self.command().args(arguments));
        server.wait_for_output(Self::READY);
        server
    }

    /// Runs `ogive store` with these arguments on the data directory.
    pub fn store(&self, arguments: &[&str]) -> Output {
        let mut command = (self.ogive)();
        command.arg("store").args(arguments).arg("--config").arg(self.config.save()).arg(self.config.data());
        command.output().expect("run ogive store")
    }
}
