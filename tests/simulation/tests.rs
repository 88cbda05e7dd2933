//! A few hundred seeds of the simulator. `simulate run` runs more.

use std::sync::mpsc;

use crate::seeds;

#[test]
fn clusters_keep_their_promises_under_every_kind_of_fault() {
    let counts = seeds::run(0..300).unwrap();

    // A checker proves nothing unless the runs give it something to check.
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
    for name in expected.iter().flat_map(|(part, things)| things.iter().map(move |thing| format!("{part}: {thing}"))) {
        assert!(counts.get(&name) > 0, "no run had {name:?}:\n{counts}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..10 {
        assert!(trace(seed) == trace(seed), "seed {seed} gave two traces");
    }
    assert!(trace(1)[1..] != trace(2)[1..]);
}

fn trace(seed: u64) -> Vec<String> {
    let (sender, lines) = mpsc::channel();
    seeds::replay(seed, move |line| sender.send(line.to_string()).unwrap()).unwrap();
    lines.try_iter().collect()
}
