use std::time::{Duration, Instant};

use ogive_tokio::admin::NewTopic;
use ogive_tokio::{Admin, AdminConfig};

use super::{Controller, Host, Load, Member, Program, SetState};
use crate::apache::{BrokerConfig, eventually, scratch_dir};
use crate::runtimes::block_on_tokio;

/// Brokers that share a `brokerName`, and whose master waits for all that are in sync.
#[derive(Debug)]
pub struct ReplicaSet<'a> {
    /// The settings of the members that are added from now on.
    pub config: BrokerConfig,
    /// In the order in which they were added.
    pub members: Vec<Member>,
    controller: &'a Controller,
    namesrv: String,
    name: String,
}

/// What happens to a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// SIGKILL. The controller sees its connection close.
    Kill,
    /// SIGSTOP. The controller has to wait for its heartbeats to time out.
    Freeze,
}

/// A master's fault, which the set has got over.
#[derive(Debug)]
pub struct Outage {
    /// From the fault until a send that began after it was acknowledged.
    pub duration: Duration,
    fault: Fault,
    member: usize,
}

impl<'a> ReplicaSet<'a> {
    /// A set with no members yet. It is the only one in its cluster, which has the same name.
    pub fn new(controller: &'a Controller, namesrv: &str, name: &str) -> Self {
        let config = BrokerConfig::new()
            .set("brokerClusterName", name)
            .set("brokerName", name)
            .set("enableControllerMode", true)
            .set("controllerAddr", controller.address())
            .set("allAckInSyncStateSet", true)
            .set("slaveReadEnable", true)
            // A topic that a failover has lost must stay lost.
            .set("autoCreateTopicEnable", false)
            .set("diskSpaceWarningLevelRatio", 100)
            .set("cleanFileForciblyEnable", false);
        Self { config, members: Vec::new(), controller, namesrv: namesrv.to_owned(), name: name.to_owned() }
    }

    /// Starts a broker, and waits until it is in sync. The first becomes the master.
    pub fn add(&mut self, program: Program, host: Host) {
        self.members.push(Member::start(program, host, &self.namesrv, self.config.clone().data_dir(scratch_dir())));
        self.wait_until_whole();
    }

    /// Its `brokerName`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name server at which it registers.
    pub fn namesrv(&self) -> &str {
        &self.namesrv
    }

    /// What the controller has on record now.
    pub fn state(&self) -> SetState {
        self.controller.state(&self.name)
    }

    /// The member that the controller takes for the master, once there is one.
    pub fn master(&self) -> &Member {
        &self.members[self.master_index()]
    }

    /// The place of that member in [`Self::members`].
    pub fn master_index(&self) -> usize {
        let address = eventually("a master", || self.state().master_address);
        self.members.iter().position(|member| member.address() == address).expect("the master is a member")
    }

    /// Waits until there is a master, and every member is in the sync-state set.
    pub fn wait_until_whole(&self) -> SetState {
        let is_whole =
            |state: &SetState| state.master_address.is_some() && state.in_sync_replicas.len() == self.members.len();
        eventually("every member to be in sync", || Some(self.state()).filter(is_whole))
    }

    /// Creates a topic on the master, once that has registered.
    pub fn create_topic(&self, topic: NewTopic) {
        let admin = block_on_tokio(Admin::start(AdminConfig::new(&*self.namesrv))).expect("start an admin client");
        let topic = topic.cluster(&*self.name);
        eventually("the topic to be created", || block_on_tokio(admin.create_topic(topic.clone())).ok());
    }

    /// Kills or freezes the master of a whole set, and waits until `load` gets through again.
    pub fn fail_master(&mut self, fault: Fault, load: &Load) -> Outage {
        self.wait_until_whole();
        let member = self.master_index();
        let process = &mut self.members[member].process;
        let started = Instant::now();
        match fault {
            Fault::Kill => process.kill(),
            Fault::Freeze => process.freeze(),
        }
        Outage { duration: load.wait_for_acknowledgement(load.mark()) - started, fault, member }
    }

    /// Starts the old master again, or lets it go on. Returns how long it takes to be in sync.
    pub fn recover(&mut self, outage: &Outage) -> Duration {
        let (member, started) = (&mut self.members[outage.member], Instant::now());
        match outage.fault {
            Fault::Kill => member.restart(),
            Fault::Freeze => member.process.thaw(),
        }
        self.wait_until_whole();
        started.elapsed()
    }
}
