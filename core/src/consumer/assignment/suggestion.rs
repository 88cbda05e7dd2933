//! Which of a broker's servers to pull one queue from.

use core::time::Duration;

use crate::Instant;
use crate::wire::commands::BrokerData;

/// How long suggestions are ignored after a slave was of no use. Its master cannot tell, and would suggest it again.
const IGNORE_FOR: Duration = Duration::from_secs(30);

/// A broker with `slaveReadEnable` suggests a slave to a consumer that is far behind, and its master to any other.
#[derive(Debug, Default)]
pub(super) struct Suggestion {
    slave_id: Option<i64>,
    ignored_until: Instant,
}

impl Suggestion {
    pub(super) fn broker_id(&self) -> i64 {
        self.slave_id.unwrap_or(BrokerData::MASTER_ID)
    }

    pub(super) fn is_slave(&self) -> bool {
        self.slave_id.is_some()
    }

    /// Takes what the answer to a pull suggests.
    pub(super) fn follow(&mut self, now: Instant, broker_id: i64) {
        self.slave_id = Some(broker_id).filter(|&id| id != BrokerData::MASTER_ID && self.ignored_until <= now);
    }

    /// Goes back to the master for a while, because the slave has failed or has nothing.
    pub(super) fn reject(&mut self, now: Instant) {
        *self = Self { slave_id: None, ignored_until: now + IGNORE_FOR };
    }
}
