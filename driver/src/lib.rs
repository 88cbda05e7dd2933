//! Runs Ogive's state machines on any async runtime.
