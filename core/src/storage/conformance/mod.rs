//! The tests that every store must pass. Ogive's own stores run them too.
//!
//! Implement [`TestedStore`] and call [`check`] from a test:
//!
//! ```
//! use ogive_core::broker::BrokerConfig;
//! use ogive_core::storage::conformance;
//!
//! conformance::check(|| BrokerConfig::default().memory_store(1 << 20));
//! ```
//!
//! They cover appends, every kind of read, deletions and a clean restart. They do not cover retention, replication or a
//! power loss. A later release may add tests for rules that are documented here or on [`Backend`](super::Backend).

mod rules;
mod tester;

pub use tester::TestedStore;
use tester::Tester;

/// Checks each rule on a store of its own from `new_store`.
///
/// That store must be empty, have room for 1 MiB, take appends of up to 4,000 bytes, and use the delay levels of a
/// default [`BrokerConfig`](crate::broker::BrokerConfig).
///
/// # Panics
///
/// At the first rule that the store breaks. The message names the rule, what the store gave and what was expected.
pub fn check<S: TestedStore>(mut new_store: impl FnMut() -> S) {
    for (rule, test) in rules::all() {
        test(&mut Tester::new(new_store(), rule));
    }
}
