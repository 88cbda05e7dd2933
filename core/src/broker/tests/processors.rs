//! A user's processor sends and pulls through the same operations as clients do, and so does a reply.

use std::sync::mpsc::{Sender, channel};

use super::*;
use crate::acl::Rules;
use crate::remoting::Credentials;

const CUSTOM: RequestCode = RequestCode(9000);

/// Sends the request's body to [`TOPIC`].
fn append(context: &mut Context<'_>, request: &IncomingRequest) -> Result<(), Refusal> {
    context.send(NewMessage::new(TOPIC, &request.frame.body).queue_id(0)).map(drop)
}

/// Marks what it lets through, refuses the body `veto`, and tells what was stored.
struct Censor(Sender<String>);

impl Hook for Censor {
    fn before_send(&mut self, message: IncomingMessage<'_>) -> Result<(), Refusal> {
        message.properties.set("seen", "yes");
        if message.body == b"veto" { Err(Refusal::illegal("veto")) } else { Ok(()) }
    }

    fn after_send(&mut self, record: &Record<'_>) {
        self.0.send(format!("{} {:?}", record.topic, record.properties.get("seen"))).unwrap();
    }
}

/// Copies the first message of [`TOPIC`] to `copies`, waiting for one if need be, and tells how each call has ended.
struct Copier(Sender<Result<CallId, Refusal>>);

impl Processor for Copier {
    fn process(&mut self, context: &mut Context<'_>, _: &IncomingRequest) -> Result<(), Refusal> {
        context.pull(PullQuery::new(GROUP, TOPIC, 0, 0).max_count(1).wait(SECOND * 30)).map(drop)
    }

    fn resume(
        &mut self,
        context: &mut Context<'_>,
        call: CallId,
        outcome: Result<Outcome, Refusal>,
    ) -> Result<(), Refusal> {
        self.0.send(outcome.clone().map(|_| call)).unwrap();
        match outcome? {
            Outcome::Pulled(pulled) => {
                let first = pulled.records().next().ok_or_else(|| Refusal::error("nothing came"))?;
                context.send(NewMessage::new("copies", first.body).properties(first.properties).queue_id(0))?;
            }
            Outcome::Stored(stored) => {
                let remark = format!("copied to {}", stored.records().next().unwrap().queue_offset);
                context.respond(context.responder(), Response::new(stored.code(), &remark));
            }
        }
        Ok(())
    }
}

#[test]
fn a_processors_send_passes_the_hooks_and_is_answered_when_a_producers_would_be() {
    let mut rig = Rig::with(sync_flush());
    let (tell, told) = channel();
    rig.broker.add_hook(Censor(tell));
    rig.broker.set_processor(CUSTOM, append);
    assert_refused(&rig.ask(CUSTOM, &(), "veto"), ResponseCode::MESSAGE_ILLEGAL, "veto");

    rig.disk = Disk::Unsynced;
    rig.post(CUSTOM, &(), "x");
    assert_eq!(rig.responses(), []);
    rig.end_syncs(Ok(()));
    assert_eq!(only(rig.responses()).fields.get("queueOffset"), Some("0"));
    assert_eq!(Vec::from_iter(told.try_iter()), ["orders Some(\"yes\")"]);
}

#[test]
fn a_processor_goes_on_from_one_call_to_the_next() {
    let mut rig = Rig::new();
    let (tell, told) = channel();
    rig.broker.set_default_processor(Copier(tell));
    rig.put_topic(TopicConfig::new(TOPIC, 1, Permissions::READ_WRITE));
    rig.post(CUSTOM, &(), "");
    assert_eq!(rig.responses(), []);

    let client = rig.client;
    rig.connect();
    rig.send_with(&[("TAGS", "paid")], "x");
    assert_refused(&only(rig.take(client, true)), ResponseCode::SUCCESS, "copied to 0");
    assert_eq!(only(records(&rig.stored("copies", 0))).properties.get("TAGS"), Some("paid"));
    assert_eq!(BTreeSet::from_iter(told.try_iter().flatten()).len(), 2);
}

