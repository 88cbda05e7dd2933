//! The real command with Apache's own programs.

mod failover;
mod restart;
#[path = "../support/mod.rs"]
mod support;
