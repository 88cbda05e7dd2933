//! Apache RocketMQ client and embeddable broker for tokio.
