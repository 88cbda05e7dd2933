//! What each of the producer's requests is for.

use alloc::boxed::Box;

use super::intercept::InterceptedRequest;
use super::recall::Recall;
use super::sends::SendId;
use super::ticket::Ticket;
use crate::client::Call;

/// Goes with a request, and says what to do with its answer.
#[derive(Debug)]
pub(super) enum Purpose {
    Attempt(SendId),
    /// A route lookup, a heartbeat, or leaving the group.
    Client(Call),
    /// The decision on a transaction, with a ticket if the caller made it.
    Decision(Option<Ticket>),
    Recall(Box<Recall>),
    /// A request that the caller has seen, and whose answer it sees too.
    Intercepted(Box<(Self, InterceptedRequest)>),
}
