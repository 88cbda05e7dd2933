//! Work that ends later, and results, as plain values.
//!
//! An operation that needs the store leaves a [`Pending`] with the log. One that has something for a client puts it in
//! the [`Outbox`]. So what is under way can be listed, printed and dropped, and no operation knows a frame.

mod answer;
mod outbox;
mod pending;

pub(crate) use answer::{Answer, Popped, PoppedMessage, PullStatus};
pub use answer::{Pulled, Stored};
pub(crate) use outbox::{
    Asked, AssignmentQuery, CheckBack, ClientRequest, OffsetsReset, Outbox, Outgoing, PushedReply,
};
pub(crate) use pending::{
    Ack, AckKind, Decision, MessageToRelay, Pending, ProducerDecision, Promotion, QueueOffsets, ReaderId, Reset,
    SendBack, SettingsChange, Step, Task, TopicOffsets,
};

use super::catalog::{Catalog, Document};
use super::common::ReplyTo;

/// The log, as the broker uses it.
pub(crate) type Log = crate::broker::log::Log<Pending>;

/// Answers `to` once every change to topics and groups so far is on disk, confirmed, and known to the name servers.
pub(crate) fn answer_once_saved(catalog: &mut Catalog, log: &mut Log, to: ReplyTo) {
    log.after_sync_and_confirmation(save_then_answer(catalog, to));
}

/// Has the topics and groups saved, and returns what answers `to` after that, once the name servers know them.
pub(crate) fn save_then_answer(catalog: &mut Catalog, to: ReplyTo) -> Pending {
    // An earlier save may have failed.
    catalog.save_if_stale(&[Document::Topics, Document::Groups]);
    Pending::Operation(to, Step::SyncAndRoutes)
}
