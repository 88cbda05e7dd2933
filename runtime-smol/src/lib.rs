//! Apache RocketMQ client and embeddable broker for smol.
