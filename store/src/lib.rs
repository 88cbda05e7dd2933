//! Apache RocketMQ's on-disk format, for Ogive's broker.
