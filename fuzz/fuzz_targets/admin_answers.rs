//! Whatever servers answer, every operation of an admin client ends exactly once.

#![no_main]

use std::fmt::Debug;
use std::time::Duration;

use arbitrary::Unstructured;
use libfuzzer_sys::fuzz_target;
use ogive_core::Machine;
use ogive_core::admin::{Admin, AdminConfig, Handover, NewGroup, NewTopic, Operation, ReplicaSetQuery, ResetTo};
use ogive_fuzz::{CLIENT_GROUP, NAME_SERVER, START, Servers, TOPIC};

fuzz_target!(|input: &[u8]| {
    let [choice, input @ ..] = input else { return };
    let mut admin = Admin::new(AdminConfig::new(NAME_SERVER)).unwrap();
    let id = admin.start(START, operation(*choice));
    let mut servers = Servers::new(admin, Unstructured::new(input));
    while servers.step() {}

    servers.wait(Duration::from_secs(3600));
    let finished = std::iter::from_fn(|| servers.machine.poll_event()).map(|finished| finished.id);
    assert_eq!(Vec::from_iter(finished), [id]);
});

fn operation(choice: u8) -> Operation<String> {
    match choice % 17 {
        0 => printed(Operation::list_brokers()),
        1 => printed(Operation::list_topics()),
        2 => printed(Operation::list_groups()),
        3 => printed(Operation::describe_topic(TOPIC)),
        4 => printed(Operation::describe_group(CLIENT_GROUP)),
        5 => printed(Operation::apply_topic(NewTopic::new(TOPIC))),
        6 => printed(Operation::apply_group(NewGroup::new(CLIENT_GROUP))),
        7 => printed(Operation::delete_topic(TOPIC, None)),
        8 => printed(Operation::delete_group(CLIENT_GROUP, None)),
        9 => printed(Operation::lag(CLIENT_GROUP, None)),
        10 => printed(Operation::reset_offsets(CLIENT_GROUP, TOPIC, ResetTo::Time(1000))),
        11 => printed(Operation::reset_offsets(CLIENT_GROUP, TOPIC, ResetTo::Last)),
        12 => printed(Operation::find_by_key(TOPIC, "a")),
        13 => printed(Operation::find_by_id("7F00000100002A9F00000000000001F0", Some(TOPIC))),
        14 => printed(Operation::diagnose(Some(TOPIC))),
        15 => printed(Operation::replica_sets(ReplicaSetQuery::new().controllers(NAME_SERVER).broker("broker-a"))),
        _ => printed(Operation::hand_over(Handover::new("broker-a").controllers(NAME_SERVER))),
    }
}

fn printed<T: Debug + Send + 'static>(operation: Operation<T>) -> Operation<String> {
    operation.map(|result| format!("{result:?}"))
}
