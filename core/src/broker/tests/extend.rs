use std::sync::mpsc::{Sender, channel};

use super::*;
use crate::remoting::{IncomingRequest, Responder, Response};

#[test]
fn an_unknown_code_gets_3_until_there_is_a_default_processor() {
    let mut rig = Rig::new();
    let unknown = RequestCode(9999);
    assert_refused(&rig.ask(unknown, &(), ""), ResponseCode::REQUEST_CODE_NOT_SUPPORTED, "request type 9999");
    rig.broker
        .set_default_processor(|_: &mut Context<'_>, _: &IncomingRequest| Err(Refusal::new(ResponseCode(77), "mine")));
    assert_refused(&rig.ask(unknown, &(), ""), ResponseCode(77), "mine");
    assert_eq!(rig.send(SEND, "x").head.code, 0);
}

#[test]
fn a_processor_can_replace_a_built_in_one_and_answer_later() {
    let mut rig = Rig::new();
    let (keep, kept) = channel();
    rig.broker.set_processor(RequestCode::SEND_MESSAGE, move |_: &mut Context<'_>, request: &IncomingRequest| {
        keep.send(request.responder()).map_err(Refusal::error)
    });
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "x");
    assert_eq!(rig.responses(), []);
    rig.broker.respond(rig.now, kept.try_recv().unwrap(), Response::new(ResponseCode(5), "later"));
    assert_refused(&only(rig.responses()), ResponseCode(5), "later");
    assert!(rig.delivered().is_empty());
}

/// Takes its verdict from the request's body, and notes all that it sees.
struct Gate {
    log: Sender<String>,
    held: Sender<IncomingRequest>,
}

impl Hook for Gate {
    fn before(&mut self, _: Now, request: &IncomingRequest) -> Verdict {
        match &request.frame.body[..] {
            b"refuse" => Verdict::Refuse(Refusal::new(ResponseCode::NO_PERMISSION, "gate")),
            b"drop" => Verdict::Disconnect,
            b"hold" => self.held.send(request.clone()).map_or(Verdict::Proceed, |()| Verdict::Hold),
            _ => Verdict::Proceed,
        }
    }

    fn after(&mut self, _: Now, to: Responder, response: &Response<'_>) {
        self.log.send(format!("{} got {}", to.request().code, response.code.0)).unwrap();
    }

    fn before_send(&mut self, message: IncomingMessage<'_>) -> Result<(), Refusal> {
        assert_eq!((message.producer_group, message.topic), (SEND.producer_group, SEND.topic));
        message.properties.set("seen", "yes");
        if message.body == b"veto" { Err(Refusal::illegal("veto")) } else { Ok(()) }
    }

    fn after_send(&mut self, record: &Record<'_>) {
        self.log.send(format!("stored {} {:?}", record.queue_offset, record.properties.get("seen"))).unwrap();
    }
}

#[test]
fn a_hook_sees_and_steers_requests_and_sends() {
    let mut rig = Rig::new();
    let ((log, logged), (held, holding)) = (channel(), channel());
    rig.broker.add_hook(Gate { log, held });
    for body in ["hold", "refuse", "veto", "pass"] {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, body);
    }
    assert_eq!(codes(&rig.responses()), [16, 13, 0]);
    rig.broker.process(rig.now, &holding.try_recv().unwrap());
    assert_eq!(rig.delivered(), ["pass", "hold"]);
    let expected =
        ["10 got 16", "10 got 13", "stored 0 Some(\"yes\")", "10 got 0", "stored 1 Some(\"yes\")", "10 got 0"];
    assert_eq!(logged.try_iter().collect::<Vec<_>>(), expected);

    rig.post(RequestCode::SEND_MESSAGE, &SEND, "drop");
    rig.run();
    assert_eq!(rig.closed, [rig.client]);
}

#[test]
fn every_processor_answers_a_request_without_fields() {
    let mut rig = Rig::new();
    for code in rig.broker.request_codes().collect::<Vec<_>>() {
        rig.post(code, &(), "");
        assert_eq!(rig.responses().len(), 1, "{code}");
    }
}
