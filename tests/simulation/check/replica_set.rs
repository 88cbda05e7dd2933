//! What a replica set under a controller promises, whichever member is its master.
//!
//! To the other checkers the set is one broker with one [`Log`], under the node of its first member. That log is read
//! from the disk of the master with the highest epoch. Whatever a deposed master or a slave answers is checked against
//! it too. When a member takes over, what its disk lacks is cut, and there must have been no promise about that.

use std::collections::BTreeMap;

use ogive_sim::network::NodeId;
use ogive_store::disk::Disk;

use super::Checker;
use super::log::{Log, LogFiles, Promise, Stored};

pub(super) struct ReplicaSet {
    /// The node that the set's log is kept under.
    name: NodeId,
    members: BTreeMap<NodeId, Member>,
    /// The master with the highest epoch so far, unless it has stopped or resigned.
    master: Option<NodeId>,
    master_epoch: u32,
    /// The highest confirm offset that any member has had.
    confirmed: u64,
    /// The controller's master epoch, and the size of its sync-state set.
    at_controller: (u32, usize),
    created: Vec<Created>,
}

struct Member {
    files: LogFiles,
    /// `None` unless it runs.
    state: Option<MemberState>,
}

/// What a member tells its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemberState {
    pub(crate) is_master: bool,
    pub(crate) master_epoch: u32,
    pub(crate) confirm_offset: u64,
}

/// What an operator was told has been created.
#[derive(Debug)]
pub(crate) enum Created {
    Topic(String),
    Group(String),
}

/// What the programs tell.
impl Checker {
    /// Adds a member to the set whose log is kept under `name`.
    pub(crate) fn add_member(&mut self, name: NodeId, member: NodeId, files: LogFiles) {
        let set = self.replica_set.get_or_insert_with(|| ReplicaSet {
            name,
            members: BTreeMap::new(),
            master: None,
            master_epoch: 0,
            confirmed: 0,
            at_controller: (0, 0),
            created: Vec::new(),
        });
        set.members.insert(member, Member { files, state: None });
    }

    pub(crate) fn controller_holds(&mut self, master_epoch: u32, set_size: usize) {
        self.set_mut().at_controller = (master_epoch, set_size);
    }

    pub(crate) fn created(&mut self, created: Created) {
        self.report.trace(format_args!("has created {created:?}"));
        self.report.count("failover: topics and groups created");
        self.set_mut().created.push(created);
    }

    /// Takes a member's state, before any write or frame that follows from it. `None` says that its process is gone.
    pub(crate) fn note_member(&mut self, member: NodeId, state: Option<MemberState>) {
        let set = self.set_mut();
        let before = std::mem::replace(&mut set.members.get_mut(&member).expect("it is a member").state, state);
        if before == state {
            return;
        }
        match state.filter(|state| state.is_master).map(|state| state.master_epoch) {
            Some(epoch) if epoch > set.master_epoch || epoch == set.master_epoch && set.master.is_none() => {
                self.take_over(member, epoch);
            }
            Some(epoch) => {
                let is_alone = epoch < set.master_epoch || set.master == Some(member);
                assert!(is_alone, "one master: epoch {epoch} has two");
            }
            None => set.master = set.master.filter(|&master| master != member),
        }
        if let Some(state) = state {
            let checked_to = before.map_or(0, |before| before.confirm_offset);
            self.check_agreement(member, checked_to, state.confirm_offset);
        }
    }

    /// The master with the highest epoch, while it serves.
    pub(crate) fn master(&self) -> Option<NodeId> {
        self.replica_set.as_ref()?.master
    }

    /// Whether every member runs, knows the newest epoch, is in the sync-state set and has all that is confirmed.
    pub(crate) fn is_set_whole(&self) -> bool {
        self.replica_set.as_ref().is_some_and(|set| set.still_to_join(&self.logs[&set.name], set.confirmed).is_none())
    }

    /// Checks what the last master has left on its disk, once all have stopped.
    pub(crate) fn check_last_master(&mut self) {
        let Some(set) = &self.replica_set else { return };
        let files = &self.logs[&set.name].settings.files;
        for created in &set.created {
            let (document, table, name) = match created {
                Created::Topic(name) => ("topics.json", "topicConfigTable", name),
                Created::Group(name) => ("subscriptionGroup.json", "subscriptionGroupTable", name),
            };
            assert!(!read_document(files, document)[table][name].is_null(), "lost: {created:?} was acknowledged");
        }
        self.cut_to_disk();
    }
}

