//! As `broker_dispatch`, with generated commands: every header can be parsed, so each request reaches its processor.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ogive_core::generate::Command;
use ogive_fuzz::TestBroker;

fuzz_target!(|script: Vec<(Command, u8)>| {
    let mut broker = TestBroker::default();
    for (command, seconds) in script {
        broker.ask(command.request);
        broker.wait(Duration::from_secs((seconds % 4).into()));
    }
    broker.finish();
});
