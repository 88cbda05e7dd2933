//! Apache RocketMQ's remoting protocol as sans-IO state machines.
