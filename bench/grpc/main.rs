//! Neutral load for a server of RocketMQ's gRPC protocol, from one thread on one plain connection.
//!
//! It shares the processor with the server, so it does the least that it can. It uses only the standard library.

mod connection;
mod loads;
mod protobuf;
mod requests;

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use loads::Limit;

const USAGE: &str = "\
usage: grpc-load route ADDRESS TOPIC
           asks for a route, and prints the status of the answer
       grpc-load send ADDRESS TOPIC IN_FLIGHT BYTES COUNT RUN_S
           sends one message in each call, until COUNT are sent or RUN_S have passed; BYTES is at most 15000
       grpc-load receive ADDRESS TOPIC GROUP COUNT RUN_S
           receives as a simple consumer, and acknowledges each message in a call of its own, until COUNT are
           acknowledged or RUN_S have passed";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    run(&arguments).inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &[&str]) -> Result<()> {
    let limit = |count: &str, seconds: &str| -> Result<Limit> {
        Ok(Limit { count: count.parse()?, time: Duration::from_secs(seconds.parse()?) })
    };
    match *arguments {
        ["route", address, topic] => loads::route(address, topic),
        ["send", address, topic, in_flight, bytes, count, seconds] => match (in_flight.parse()?, bytes.parse()?) {
            (in_flight @ 1.., bytes @ ..=15_000) => {
                loads::send(address, topic, in_flight, bytes, limit(count, seconds)?)
            }
            _ => Err(USAGE.into()),
        },
        ["receive", address, topic, group, count, seconds] => {
            loads::receive(address, topic, group, limit(count, seconds)?)
        }
        _ => Err(USAGE.into()),
    }
}
