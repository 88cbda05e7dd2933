//! What `ogive cluster` adds for brokers in controller mode.

use ogive_tokio::admin::{Replica, ReplicaSet, ReplicaSetState};
use serde_json::{Value, json};

use crate::admin::table::{Table, row};

/// One member of a set whose controller has answered.
pub(super) struct Member<'a> {
    set: &'a ReplicaSet,
    state: &'a ReplicaSetState,
    replica: &'a Replica,
}

impl Member<'_> {
    /// A broker that starts again with an empty directory keeps its address and gets a higher id.
    fn is_replaced(&self) -> bool {
        self.state.replicas.iter().any(|other| other.address == self.replica.address && other.id > self.replica.id)
    }
}

pub(super) fn members(sets: &[ReplicaSet]) -> Vec<Member<'_>> {
    let answered = sets.iter().filter_map(|set| Some((set, set.state.as_ref().ok()?)));
    answered.flat_map(|(set, state)| state.replicas.iter().map(move |replica| Member { set, state, replica })).collect()
}

pub(super) fn table(members: &[Member<'_>]) -> Table<10> {
    let columns = [
        "broker",
        "replica_id",
        "address",
        "role",
        "alive",
        "in_sync",
        "master_epoch",
        "set_epoch",
        "log_end",
        "lag_bytes",
    ];
    let rows = members.iter().map(|Member { set, state, replica }| {
        row![
            set.broker,
            replica.id,
            replica.address,
            if state.master_id == Some(replica.id) { "master" } else { "slave" },
            replica.is_alive,
            replica.is_in_sync,
            state.master_epoch,
            state.sync_state_set_epoch,
            replica.log_end.as_ref().ok(),
            replica.lag_bytes,
        ]
    });
    Table::new(columns, rows)
}

/// Adds each member's keys to the object of its broker process. One that is not registered gets an object of that shape.
pub(super) fn merge(mut brokers: Vec<Value>, members: &[Member<'_>]) -> Vec<Value> {
    let registered_count = brokers.len();
    for (member, keys) in members.iter().zip(table(members).to_objects()) {
        let is_same = |broker: &Value| broker["broker"] == keys["broker"] && broker["address"] == keys["address"];
        let index = brokers[..registered_count].iter().position(is_same).filter(|_| !member.is_replaced());
        let index = index.unwrap_or_else(|| {
            let mut blank = Value::from_iter(super::COLUMNS.map(|column| (column, Value::Null)));
            blank["cluster"] = json!(member.set.cluster);
            blank["error"] = json!("not registered with the name server");
            brokers.push(blank);
            brokers.len() - 1
        });
        for (key, value) in keys.as_object().into_iter().flatten() {
            brokers[index][key] = value.clone();
        }
    }
    brokers
}

pub(super) fn warnings(set: &ReplicaSet) -> Vec<String> {
    let name = &set.broker;
    let state = match &set.state {
        Ok(state) => state,
        Err(error) => return vec![format!("unknown replica set of {name:?}: {error}")],
    };
    let alive = state.replicas.iter().filter(|replica| replica.is_alive);
    let mut warnings: Vec<_> =
        alive.filter_map(|it| it.log_end.as_ref().err()).map(|error| format!("unknown log end: {error}")).collect();
    if state.master().is_none() {
        warnings.push(format!("{name:?} has no master; {}; `ogive doctor` says what to do", state.describe_members()));
    }
    warnings
}
