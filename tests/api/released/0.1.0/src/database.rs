//! Stands in for the service's database. Each method is one local transaction.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use ogive_driver::message::UniqueKey;
use ogive_driver::producer::Decision;

/// How far an order has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Placed,
    Paid,
    Shipped,
    Cancelled,
}

/// Clones share the tables, as the instances of a service share a database.
#[derive(Clone, Debug, Default)]
pub(crate) struct Database(Arc<Mutex<Tables>>);

#[derive(Debug, Default)]
struct Tables {
    orders: HashMap<String, State>,
    /// How the local transaction behind each half message ended.
    decisions: HashMap<UniqueKey, Decision>,
}

impl Database {
    /// Adds an order, unless it exists or a check-back has already given up on `half_message`.
    pub(crate) fn insert(&self, order: &str, half_message: UniqueKey) -> Decision {
        let Tables { orders, decisions } = &mut *self.tables();
        *decisions.entry(half_message).or_insert_with(|| {
            if orders.contains_key(order) {
                return Decision::Rollback;
            }
            orders.insert(order.to_owned(), State::Placed);
            Decision::Commit
        })
    }

    /// Answers a check-back. It may come before [`insert`](Self::insert) has run, so a rollback is recorded too.
    pub(crate) fn decide(&self, half_message: UniqueKey) -> Decision {
        *self.tables().decisions.entry(half_message).or_insert(Decision::Rollback)
    }

    /// Moves an order on if it is in the state `from`. So a message that comes twice does no harm.
    pub(crate) fn advance(&self, order: &str, from: State, to: State) {
        if let Some(state) = self.tables().orders.get_mut(order).filter(|state| **state == from) {
            *state = to;
        }
    }

    pub(crate) fn state(&self, order: &str) -> Option<State> {
        self.tables().orders.get(order).copied()
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("no method panics")
    }
}
