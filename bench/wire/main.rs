//! Neutral ends of the wire, so that a broker or a producer is measured without the cost of the other.
//!
//! They share no code with Ogive. `blast` into `sink` is the limit of loopback.

mod blast;
mod frame;
mod pop;
mod sink;

use std::env;
use std::process::ExitCode;

const USAGE: &str = "\
usage: wire sink PORT [FILE]
           a name server and broker that acknowledge everything, and append the requests to FILE
       wire blast ADDRESS TOPIC IN_FLIGHT BYTES WARM_S RUN_S [OPTION...]
           pre-encoded sends to a broker; prints how many were acknowledged
           connections=N        share IN_FLIGHT among N connections
           topics=N             send to TOPIC-0, TOPIC-1 and so on, in turn
           queues=N             use N queues of each topic, not 4
           property=NAME=VALUE  add a property, such as DELAY=18
           count=N              stop before RUN_S once N sends are acknowledged
       wire pop ADDRESS TOPIC GROUP COUNT RUN_S single|batch
           POPs from a broker named broker-a, and acknowledges each message or each response, until COUNT are
           acknowledged or RUN_S have passed";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sink", port] => sink::run(port, None),
        ["sink", port, file] => sink::run(port, Some(file)),
        ["blast", address, topic, in_flight, bytes, warm, run, ref options @ ..] => {
            blast::run(address, topic, [in_flight, bytes, warm, run], options)
        }
        ["pop", address, topic, group, count, run, acks] => pop::run(address, topic, group, [count, run], acks),
        _ => Err(USAGE.into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
