//! A loaded set of two under Apache's controller, whose master is killed, frozen or relieved again and again.

use std::fmt;
use std::time::Duration;

use ogive_tests::failover::{self, Controller, Fault, Host, Program, ReplicaSet};
use ogive_tests::system::ogive;

use crate::load::{Load, Vendor};
use crate::sleep_up_to;

const HANDOVER_COUNT: usize = 5;

pub(crate) fn run(quick: bool) -> String {
    let controller = Controller::start(Host::LOOPBACK, "");
    let mut set = start_set(&controller, [Host::LOOPBACK; 2]);
    let loads = Loads::start(&set);

    for _ in 0..HANDOVER_COUNT {
        hand_over(&set, &controller);
        loads.timed.wait_for_acknowledgement(loads.timed.mark());
        sleep_up_to(Duration::from_secs(2));
    }
    let failed = loads.timed.failure_count();

    let mut after_kill = Times::new("sends resume after a kill", 1);
    let mut after_freeze = Times::new("after a freeze", 11);
    let mut rejoining = Times::new("the old master is in sync again", 2);
    for round in 1..=if quick { 4 } else { 50 } {
        let is_freeze = round % 10 == 3;
        let (fault, times) =
            if is_freeze { (Fault::Freeze, &mut after_freeze) } else { (Fault::Kill, &mut after_kill) };
        // The controller looks for silent brokers every 5 s, and a fault must meet every part of that period.
        sleep_up_to(Duration::from_secs(if is_freeze { 5 } else { 3 }));
        let outage = set.fail_master(fault, &loads.timed);
        let until_in_sync = set.recover(&outage);
        eprintln!("{round}: {fault:?}, {:.2?} without sends, in sync after {until_in_sync:.2?}", outage.duration);
        times.add(outage.duration);
        rejoining.add(until_in_sync);
    }

    let counts = loads.check(&set);
    format!("{after_kill}; {after_freeze}; {rejoining}; {failed} sends failed in {HANDOVER_COUNT} handovers; {counts}")
}

/// Ogive's brokers with the default timeouts, and with log files so small that a cut may span several.
pub(crate) fn start_set(controller: &Controller, hosts: [Host; 2]) -> ReplicaSet<'_> {
    let mut set = ReplicaSet::new(controller, controller.namesrv(), "broker-a");
    set.config = set
        .config
        .set("mappedFileSizeCommitLog", 1 << 20)
        // For the consumer's retry topic.
        .set("autoCreateTopicEnable", true)
        // Each new master asks about the open transactions, perhaps before the producer has found it.
        .set("transactionCheckMax", 1000);
    hosts.into_iter().for_each(|host| set.add(Program::Ogive(ogive), host));
    set
}

fn hand_over(set: &ReplicaSet<'_>, controller: &Controller) {
    set.wait_until_whole();
    let mut command = ogive();
    command.args(["cluster", "handover", set.name(), "-n", set.namesrv(), "--controller", controller.address()]);
    let output = command.output().expect("run ogive");
    assert!(output.status.success(), "{output:?}");
}

pub(crate) struct Loads {
    /// Plain sends from a producer with default settings.
    pub(crate) timed: failover::Load,
    /// Every kind of message, and a consumer.
    varied: Load,
}

impl Loads {
    pub(crate) fn start(set: &ReplicaSet<'_>) -> Self {
        let timed = failover::Load::start(set, "timed", 2000, |config| config);
        Self { timed, varied: Load::start(Vendor::Ogive, set.namesrv(), 500) }
    }

    /// Ends both loads, and panics unless all that was acknowledged is there. Returns the counts.
    pub(crate) fn check(mut self, set: &ReplicaSet<'_>) -> String {
        let outcome = self.timed.finish();
        let lost: usize = set.members.iter().map(|member| outcome.lost_on(member.address())).sum();
        let counts = format!("{} acknowledged, {lost} lost", outcome.acknowledged_count());
        assert!(lost == 0, "{counts}");
        eprintln!("{counts}");

        let varied = self.varied.drain();
        self.varied.read_back();
        format!("{counts}; of every kind, {varied}, none lost")
    }
}

/// The times that one thing took, beside the most that it should.
struct Times {
    what: &'static str,
    bar: Duration,
    sorted: Vec<Duration>,
}

impl Times {
    fn new(what: &'static str, bar_seconds: u64) -> Self {
        Self { what, bar: Duration::from_secs(bar_seconds), sorted: Vec::new() }
    }

    fn add(&mut self, time: Duration) {
        self.sorted.push(time);
        self.sorted.sort();
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, bar, sorted } = self;
        let count = sorted.len();
        let [least, median, most] = [0, count / 2, count - 1].map(|index| sorted[index].as_secs_f64());
        let within = sorted.partition_point(|time| time <= bar);
        write!(f, "{what} in {median:.2} s ({least:.2} to {most:.2}, {within} of {count} within {bar:?})")
    }
}