impl Checker {
    /// The node that the log of the broker on `node` is kept under.
    pub(super) fn broker_of(&self, node: NodeId) -> NodeId {
        self.replica_set.as_ref().filter(|set| set.members.contains_key(&node)).map_or(node, |set| set.name)
    }

    /// Whether what the broker on `node` writes is what its log holds.
    pub(super) fn writes_log(&self, node: NodeId) -> bool {
        self.replica_set.as_ref().is_none_or(|set| set.master == Some(node))
    }

    /// In the end, every member is in the set and has the whole log.
    pub(super) fn still_to_join(&self) -> Option<String> {
        let set = self.replica_set.as_ref()?;
        set.still_to_join(&self.logs[&set.name], u64::MAX)
    }

    fn set_mut(&mut self) -> &mut ReplicaSet {
        self.replica_set.as_mut().expect("the run has a replica set")
    }

    fn take_over(&mut self, member: NodeId, epoch: u32) {
        self.report.trace(format_args!("takes over in epoch {epoch}"));
        let set = self.set_mut();
        let (name, files, is_first) = (set.name, set.members[&member].files.clone(), set.master_epoch == 0);
        set.master = Some(member);
        set.master_epoch = epoch;
        let log = self.log_mut(name);
        log.settings.files = files;
        if !is_first {
            log.may_repeat_delays = true;
            log.has_changed_master = true;
            self.report.count("failover: new masters");
        }
        self.cut_to_disk();
        self.read_log(member);
    }

    fn cut_to_disk(&mut self) {
        let &mut ReplicaSet { name, confirmed, .. } = self.set_mut();
        let log = self.logs.get_mut(&name).expect("the set has a log");
        let kept_count = log.records.iter().take_while(|stored| log.settings.files.holds(stored)).count();
        let cut = log.records.split_off(kept_count);
        if let Some(seen) = cut.iter().find(|it| it.is_served || it.deliveries.has_any()) {
            panic!("seen and cut: the master lacks {}, which a consumer has had", **seen);
        }
        if let Some(acknowledged) = cut.iter().find(|it| it.promise > Promise::Nothing) {
            panic!("lost: the master lacks {}, which was acknowledged", **acknowledged);
        }
        for stored in cut {
            assert!(confirmed < stored.end(), "logs agree: the master lacks {}, which was confirmed", *stored);
            self.report.trace(format_args!("does not have {}", *stored));
            self.report.count("failover: records cut without a promise");
        }
    }

    /// A member's disk holds the set's log as far as its confirm offset, which has risen from `checked_to`.
    fn check_agreement(&mut self, member: NodeId, checked_to: u64, confirm_offset: u64) {
        let set = self.replica_set.as_mut().expect("the run has a replica set");
        let (log, files) = (&self.logs[&set.name], &set.members[&member].files);
        let is_new = |stored: &&Stored| checked_to < stored.end() && stored.end() <= confirm_offset;
        for stored in log.records.iter().filter(is_new) {
            assert!(files.holds(stored), "logs agree: {} differs below the confirm offset {confirm_offset}", **stored);
            self.report.count("failover: confirmed records compared");
        }
        let beyond = files.next_record(log.records.last().map_or(0, |last| last.end()));
        if let Some(record) = beyond.filter(|record| record.end() <= confirm_offset) {
            panic!("logs agree: {record} is below the confirm offset {confirm_offset}, but the master lacks it");
        }
        set.confirmed = set.confirmed.max(confirm_offset);
    }
}

impl ReplicaSet {
    /// What keeps it from being whole, with the log up to `offset` on every member.
    fn still_to_join(&self, log: &Log, offset: u64) -> Option<String> {
        if self.master.is_none() || self.at_controller != (self.master_epoch, self.members.len()) {
            return Some(format!("a master with every member in its set, at epoch and size {:?}", self.at_controller));
        }
        let last = log.records.iter().rfind(|stored| stored.end() <= offset);
        let (node, member) = self.members.iter().find(|(_, member)| {
            member.state.is_none_or(|state| state.master_epoch != self.master_epoch)
                || last.is_some_and(|last| !member.files.holds(last))
        })?;
        Some(format!("member-{} to catch up from {:?}", node.index(), member.state))
    }
}

fn read_document(files: &LogFiles, name: &str) -> serde_json::Value {
    let file = files.disk.open(&files.folder.with_file_name("config").join(name)).expect("a broker has saved it");
    let mut content = vec![0; file.size().expect("a fake file has a size") as usize];
    file.read(0, &mut content).expect("a sound disk can be read");
    serde_json::from_slice(&content).expect("a document is JSON")
}
