//! A few hundred seeds of the simulator. `simulate run` runs more.

use std::sync::mpsc;

use crate::report::Counts;
use crate::seeds::{self, Roles};

#[test]
fn clusters_keep_their_promises_under_every_kind_of_fault() {
    let counts = seeds::run(Roles::Fixed, 0..300).unwrap();

    let faults = ["restart", "crash", "power loss", "stall", "clock jump", "reset", "lost bytes", "partition"];
    let more_faults = ["refused connections", "full disk", "slow disk", "failed write", "failed sync"];
    let expected = [
        ("faults", &faults[..]),
        ("faults", &more_faults),
        ("faults", &["wrong date", "flipped byte", "lost derived file", "emptied document"]),
        (
            "damage",
            &["flipped bytes", "reports", "missing files", "short files", "emptied documents", "lost documents"],
        ),
        ("clocks", &["jumps reported"]),
        ("network", &["full sockets"]),
        ("sends", &["stored", "written", "not sent", "refused", "unknown", "retries", "pairs in order"]),
        ("store", &["records lost without a promise", "recoveries cut short"]),
        ("replication", &["confirmed sends", "sends without a slave", "sends that timed out"]),
        ("delays", &["deliveries", "deliveries on time"]),
        ("transactions", &["commits", "rollbacks", "check-backs", "contradictions"]),
        ("consumers", &["deliveries in order", "duplicates", "commits", "rebalances", "retries", "dead letters"]),
        ("consumers", &["copies"]),
        ("pop", &["deliveries", "redeliveries", "deliveries in order", "changes", "messages left", "dead letters"]),
        ("pop", &["acks", "acks in batches", "acks with a stale or made-up handle", "acks that must outlive a crash"]),
    ];
    assert_met(&counts, &expected);
}

#[test]
fn replica_sets_keep_their_promises_through_failovers() {
    // These take longer than the others, so rarer things are left to `simulate run`.
    let counts = seeds::run(Roles::Elected, 0..6).unwrap();

    let expected = [
        ("controller", &["elections"][..]),
        ("failover", &["new masters", "confirmed records compared", "topics and groups created", "sends in the calm"]),
        ("delays", &["deliveries"]),
        ("transactions", &["commits", "rollbacks"]),
        ("consumers", &["deliveries"]),
    ];
    assert_met(&counts, &expected);
}

/// A checker proves nothing unless the runs give it something to check.
fn assert_met(counts: &Counts, expected: &[(&str, &[&str])]) {
    for name in expected.iter().flat_map(|(part, things)| things.iter().map(move |thing| format!("{part}: {thing}"))) {
        assert!(counts.get(&name) > 0, "no run had {name:?}:\n{counts}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for (roles, count) in [(Roles::Fixed, 10), (Roles::Elected, 1)] {
        for seed in 0..count {
            assert!(trace(roles, seed) == trace(roles, seed), "seed {seed} gave two traces with {roles:?} roles");
        }
    }
    assert!(trace(Roles::Fixed, 1)[1..] != trace(Roles::Fixed, 2)[1..]);
}

fn trace(roles: Roles, seed: u64) -> Vec<String> {
    let (sender, lines) = mpsc::channel();
    seeds::replay(roles, seed, move |line| sender.send(line.to_string()).unwrap()).unwrap();
    lines.try_iter().collect()
}
