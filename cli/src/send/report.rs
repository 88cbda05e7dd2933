//! What `ogive send` prints about each message.

use anyhow::Result;
use ogive_tokio::producer::{Delivery, SendStatus};
use ogive_tokio::{Receipt, SendError};
use serde_json::json;

use crate::output::{self, Text};

/// How one message ended.
pub(super) enum Outcome {
    Stored(Receipt),
    /// A oneway message was written to the socket.
    Written,
    Failed {
        delivery: Delivery,
        error: String,
    },
}

impl From<SendError> for Outcome {
    fn from(error: SendError) -> Self {
        Self::Failed { delivery: error.delivery(), error: error.to_string() }
    }
}

impl Outcome {
    /// Prints it, with the number of the line that it came from, if any.
    pub(super) fn print(&self, line: Option<u64>, as_json: bool) -> Result<()> {
        if as_json {
            let mut object = self.to_json();
            if let Some(line) = line {
                object["line"] = line.into();
            }
            return output::json_line(&object);
        }
        let prefix = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        match self {
            Self::Stored(receipt) => output::line(format_args!(
                "{prefix}{} {} in {} at offset {}",
                self.status(),
                receipt.unique_key(),
                Text(&receipt.queue().to_string()),
                receipt.queue_offset(),
            )),
            Self::Written => output::line(format_args!("{prefix}{}", self.status())),
            Self::Failed { error, .. } => {
                output::error_line(format_args!("{prefix}{}", Text(error)));
                Ok(())
            }
        }
    }

    fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Stored(receipt) => json!({
                "status": self.status(),
                "unique_key": receipt.unique_key().as_str(),
                "offset_id": receipt.offset_id().map(|id| id.to_string()),
                "topic": receipt.queue().topic,
                "broker": receipt.queue().broker,
                "queue_id": receipt.queue().id,
                "queue_offset": receipt.queue_offset(),
            }),
            Self::Written => json!({ "status": self.status() }),
            Self::Failed { error, .. } => json!({ "status": self.status(), "error": error }),
        }
    }

    fn status(&self) -> &'static str {
        match self {
            Self::Stored(receipt) => match receipt.status() {
                SendStatus::Ok => "ok",
                SendStatus::FlushDiskTimeout => "flush_disk_timeout",
                SendStatus::SlaveNotAvailable => "slave_not_available",
                SendStatus::FlushSlaveTimeout => "flush_slave_timeout",
                _ => "stored",
            },
            Self::Written => "written",
            Self::Failed { delivery: Delivery::NotSent, .. } => "not_sent",
            Self::Failed { delivery: Delivery::Refused, .. } => "refused",
            Self::Failed { .. } => "unknown",
        }
    }
}
