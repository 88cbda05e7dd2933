//! The broker.

mod config;

pub use config::{BrokerConfig, ConfigError, ConfigErrorKind, FlushMode, StoreConfig};
