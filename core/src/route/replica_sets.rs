//! What the routes have said of each broker's master and slaves, across topics and over time.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::time::Duration;

use crate::time::Instant;
use crate::wire::commands::BrokerData;

/// How long a broker counts as having replicas after its last slave was listed. A master that has been replaced usually
/// returns as a slave in this time.
const REMEMBER_SLAVES_FOR: Duration = Duration::from_secs(300);
/// How long a master is still used after routes have stopped listing it beside its slaves. That covers an election, and
/// the 30 s that a master may take to register with a name server that has restarted.
const REMEMBER_MASTER_FOR: Duration = Duration::from_secs(30);

/// The brokers in the routes, by name.
#[derive(Debug, Default)]
pub(crate) struct ReplicaSets {
    by_name: BTreeMap<Arc<str>, ReplicaSet>,
    changes: VecDeque<MasterChange>,
}

/// A broker's master has another address than before.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MasterChange {
    pub(crate) broker: Arc<str>,
    pub(crate) from: Arc<str>,
    pub(crate) to: Arc<str>,
}

#[derive(Debug, Default)]
struct ReplicaSet {
    /// As the latest route had it.
    listed: BrokerData,
    /// The latest master, listed or not.
    master: Option<Arc<str>>,
    listing: Listing,
    /// `None` if no route has listed a slave for a while.
    slave_listed_at: Option<Instant>,
}

/// Whether routes list a master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Listing {
    Listed,
    UnlistedSince(Instant),
    /// There never was one, or it has been unlisted for too long.
    #[default]
    Gone,
}

impl ReplicaSets {
    /// Whether `broker` has, or just had, a slave that could become its master.
    pub(crate) fn has_replicas(&self, broker: &str) -> bool {
        self.by_name.get(broker).is_some_and(|set| set.slave_listed_at.is_some())
    }

    /// The address of the master that routes have just stopped listing for `broker`, if no other has followed yet.
    pub(crate) fn unlisted_master(&self, broker: &str) -> Option<&Arc<str>> {
        self.by_name.get(broker).filter(|set| matches!(set.listing, Listing::UnlistedSince(_)))?.master.as_ref()
    }

    /// The brokers that [have replicas](Self::has_replicas).
    pub(super) fn replicated(&self) -> impl Iterator<Item = &str> {
        self.by_name.iter().filter(|(_, set)| set.slave_listed_at.is_some()).map(|(name, _)| &**name)
    }

    /// Takes what a route says of one broker. Returns whether that broker has replicas and has changed, which then
    /// holds for every topic on it.
    pub(super) fn update(&mut self, now: Instant, broker: &BrokerData) -> bool {
        let name = Arc::<str>::from(&*broker.name);
        let set = self.by_name.entry(name.clone()).or_default();
        if broker.addresses.keys().any(|&id| id != BrokerData::MASTER_ID) {
            set.slave_listed_at = Some(now);
        }
        set.slave_listed_at.take_if(|listed_at| *listed_at + REMEMBER_SLAVES_FOR <= now);
        let has_replicas = set.slave_listed_at.is_some();

        let listing = match (broker.master(), set.listing) {
            (Some(_), _) => Listing::Listed,
            (None, Listing::Listed) if has_replicas => Listing::UnlistedSince(now),
            (None, Listing::UnlistedSince(since)) if now < since + REMEMBER_MASTER_FOR => set.listing,
            (None, _) => Listing::Gone,
        };
        if let Some(to) = broker.master().map(Arc::<str>::from)
            && let Some(from) = set.master.replace(to.clone())
            && from != to
        {
            self.changes.push_back(MasterChange { broker: name, from, to });
        }
        let has_changed = set.listing != listing || set.listed != *broker;
        set.listing = listing;
        set.listed.clone_from(broker);
        has_replicas && has_changed
    }

    pub(super) fn poll_change(&mut self) -> Option<MasterChange> {
        self.changes.pop_front()
    }

    pub(super) fn retain(&mut self, is_routed: impl Fn(&str) -> bool) {
        self.by_name.retain(|name, _| is_routed(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Instant = Instant::START;

    fn broker(addresses: &[(i64, &str)]) -> BrokerData {
        let addresses = addresses.iter().map(|&(id, address)| (id, address.into())).collect();
        BrokerData { name: "a".into(), addresses, ..BrokerData::default() }
    }

    #[test]
    fn an_unlisted_master_is_remembered_for_a_while_and_its_successor_is_told_however_late() {
        let mut sets = ReplicaSets::default();
        let slave_alone = broker(&[(2, "y:1")]);
        sets.update(START, &broker(&[(0, "x:1"), (2, "y:1")]));
        assert_eq!([(); 2].map(|()| sets.update(START, &slave_alone)), [true, false]);
        assert_eq!(sets.unlisted_master("a"), Some(&"x:1".into()));

        let later = START + REMEMBER_MASTER_FOR;
        assert!(sets.update(later, &slave_alone));
        assert_eq!((sets.poll_change(), sets.unlisted_master("a")), (None, None));
        sets.update(later, &broker(&[(0, "y:1")]));
        assert_eq!(sets.poll_change(), Some(MasterChange { broker: "a".into(), from: "x:1".into(), to: "y:1".into() }));
    }

    #[test]
    fn a_broker_has_replicas_until_a_while_after_its_last_slave() {
        let mut sets = ReplicaSets::default();
        sets.update(START, &broker(&[(0, "x:1"), (2, "y:1")]));
        for (time, expected) in [(REMEMBER_SLAVES_FOR / 2, true), (REMEMBER_SLAVES_FOR, false)] {
            sets.update(START + time, &broker(&[(0, "x:1")]));
            assert_eq!(sets.has_replicas("a"), expected);
        }
    }
}
