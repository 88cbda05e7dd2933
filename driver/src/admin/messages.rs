//! Operations on stored messages.

pub use ogive_core::admin::FoundMessage;
use ogive_core::admin::Operation;

use super::{Admin, AdminError};
use crate::Runtime;

impl<R: Runtime> Admin<R> {
    /// Finds the messages that have `key` among their keys, oldest first: at most the newest 64 of each broker.
    pub async fn find_by_key(&self, topic: &str, key: &str) -> Result<Vec<FoundMessage>, AdminError> {
        self.run(Operation::find_by_key(topic, key)).await
    }

    /// Finds the copies of a message by its offset id or, given its topic, by its unique key too.
    pub async fn find_by_id(&self, id: &str, topic: Option<&str>) -> Result<Vec<FoundMessage>, AdminError> {
        self.run(Operation::find_by_id(id, topic)).await
    }
}
