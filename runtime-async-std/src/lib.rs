//! Apache RocketMQ client and embeddable broker for async-std.
