//! Serves RocketMQ 5's gRPC clients from Ogive's broker.
