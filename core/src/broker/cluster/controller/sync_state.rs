//! A master's judgement of its slaves: who belongs in the sync-state set, and how much of the log is confirmed.
//!
//! The controller may elect any member of the set. So the master waits for every slave that is a member, or that the
//! controller may have made one. That is also all that stops a deposed master: the controller no longer lets it shrink
//! its set, and the new master no longer copies its log.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use crate::Instant;
use crate::broker::config::ControllerConfig;
use crate::replication::Replica;

/// A slave outside the set is waited for once it is no further behind than this. Under load it would otherwise never be
/// seen to have all that is confirmed.
const JOIN_TIME_BEHIND: Duration = Duration::from_millis(500);

pub(super) struct SyncState {
    own_id: u64,
    /// The set as the controller last gave it.
    members: BTreeSet<u64>,
    /// A set that was sent to the controller, which may have taken it.
    proposal: Option<BTreeSet<u64>>,
    /// How many proposals in a row the controller has refused, because it takes one of their brokers for dead.
    refusal_count: usize,
    /// The connected slaves.
    slaves: BTreeMap<u64, Progress>,
    /// Every broker that may be elected has the log up to here.
    replicated: u64,
    confirm_offset: u64,
}

struct Progress {
    is_learner: bool,
    stored: u64,
    /// The latest time at which the log held nothing that the slave lacks now.
    caught_up_at: Option<Instant>,
    /// Where the log ended at some later time.
    target: (u64, Instant),
}

impl SyncState {
    /// The state of a master that has just begun, alone in its set.
    pub(super) fn new(own_id: u64, log_end: u64) -> Self {
        Self {
            own_id,
            members: [own_id].into(),
            proposal: None,
            refusal_count: 0,
            slaves: BTreeMap::new(),
            replicated: log_end,
            confirm_offset: log_end,
        }
    }

    /// Takes the slaves' positions, and returns the confirm offset.
    pub(super) fn update<I: Iterator<Item = Replica>>(
        &mut self,
        now: Instant,
        config: &ControllerConfig,
        log_end: u64,
        replicas: impl Fn() -> I,
    ) -> u64 {
        self.slaves.retain(|&id, _| replicas().any(|replica| replica.id == id));
        for Replica { id, is_learner, stored, .. } in replicas().filter(|replica| replica.id != self.own_id) {
            let new = Progress { is_learner, stored, caught_up_at: None, target: (log_end, now) };
            self.slaves.entry(id).or_insert(new).advance(now, log_end, stored);
        }

        let joining = self.slaves.iter().filter(|(_, slave)| slave.is_within(now, JOIN_TIME_BEHIND)).map(|(id, _)| id);
        let awaited = self.members.iter().chain(self.proposal.iter().flatten()).chain(joining);
        let stored = |id: &u64| self.slaves.get(id).map_or(0, |slave| slave.stored);
        let least = awaited.filter(|&&id| id != self.own_id).map(stored).fold(log_end, u64::min);
        self.replicated = self.replicated.max(least);

        if self.members.len() >= config.min_member_count as usize {
            let reached = if config.waits_for_all { self.replicated } else { self.copied(config, log_end) };
            self.confirm_offset = self.confirm_offset.max(reached);
        }
        self.confirm_offset
    }

    /// The set to send to the controller, if it needs one. One whose fate is unknown is sent again.
    pub(super) fn propose(&mut self, now: Instant, config: &ControllerConfig) -> Option<BTreeSet<u64>> {
        if self.proposal.is_none() && self.needs_change(now, config) {
            let wanted = self.in_sync(now, config).chain([self.own_id]).collect();
            self.proposal = Some(if self.refusal_count == 0 { wanted } else { self.narrowed(&wanted) });
        }
        self.proposal.clone()
    }

    /// Whether [`propose`](Self::propose) has a set. It allocates nothing.
    pub(super) fn needs_change(&self, now: Instant, config: &ControllerConfig) -> bool {
        let slaves = self.members.iter().copied().filter(|&id| id != self.own_id);
        self.proposal.is_some() || !self.in_sync(now, config).eq(slaves)
    }

    /// Takes a set with a later epoch. The controller would now refuse any earlier proposal.
    pub(super) fn handle_new_set(&mut self, members: BTreeSet<u64>) {
        self.members = members;
        self.proposal = None;
        self.refusal_count = 0;
    }

    /// Notes that the controller has not taken the proposal, and would not.
    pub(super) fn handle_refusal(&mut self) {
        self.proposal = None;
        self.refusal_count += 1;
    }

    /// A step towards `wanted` that the controller may take. It does not say which broker it takes for dead.
    fn narrowed(&self, wanted: &BTreeSet<u64>) -> BTreeSet<u64> {
        if !wanted.is_superset(&self.members) {
            // Sends wait for the slave that is to leave, and the others can join again.
            return [self.own_id].into();
        }
        let turn = self.refusal_count % (wanted.len() - self.members.len()).max(1);
        self.members.iter().chain(wanted.difference(&self.members).nth(turn)).copied().collect()
    }

    /// The slaves that belong in the set, in rising order.
    fn in_sync(&self, now: Instant, config: &ControllerConfig) -> impl Iterator<Item = u64> {
        let belongs = move |id, slave: &Progress| {
            let allowed = if self.members.contains(id) { config.max_time_behind } else { JOIN_TIME_BEHIND };
            slave.stored >= self.replicated && slave.is_within(now, allowed)
        };
        self.slaves.iter().filter(move |(id, slave)| belongs(id, slave)).map(|(&id, _)| id)
    }

