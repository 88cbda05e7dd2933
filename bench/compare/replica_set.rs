//! A master that answers a send only once its slave has it, under Apache's controller.

use std::thread;
use std::time::Duration;

use ogive_tests::apache::{Process, Version, unique_name};
use ogive_tests::failover::{Controller, Host, Program, ReplicaSet};
use ogive_tests::system::ogive;
use ogive_tokio::admin::NewTopic;

use crate::client::{Blast, Client};
use crate::runs::{Plan, Sample};
use crate::server::{Vendor, java};
use crate::table::{Bar, Row};
use crate::workload::JVM_WARM_SECONDS;
use crate::{TOPIC, system};

const SECONDS: u32 = 3;
/// Replication keeps Apache's broker gaining speed for longer than a lone one.
const WARM_SECONDS: u32 = 90;
const HOUR_MS: u32 = 3_600_000;

/// Apache's set stays up, and is frozen between its runs. Ogive's is started anew for each run, because its data would
/// soon fill the disk.
pub(crate) fn measure(plan: Plan) -> Vec<Row> {
    let controller = Controller::start(Host::LOOPBACK, "");
    let apache = (!plan.alone).then(|| {
        let set = start(&controller, Program::Apache(|| java(Version::V5, "broker")));
        blast(&set, Blast::USUAL, if plan.quick { JVM_WARM_SECONDS } else { WARM_SECONDS });
        signal(&set, Process::freeze);
        set
    });
    let run = |vendor, load| match apache.as_ref().filter(|_| vendor != Vendor::Ogive) {
        Some(set) => {
            signal(set, Process::thaw);
            // It first works off what fell due while it was frozen.
            thread::sleep(Duration::from_secs(1));
            let sample = blast(set, load, SECONDS);
            signal(set, Process::freeze);
            sample
        }
        None => {
            let set = start(&controller, Program::Ogive(ogive));
            blast(&set, Blast { count: Some(50_000), ..Blast::USUAL }, SECONDS);
            blast(&set, load, SECONDS)
        }
    };

    let vendors = if plan.alone { &[Vendor::Ogive][..] } else { &[Vendor::Ogive, Vendor::Apache(Version::V5)] };
    let rows = [
        ("A set of two that waits for both, per second", Blast::USUAL, Bar::Faster(4.0)),
        ("That set, one send at a time, per second", Blast { in_flight: 1, ..Blast::USUAL }, Bar::None),
    ];
    let row = |(name, load, bar)| Row::new(name, "per_second", bar, &plan.interleave(vendors, |&it| run(it, load)));
    rows.map(row).into()
}

fn start(controller: &Controller, program: Program) -> ReplicaSet<'_> {
    let mut set = ReplicaSet::new(controller, controller.namesrv(), &unique_name("set"));
    // The defaults, in place of the settings for tests.
    set.config = set
        .config
        .set("mappedFileSizeCommitLog", 1 << 30)
        .set("mappedFileSizeConsumeQueue", 6_000_000)
        .set("slaveReadEnable", false);
    // A set that was frozen must go on as it was.
    for key in ["controllerHeartBeatTimeoutMills", "haHousekeepingInterval", "haMaxTimeSlaveNotCatchup"] {
        set.config = set.config.set(key, HOUR_MS);
    }
    set.add(program, Host::LOOPBACK);
    set.add(program, Host::LOOPBACK);
    set.create_topic(NewTopic::new(TOPIC).queue_count(4));
    set
}

fn blast(set: &ReplicaSet<'_>, blast: Blast, seconds: u32) -> Sample {
    system::sync_disk();
    let before = set.wait_until_whole();
    let sample = Client::Blast(blast).run(set.master().address(), seconds);
    // A master that is alone in its set waits for nobody.
    assert_eq!(set.state(), before, "the set has changed during a run");
    sample
}

fn signal(set: &ReplicaSet<'_>, send: fn(&Process)) {
    set.members.iter().for_each(|member| send(&member.process));
}
