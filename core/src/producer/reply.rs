//! Replies, which a broker pushes to the producer that sent the request.

use alloc::boxed::Box;
use alloc::string::ToString;

use super::flight::Wait;
use super::{Packed, Producer};
use crate::message::{Properties, name, property};
use crate::remoting::{IncomingRequest, Response};
use crate::wire::ResponseCode;
use crate::wire::commands::PushReplyRequest;

impl Producer {
    /// Like Java, this acknowledges a reply that comes too late, too.
    pub(super) fn handle_reply(&mut self, request: &IncomingRequest) {
        let header: PushReplyRequest<'_> = match request.frame.fields.parse() {
            Ok(header) => header,
            Err(error) => {
                let remark = error.to_string();
                return self.endpoint.respond(request.responder(), Response::new(ResponseCode::SYSTEM_ERROR, &remark));
            }
        };
        self.endpoint.respond(request.responder(), Response::success());

        let properties = Properties::new(header.properties.unwrap_or_default());
        let ticket = properties.get(property::CORRELATION_ID).and_then(|id| self.encoder.request_of(id));
        let Some(&id) = ticket.and_then(|ticket| self.requests.get(&ticket)) else { return };
        let topic = name::without_namespace(&self.config.client.namespace, header.topic);
        let reply = Packed::new(&topic, request.frame.body.clone(), header.flag, properties, header.sys_flag);
        let flight = &mut self.flights[id];
        if let Some((Wait::Reply, _)) = flight.waiting {
            self.flights.wake(id);
            self.finish_request(id, reply);
        } else if flight.current.is_some() {
            flight.reply.get_or_insert(Box::new(reply));
        }
    }
}