    /// How much of the log `inSyncReplicas` brokers have, in the set or not.
    fn copied(&self, config: &ControllerConfig, log_end: u64) -> u64 {
        let positions = || self.slaves.values().filter(|slave| !slave.is_learner).map(|it| it.stored).chain([log_end]);
        let has_enough = |&end: &u64| positions().filter(|&other| other >= end).count() >= config.copy_count as usize;
        positions().filter(has_enough).max().unwrap_or(0)
    }
}

impl Progress {
    fn advance(&mut self, now: Instant, log_end: u64, stored: u64) {
        self.stored = stored;
        let (target, target_at) = self.target;
        if stored >= target {
            self.caught_up_at = Some(if stored >= log_end { now } else { target_at });
            self.target = (log_end, now);
        }
    }

    fn is_within(&self, now: Instant, time_behind: Duration) -> bool {
        !self.is_learner && self.caught_up_at.is_some_and(|at| now <= at + time_behind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Rig {
        state: SyncState,
        config: ControllerConfig,
        now: Instant,
    }

    impl Rig {
        /// The master has the id 1, and began at the offset 100.
        fn new(config: ControllerConfig, members: &[u64]) -> Self {
            let mut state = SyncState::new(1, 100);
            state.handle_new_set(members.iter().copied().collect());
            Self { state, config, now: Instant::START }
        }

        /// The confirm offset after `ms`, with slaves that have these ids and have stored so much. The id 9 is a learner's.
        fn update(&mut self, ms: u64, log_end: u64, slaves: &[(u64, u64)]) -> u64 {
            self.now += Duration::from_millis(ms);
            let replicas = || slaves.iter().map(|&(id, stored)| Replica { id, is_learner: id == 9, stored });
            self.state.update(self.now, &self.config, log_end, replicas)
        }

        fn propose(&mut self) -> Option<BTreeSet<u64>> {
            self.state.propose(self.now, &self.config)
        }
    }

    #[test]
    fn a_slave_joins_under_a_load_that_it_never_quite_catches_up_with() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1]);
        assert_eq!(rig.update(0, 200, &[(2, 0)]), 200);
        assert_eq!(rig.update(10, 300, &[(2, 150)]), 300);
        assert_eq!((rig.update(10, 400, &[(2, 250)]), rig.propose()), (300, None));
        assert_eq!((rig.update(10, 500, &[(2, 350)]), rig.propose()), (350, Some([1, 2].into())));
    }

    #[test]
    fn a_slave_that_the_controller_may_have_added_is_waited_for_until_that_is_known() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1]);
        rig.update(0, 100, &[(2, 100)]);
        assert_eq!(rig.propose(), Some([1, 2].into()));
        assert_eq!((rig.update(60_000, 200, &[]), rig.propose()), (100, Some([1, 2].into())));
        rig.state.handle_refusal();
        assert_eq!((rig.update(0, 200, &[]), rig.propose()), (200, None));
    }

    #[test]
    fn a_member_that_is_gone_holds_the_confirm_offset_until_the_controller_has_dropped_it() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1, 2, 3]);
        assert_eq!(rig.update(0, 100, &[(2, 100), (3, 100)]), 100);
        assert_eq!((rig.update(0, 200, &[(2, 200)]), rig.propose()), (100, Some([1, 2].into())));
        rig.state.handle_refusal();
        assert_eq!((rig.update(0, 200, &[(2, 200)]), rig.propose()), (100, Some([1].into())));
        rig.state.handle_new_set([1].into());
        assert_eq!(rig.update(0, 200, &[(2, 200)]), 200);
    }

    #[test]
    fn a_member_leaves_when_it_stays_behind_or_has_lost_what_it_had() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1, 2]);
        rig.update(0, 100, &[(2, 100)]);
        assert_eq!((rig.update(15_000, 200, &[(2, 100)]), rig.propose()), (100, None));
        assert_eq!((rig.update(1, 200, &[(2, 100)]), rig.propose()), (100, Some([1].into())));

        let mut rig = Rig::new(ControllerConfig::default(), &[1, 2]);
        rig.update(0, 200, &[(2, 200)]);
        assert_eq!((rig.update(1, 200, &[(2, 150)]), rig.propose()), (200, Some([1].into())));
    }

    #[test]
    fn a_slave_that_the_controller_takes_for_dead_keeps_no_other_out() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1]);
        rig.update(0, 100, &[(2, 100), (3, 100)]);
        for proposal in [&[1, 2, 3][..], &[1, 3], &[1, 2]] {
            assert_eq!(rig.propose(), Some(proposal.iter().copied().collect()));
            rig.state.handle_refusal();
        }
    }

    #[test]
    fn a_learner_is_never_waited_for() {
        let mut rig = Rig::new(ControllerConfig::default(), &[1]);
        rig.update(0, 100, &[(9, 100)]);
        assert_eq!((rig.update(1, 200, &[(9, 100)]), rig.propose()), (200, None));
    }

    #[test]
    fn nothing_is_confirmed_while_the_set_is_too_small() {
        let mut rig = Rig::new(ControllerConfig::default().with_min_member_count(2), &[1]);
        assert_eq!(rig.update(0, 200, &[(2, 200)]), 100);
        rig.state.handle_new_set([1, 2].into());
        assert_eq!(rig.update(0, 200, &[(2, 200)]), 200);
    }

    #[test]
    fn without_waiting_for_all_a_number_of_copies_confirms() {
        for (count, confirmed) in [(1, 400), (2, 300), (3, 200), (4, 100)] {
            let config = ControllerConfig::default().with_wait_for_all(false).with_copy_count(count);
            assert_eq!(Rig::new(config, &[1, 2]).update(0, 400, &[(2, 200), (3, 300), (9, 400)]), confirmed);
        }
    }
}
