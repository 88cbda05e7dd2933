//! The requests that come while the broker is still reading which messages are in flight.
//!
//! Any of them may read or move a group's offset, so all wait, in their order.

use alloc::collections::VecDeque;

use crate::broker::common::{Budget, Charge, Priority, Refusal};
use crate::remoting::IncomingRequest;

/// What a request takes beside its fields and its body.
const REQUEST_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Waiting(VecDeque<(IncomingRequest, Charge)>);

impl Waiting {
    pub(super) fn push(&mut self, budget: &Budget, request: &IncomingRequest) -> Result<(), Refusal> {
        let field_bytes: usize = request.frame.fields.entries().map(|(key, value)| key.len() + value.len()).sum();
        let charge = budget.charge(Priority::High, REQUEST_BYTES + field_bytes + request.frame.body.len())?;
        self.0.push_back((request.clone(), charge));
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Option<IncomingRequest> {
        self.0.pop_front().map(|(request, _)| request)
    }
}
