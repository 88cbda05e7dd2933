//! What the controllers have agreed on about the replica set, and the rules by which it changes.
//!
//! `alive` lists the ids of the brokers that are alive, with the best candidate for a master first. An error is the code
//! of the response.

use std::collections::{BTreeMap, BTreeSet};

const OTHER_MASTER_EPOCH: i32 = 2000;
const OTHER_SET_EPOCH: i32 = 2001;
const NOT_THE_MASTER: i32 = 2002;
const UNKNOWN_MEMBER: i32 = 2003;
const NO_MASTER: i32 = 2004;
const MEMBER_NOT_ALIVE: i32 = 2006;
const NOT_REGISTERED: i32 = 2010;
pub(super) const MASTER_STAYS: i32 = 2011;
const NO_CANDIDATE: i32 = 2012;
const SET_REFUSED: i32 = 2013;
const ID_REFUSED: i32 = 2014;

#[derive(Default)]
pub(super) struct Replicas {
    members: BTreeMap<u64, Member>,
    pub(super) master: Option<u64>,
    pub(super) master_epoch: u32,
    /// The sync-state set.
    pub(super) set: BTreeSet<u64>,
    pub(super) set_epoch: u32,
}

struct Member {
    address: String,
    check_code: String,
}

/// Who an election is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Candidate {
    /// The controller has begun it.
    Any,
    /// This broker has asked for it, which is an advantage only in the first.
    Asker(u64),
    Designated(u64),
}

impl Replicas {
    pub(super) fn exists(&self) -> bool {
        !self.members.is_empty()
    }

    pub(super) fn address(&self, id: u64) -> Option<&str> {
        self.members.get(&id).map(|member| member.address.as_str())
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = (u64, &str)> {
        self.members.iter().map(|(&id, member)| (id, member.address.as_str()))
    }

    pub(super) fn slaves_in_set(&self) -> impl Iterator<Item = u64> {
        self.set.iter().copied().filter(|&id| Some(id) != self.master)
    }

    pub(super) fn next_id(&self) -> u64 {
        self.members.len() as u64 + 1
    }

    pub(super) fn claim_id(&mut self, id: u64, check_code: &str) -> Result<(), i32> {
        if !self.exists() && id != 1 {
            return Err(ID_REFUSED);
        }
        let (address, _) = check_code.split_once(';').expect("a check code begins with the broker's address");
        let member =
            self.members.entry(id).or_insert(Member { address: address.into(), check_code: check_code.into() });
        if member.check_code == check_code { Ok(()) } else { Err(ID_REFUSED) }
    }

    pub(super) fn register(&mut self, id: u64, address: String) -> Result<(), i32> {
        self.members.get_mut(&id).ok_or(NOT_REGISTERED)?.address = address;
        Ok(())
    }

    /// `Ok` means that there is a new master.
    pub(super) fn elect(&mut self, candidate: Candidate, alive: &[u64]) -> Result<(), i32> {
        if !self.exists() {
            return Err(NOT_REGISTERED);
        }
        let mut eligible = alive.iter().copied().filter(|id| self.set.contains(id));
        let winner = match candidate {
            Candidate::Asker(id) | Candidate::Designated(id) if self.master_epoch == 0 => Some(id),
            Candidate::Designated(id) => eligible.find(|&eligible| eligible == id),
            Candidate::Any | Candidate::Asker(_) => eligible.min_by_key(|&id| Some(id) != self.master),
        };
        match winner {
            Some(_) if winner == self.master => Err(MASTER_STAYS),
            Some(id) => {
                self.master = winner;
                self.master_epoch += 1;
                self.replace_set([id].into());
                Ok(())
            }
            None if candidate == Candidate::Any => {
                self.master = None;
                self.master_epoch += 1;
                Err(NO_MASTER)
            }
            None => Err(NO_CANDIDATE),
        }
    }

    /// `asker` is an id with the master epoch that it holds, and `set_epoch` that of the set that is to be replaced.
    pub(super) fn alter_set(
        &mut self,
        (asker, master_epoch): (u64, u32),
        (set, set_epoch): (BTreeSet<u64>, u32),
        alive: &[u64],
    ) -> Result<(), i32> {
        let refusals = [
            (!self.exists() || set == self.set, SET_REFUSED),
            (self.master != Some(asker), NOT_THE_MASTER),
            (master_epoch != self.master_epoch, OTHER_MASTER_EPOCH),
            (set_epoch != self.set_epoch, OTHER_SET_EPOCH),
            (set.iter().any(|id| !self.members.contains_key(id)), UNKNOWN_MEMBER),
            (set.iter().any(|id| !alive.contains(id)), MEMBER_NOT_ALIVE),
            (!set.contains(&asker), SET_REFUSED),
        ];
        if let Some((_, code)) = refusals.into_iter().find(|&(applies, _)| applies) {
            return Err(code);
        }
        self.replace_set(set);
        Ok(())
    }

    fn replace_set(&mut self, set: BTreeSet<u64>) {
        self.set = set;
        self.set_epoch += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of three members, 1 is the master and 2 is in its set.
    fn replicas() -> Replicas {
        let mut replicas = Replicas::default();
        (1..=3).for_each(|id| replicas.claim_id(id, &format!("host:{id};0")).unwrap());
        replicas.elect(Candidate::Asker(1), &[]).unwrap();
        replicas.alter_set((1, 1), ([1, 2].into(), 1), &[1, 2]).unwrap();
        replicas
    }

    #[test]
    fn a_master_that_is_alive_stays_unless_another_is_designated() {
        let mut replicas = replicas();
        assert_eq!(replicas.elect(Candidate::Asker(2), &[3, 2, 1]), Err(MASTER_STAYS));
        assert_eq!(replicas.elect(Candidate::Designated(3), &[3, 2, 1]), Err(NO_CANDIDATE));
        assert_eq!(replicas.elect(Candidate::Designated(2), &[3, 2, 1]), Ok(()));
        assert_eq!((replicas.master, replicas.master_epoch, replicas.set), (Some(2), 2, [2].into()));
    }

    #[test]
    fn an_election_without_a_candidate_keeps_the_set_and_uses_up_an_epoch() {
        let mut replicas = replicas();
        assert_eq!(replicas.elect(Candidate::Any, &[3]), Err(NO_MASTER));
        assert_eq!((replicas.master, replicas.master_epoch, replicas.set), (None, 2, [1, 2].into()));
    }

    #[test]
    fn a_deposed_master_cannot_alter_the_set() {
        let mut replicas = replicas();
        replicas.elect(Candidate::Any, &[2]).unwrap();
        assert_eq!(replicas.alter_set((1, 1), ([1].into(), 2), &[1, 2]), Err(NOT_THE_MASTER));
    }
}
