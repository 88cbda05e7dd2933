//! Tests with Apache's own programs. They are one binary, so that they share JVMs.

mod admin;
mod broker;
mod codec;
mod consumer;
mod grpc;
mod handover;
mod harness;
mod messages;
mod newest;
mod oldest;
mod pop;
mod pop_consumer;
mod producer;
mod replication;
mod security;
mod send;
mod stock_clients;
