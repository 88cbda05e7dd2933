//! A RocketMQ name server, broker and client in one small binary.

fn main() {}
