use std::fs;
use std::process::Command;

use super::Host;
use crate::ServerSetup;
use crate::apache::{BrokerConfig, Port, Process, Version};

/// The kind of a broker, with the command that runs it.
#[derive(Clone, Copy, Debug)]
pub enum Program {
    /// The command is `ogive`, without arguments.
    Ogive(fn() -> Command),
    /// The command is Apache's broker, without arguments.
    Apache(fn() -> Command),
}

impl Program {
    /// Apache's broker, tuned for a quick start.
    pub const APACHE: Self = Self::Apache(|| Version::V5.command("broker"));
}

/// One broker of a replica set. When it is dropped, it is killed and its data is deleted.
#[derive(Debug)]
pub struct Member {
    /// The running broker, or the one that was last killed.
    pub process: Process,
    name: String,
    command: Command,
    address: String,
    config: BrokerConfig,
    _port: Port,
}

impl Member {
    pub(super) fn start(program: Program, host: Host, namesrv: &str, config: BrokerConfig) -> Self {
        let port = Port::reserve();
        let config = ["bindAddress", "brokerIP1", "brokerIP2"]
            .into_iter()
            .fold(config, |config, key| config.set(key, host.ip))
            .set("namesrvAddr", namesrv)
            .set("listenPort", port.number())
            .set("haListenPort", port.number() + 1);
        let (vendor, mut command, arguments) = match program {
            Program::Ogive(ogive) => ("Ogive", ogive(), &["serve", "--no-grpc", "--namesrv", namesrv, "--config"][..]),
            Program::Apache(broker) => ("Apache", broker(), &["-c"][..]),
        };
        command.args(arguments).arg(config.save());
        let (command, address) = (host.enter(command), host.address(&port));
        let name = format!("{vendor}'s broker at {address}");
        let mut process = Process::spawn(&name, &command);
        process.wait_for_output(if let Program::Ogive(_) = program { ServerSetup::READY } else { "boot success" });
        Self { process, name, command, address, config, _port: port }
    }

    /// Its `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Kills it if it runs, and starts it again with the same port and data. This does not wait.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&self.name, &self.command);
    }
}

impl Drop for Member {
    /// A benchmark writes gigabytes, which its next run should not find on the disk.
    fn drop(&mut self) {
        self.process.kill();
        drop(fs::remove_dir_all(self.config.data()));
    }
}
