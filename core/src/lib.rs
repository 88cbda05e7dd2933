//! Apache RocketMQ's remoting protocol as sans-IO state machines.

#![no_std]

extern crate alloc;

pub mod storage;
