//! A loaded set of two under Apache's controller, whose master is cut off while its clients still reach it.

use std::time::{Duration, Instant};

use ogive_tests::apache::eventually;
use ogive_tests::failover::{Controller, Host, ReplicaSet};

use crate::failover::{Loads, start_set};
use crate::network::Network;
use crate::sleep_up_to;

pub(crate) fn run(quick: bool) -> String {
    let mut network = Network::enter();
    let controller_host = network.add_host();
    let hosts = [network.add_host(), network.add_host()];
    let controller = Controller::start(controller_host, "");
    let set = start_set(&controller, hosts);
    let loads = Loads::start(&set);

    let mut results = Vec::new();
    for _ in 0..if quick { 1 } else { 2 } {
        let master = set.master_index();
        let times = cut_off(&network, &set, &loads, hosts[master], &[hosts[1 - master], controller_host]);
        assert_ne!(set.master_index(), master, "a master that was cut off has acknowledged a send");
        results.push(format!("master cut off from slave and controller: {times}"));

        let master = set.master_index();
        let times = cut_off(&network, &set, &loads, hosts[master], &[hosts[1 - master]]);
        assert_eq!(set.master_index(), master, "a master that reached the controller has lost its role");
        results.push(format!("from the slave alone: {times}"));
    }
    format!("{}; {}", results.join("; "), loads.check(&set))
}

/// Keeps `master` from the `others` until sends get through without one of the two brokers. Returns the times.
fn cut_off(network: &Network, set: &ReplicaSet<'_>, loads: &Loads, master: Host, others: &[Host]) -> String {
    sleep_up_to(Duration::from_secs(5));
    let without_sends = network.cut(master, others, || {
        let (started, mark) = (Instant::now(), loads.timed.mark());
        // The last moment at which the controller is known to have had both brokers in the set.
        let mut both_until = started;
        eventually("the set to shrink", || {
            let asked_at = Instant::now();
            let has_both = set.state().in_sync_replicas.len() == 2;
            if has_both {
                both_until = asked_at;
            }
            (!has_both).then_some(())
        });
        let acknowledged_at = loads.timed.wait_for_acknowledgement(mark);
        assert!(acknowledged_at > both_until, "a send was acknowledged that a member of the set could not have");
        sleep_up_to(Duration::from_secs(2));
        acknowledged_at - started
    });
    let healed = Instant::now();
    set.wait_until_whole();
    let times = format!("sends resume in {without_sends:.2?}, in sync again in {:.2?}", healed.elapsed());
    eprintln!("{times}");
    times
}
