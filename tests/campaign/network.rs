//! Hosts in network namespaces, which need no privileges and leave nothing behind.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use ogive_tests::apache::Process;
use ogive_tests::failover::Host;

/// Set once this program runs in its own namespaces.
const INSIDE: &str = "CAMPAIGN_HAS_OWN_NETWORK";

/// A network of its own, in which this process routes between the hosts and reaches them all.
pub(crate) struct Network {
    /// For each host, a process that does nothing but keep its namespace.
    holders: Vec<Process>,
}

impl Network {
    /// Starts this program anew in a namespace that has no way out, unless it already runs in one.
    pub(crate) fn enter() -> Self {
        if env::var_os(INSIDE).is_none() {
            let mut unshare = Command::new("unshare");
            unshare.args(["--user", "--map-root-user", "--net"]).args(env::args_os()).env(INSIDE, "1");
            panic!("cannot run unshare: {}", unshare.exec());
        }
        ip(Host::LOOPBACK, "link set lo up");
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").expect("route between the hosts");
        Self { holders: Vec::new() }
    }

    pub(crate) fn add_host(&mut self) -> Host {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo is there && exec sleep infinity"]);
        let mut holder = Process::spawn("unshare", &unshare);
        holder.wait_for_output("is there");

        let subnet = self.holders.len() as u8;
        let host = Host { ip: Ipv4Addr::new(10, 0, subnet, 2), namespace_of: Some(holder.id()) };
        let (router, link) = (Ipv4Addr::new(10, 0, subnet, 1), format!("host{subnet}"));
        ip(Host::LOOPBACK, &format!("link add {link} type veth peer name eth0 netns {}", holder.id()));
        ip(Host::LOOPBACK, &format!("address add {router}/24 dev {link}"));
        ip(Host::LOOPBACK, &format!("link set {link} up"));
        ip(host, &format!("address add {}/24 dev eth0", host.ip));
        ip(host, "link set lo up");
        ip(host, "link set eth0 up");
        ip(host, &format!("route add default via {router}"));
        self.holders.push(holder);
        host
    }

    /// While `meanwhile` runs, every packet between `host` and the `others` is dropped in silence.
    pub(crate) fn cut<T>(&self, host: Host, others: &[Host], meanwhile: impl FnOnce() -> T) -> T {
        let change_rules = |verb| {
            for (from, to) in others.iter().flat_map(|other| [(host.ip, other.ip), (other.ip, host.ip)]) {
                ip(Host::LOOPBACK, &format!("rule {verb} from {from} to {to} blackhole"));
            }
        };
        change_rules("add");
        let result = meanwhile();
        change_rules("delete");
        result
    }
}

fn ip(host: Host, arguments: &str) {
    let mut command = Command::new("ip");
    command.args(arguments.split(' '));
    let output = host.enter(command).output().expect("run ip, of iproute2");
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}
