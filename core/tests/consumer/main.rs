//! The consumer machine against a scripted server, on the network of `ogive-sim`.

mod apache_5;
mod batches;
mod closing;
mod commit;
mod damage;
mod delivery;
mod events;
mod failover;
mod flow;
mod group;
mod message;
mod pop;
mod send_back;
#[cfg(feature = "serde")]
mod settings;
mod subscribing;
mod world;
