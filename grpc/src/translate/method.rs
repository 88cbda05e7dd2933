//! The calls that are served.

use ogive_core::wire::MAX_FRAME_BYTES;

const SERVICE_PATH: &str = "/apache.rocketmq.v2.MessagingService/";
/// Decoding can take 50 times the size of a request, if it is a list of empty entries.
const MAX_SMALL_REQUEST_BYTES: usize = 256 << 10;

/// A call of the service that Apache's SDKs make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "these are the names in the protocol")]
pub enum Method {
    QueryRoute,
    QueryAssignment,
    Heartbeat,
    NotifyClientTermination,
    Telemetry,
    SendMessage,
    EndTransaction,
    RecallMessage,
    ReceiveMessage,
    AckMessage,
    ChangeInvisibleDuration,
    ForwardMessageToDeadLetterQueue,
}

impl Method {
    /// Each method, with its name.
    pub const ALL: &[(Self, &str)] = &[
        (Self::SendMessage, "SendMessage"),
        (Self::AckMessage, "AckMessage"),
        (Self::ReceiveMessage, "ReceiveMessage"),
        (Self::ChangeInvisibleDuration, "ChangeInvisibleDuration"),
        (Self::EndTransaction, "EndTransaction"),
        (Self::RecallMessage, "RecallMessage"),
        (Self::ForwardMessageToDeadLetterQueue, "ForwardMessageToDeadLetterQueue"),
        (Self::QueryRoute, "QueryRoute"),
        (Self::QueryAssignment, "QueryAssignment"),
        (Self::Heartbeat, "Heartbeat"),
        (Self::NotifyClientTermination, "NotifyClientTermination"),
        (Self::Telemetry, "Telemetry"),
    ];

    /// The method of an HTTP/2 request, if it is served.
    pub fn from_path(path: &str) -> Option<Self> {
        let wanted = path.strip_prefix(SERVICE_PATH)?;
        Self::ALL.iter().find_map(|&(method, name)| (name == wanted).then_some(method))
    }

    /// The longest request.
    pub fn max_request_bytes(self) -> usize {
        if self == Self::SendMessage { MAX_FRAME_BYTES } else { MAX_SMALL_REQUEST_BYTES }
    }
}