#[test]
fn a_call_ends_also_when_its_client_leaves_or_the_broker_closes() {
    let stops: [fn(&mut Rig); 2] =
        [|rig| rig.broker.handle_closed(rig.now, rig.client, "gone"), |rig| rig.broker.close(rig.now)];
    for stop in stops {
        let mut rig = Rig::new();
        let (tell, told) = channel();
        rig.broker.set_processor(CUSTOM, Copier(tell));
        rig.put_topic(TopicConfig::new(TOPIC, 1, Permissions::READ_WRITE));
        rig.post(CUSTOM, &(), "");
        assert_eq!(told.try_iter().count(), 0);
        stop(&mut rig);
        assert_eq!(told.try_iter().count(), 1);
    }
}

#[test]
fn a_processors_calls_need_the_rights_of_the_requests_sender() {
    let mut rig = Rig::new();
    let account = r#"{"accounts": [{"accessKey": "operator", "secretKey": "a long secret", "admin": true,
        "topicPerms": ["other=PUB|SUB"], "defaultGroupPerm": "SUB"}]}"#;
    let mut rules = Rules::default();
    rules.add(serde_json::from_str(account).unwrap()).unwrap();
    rig.broker.set_access_rules(rules);
    rig.broker.set_processor(CUSTOM, append);
    rig.broker.set_default_processor(Copier(channel().0));

    for (code, cause) in [(CUSTOM, "needs PUB on the topic"), (RequestCode(9001), "needs SUB on the topic")] {
        let mut head = Head::request(Encoding::Binary, code, 0);
        let fields = Credentials::new("operator", "a long secret").sign(&mut head, &(), &Bytes::new());
        rig.broker.handle_bytes(rig.now, rig.client, Frame::new(head, &fields).encode());
        assert_refused(&only(rig.responses()), ResponseCode::NO_PERMISSION, cause);
    }
}

#[test]
fn a_processor_cannot_write_to_a_slave() {
    let mut rig = Rig::new();
    let slave = ReplicationConfig::default().with_role(Role::Slave).with_slave_id(1);
    let recovered = Recovered { log_end: Some(0), ..Recovered::default() };
    rig.broker = Broker::new(BrokerConfig::default().with_replication(slave), recovered, rig.now, 1).unwrap();
    rig.broker.set_processor(RequestCode::SEND_MESSAGE, append);
    rig.connect();
    assert_refused(&rig.send(SEND, "x"), ResponseCode::SERVICE_NOT_AVAILABLE, "slave");
    assert!(rig.broker.parts.catalog.topics.get(TOPIC).is_none());
}

#[test]
fn a_reply_passes_the_send_hooks_whether_or_not_it_is_stored() {
    for is_stored in [true, false] {
        let mut rig = Rig::with(BrokerConfig::default().with_store_replies(is_stored));
        let (tell, told) = channel();
        rig.broker.add_hook(Censor(tell));
        rig.heartbeat("asker", &["shop"], vec![]);
        let reply = SendRequest { properties: Some("REPLY_TO_CLIENT\x01asker"), ..SEND };
        for code in [RequestCode::SEND_REPLY_MESSAGE, RequestCode::SEND_REPLY_MESSAGE_V2] {
            assert_refused(&rig.ask(code, &reply, "veto"), ResponseCode::MESSAGE_ILLEGAL, "veto");
        }
        rig.post(RequestCode::SEND_REPLY_MESSAGE, &reply, "pong");
        assert!(only(rig.requests_on(rig.client)).fields.get("properties").unwrap().contains("seen\x01yes"));
        assert_eq!(rig.delivered(), Vec::from_iter(is_stored.then_some("pong")));
        assert_eq!(told.try_iter().count(), usize::from(is_stored));
    }
}

#[test]
fn sync_flush_on_a_store_in_memory_is_reported() {
    for (config, count) in [(sync_flush(), 1), (BrokerConfig::default(), 0)] {
        assert_eq!(Rig::with(config).events().iter().filter(|&event| *event == Event::NothingIsSynced).count(), count);
    }
}
