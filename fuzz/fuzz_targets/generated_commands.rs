//! As `broker_dispatch`, with generated commands: every header can be parsed, so each request reaches its processor.

#![no_main]

use std::time::Duration;

use arbitrary::Unstructured;
use libfuzzer_sys::fuzz_target;
use ogive_core::generate::Command;
use ogive_fuzz::TestBroker;

fuzz_target!(|input: &[u8]| {
    let mut input = Unstructured::new(input);
    let mut broker = TestBroker::default();
    while !input.is_empty() {
        let (command, seconds): (Command, u8) = input.arbitrary().unwrap();
        broker.ask(command.request);
        broker.wait(Duration::from_secs((seconds % 4).into()));
    }
    broker.finish();
});
