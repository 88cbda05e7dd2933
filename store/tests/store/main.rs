//! The file store and the in-memory store, through their public API.

mod check;
mod checkpoints;
mod conformance;
mod documents;
mod faults;
mod foreign;
mod format;
mod locks;
mod logs;
mod power_loss;
mod recovery;
mod replay;
mod replication;
mod retention;
mod support;
mod threads;
