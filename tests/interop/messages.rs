//! Reading messages and dead letters on Apache's brokers.
