use std::net::Ipv4Addr;
use std::process::Command;

use crate::apache::Port;

/// Where a server runs: on loopback, or in a network namespace that the caller has set up.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The address that its servers listen on and advertise.
    pub ip: Ipv4Addr,
    /// The id of a process in its network namespace, unless that is ours.
    pub namespace_of: Option<u32>,
}

impl Host {
    /// This machine.
    pub const LOOPBACK: Self = Self { ip: Ipv4Addr::LOCALHOST, namespace_of: None };

    /// A command that runs `command` on this host.
    pub fn enter(self, command: Command) -> Command {
        let Some(process_id) = self.namespace_of else { return command };
        let mut inside = Command::new("nsenter");
        inside.arg(format!("--net=/proc/{process_id}/ns/net")).arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => inside.env(name, value),
                None => inside.env_remove(name),
            };
        }
        inside
    }

    pub(super) fn address(self, port: &Port) -> String {
        format!("{}:{}", self.ip, port.number())
    }
}
