//! The file store and the in-memory store, through their public API.

mod backup;
mod check;
mod checkpoints;
mod clock;
mod conformance;
mod controller;
mod cut;
mod damage;
mod derived;
mod documents;
mod faults;
mod foreign;
mod format;
mod leftovers;
mod locks;
mod logs;
mod power_loss;
mod reads;
mod recovery;
mod replay;
mod replication;
mod retention;
mod support;
mod threads;
mod watched;
