//! The handlers of the table's rows. Each only reads its frame into an operation, and calls that.

pub(super) mod admin;
pub(super) mod consume;
pub(super) mod pop;
pub(super) mod produce;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::broker::common::{Caller, Priority, Refusal};
use crate::broker::parts::Parts;
use crate::broker::work::{Answer, Asked};
use crate::remoting::Endpoint;
use crate::wire::{Frame, json};

/// What a JSON body can take for each of its bytes once it is parsed, as a list of one-letter strings does.
const PARSED_BYTES_PER_BYTE: usize = 16;

pub(crate) type Handler = fn(Input<'_>) -> Handled;
pub(crate) type Handled = Result<Served, Refusal>;

/// A request that has passed access control and the hooks.
pub(crate) struct Input<'a> {
    pub(super) parts: &'a mut Parts,
    pub(super) caller: &'a Caller,
    pub(super) frame: &'a Frame,
    pub(super) endpoint: &'a Endpoint<Asked>,
}

pub(crate) enum Served {
    Now(Answer),
    /// The operation puts its result in the outbox.
    ByOperation,
}

impl Input<'_> {
    fn came_to_vip_port(&self) -> bool {
        let ends = self.endpoint.addresses(self.caller.reply_to.responder.connection());
        ends.zip(self.parts.env.config.vip_address()).is_some_and(|(ends, vip)| ends.local.port() == vip.port())
    }

    /// Reads the request's JSON body.
    fn body<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        self.parts.env.budget.check_room(Priority::High, PARSED_BYTES_PER_BYTE * self.frame.body.len())?;
        Ok(json::from_slice_to_depth(&self.frame.body, self.parts.env.config.max_json_depth as usize)?)
    }
}

impl Served {
    const DONE: Self = Self::Now(Answer::Done);

    fn json(body: &impl Serialize) -> Self {
        Self::Now(Answer::json(body))
    }
}
