//! A client that sends exactly what a test says, and signs it with code of its own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hmac::{Hmac, Mac};
use ogive_core::wire::{Decoder, Encoding, FieldWriter, Frame, Head, RequestCode, ResponseCode, WriteFields};
use ogive_tests::apache::scratch_dir;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::{Server, ServerConfig};

/// The secret of every account.
pub(crate) const SECRET: &str = "correct-horse";

/// Values for the required fields that name no topic and no group.
const FILLER: &str = "producerGroup=P defaultTopic=TBW102 defaultTopicQueueNums=1 queueId=0 sysFlag=0 bornTimestamp=1 \
    flag=0 queueOffset=0 maxMsgNums=32 commitOffset=0 suspendTimeoutMillis=60000 subVersion=0 offset=0 delayLevel=0 \
    timestamp=0 key=k maxNum=1 beginTimestamp=0 endTimestamp=1 clientID=me clientId=me";

pub(crate) fn start(config: ServerConfig) -> Server {
    block_on_tokio(Server::start(config)).unwrap()
}

pub(crate) fn with_broker(change: impl FnOnce(BrokerConfig) -> BrokerConfig) -> ServerConfig {
    ServerConfig::default().broker(change(BrokerConfig::default().with_port(0)))
}

pub(crate) fn save_rules(text: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch_dir().join("plain_acl.yml");
    fs::write(&path, text).unwrap();
    path
}

/// One entry of `accounts`, with `rights` in YAML's flow style.
pub(crate) fn account(name: &str, rights: &str) -> String {
    format!("- {{accessKey: {name}, secretKey: {SECRET}, {rights}}}\n")
}

/// A heartbeat's body for a consumer of `T`.
pub(crate) fn consumer_of(group: &str) -> String {
    format!(
        r#"{{"clientID":"me","consumerDataSet":[{{"groupName":"{group}","subscriptionDataSet":[{{"topic":"T"}}]}}]}}"#
    )
}

#[derive(Clone)]
pub(crate) struct Request {
    code: RequestCode,
    fields: BTreeMap<String, String>,
    body: Bytes,
}

impl Request {
    /// `fields` is `key=value`, divided by spaces.
    pub(crate) fn new(code: RequestCode, fields: &str) -> Self {
        let pairs = FILLER.split(' ').chain(fields.split(' ')).filter_map(|pair| pair.split_once('='));
        Self { code, fields: pairs.map(|(key, value)| (key.into(), value.into())).collect(), body: "body".into() }
    }

    pub(crate) fn send_to(topic: &str) -> Self {
        Self::new(RequestCode::SEND_MESSAGE, "").with("topic", topic)
    }

    /// A pull that brings its own filter.
    pub(crate) fn pull(group: &str, topic: &str) -> Self {
        Self::new(RequestCode::PULL_MESSAGE, "sysFlag=4").with("consumerGroup", group).with("topic", topic)
    }

    pub(crate) fn heartbeat(body: &str) -> Self {
        Self::new(RequestCode::HEART_BEAT, "").with_body(body.to_owned())
    }

    pub(crate) fn with(mut self, key: &str, value: &str) -> Self {
        self.fields.insert(key.into(), value.into());
        self
    }

    pub(crate) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) fn by(self, account: &str) -> Self {
        self.signed(account, SECRET)
    }

    pub(crate) fn signed(self, account: &str, secret: &str) -> Self {
        let request = self.with("AccessKey", account);
        let mut digest = Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).unwrap();
        request.fields.values().for_each(|value| digest.update(value.as_bytes()));
        digest.update(&request.body);
        request.with("Signature", &BASE64_STANDARD.encode(digest.finalize().into_bytes()))
    }

    pub(crate) fn encode(&self) -> Bytes {
        Frame::new(Head::request(Encoding::Json, self.code, 1), self).with_body(self.body.clone()).encode()
    }
}

impl WriteFields for Request {
    fn write_fields(&self, writer: &mut FieldWriter<'_>) {
        self.fields.iter().for_each(|(key, value)| writer.text(key, value));
    }
}

/// Either end of a connection.
pub(crate) struct Peer {
    stream: TcpStream,
    decoder: Decoder,
    unread: Bytes,
    /// The requests that came while it waited for responses. Each was answered with success.
    pub(crate) asked: Vec<RequestCode>,
}

impl Peer {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, decoder: Decoder::default(), unread: Bytes::new(), asked: Vec::new() }
    }

    pub(crate) fn of(server: &Server) -> Self {
        Self::new(TcpStream::connect(server.broker_address()).unwrap())
    }

    /// A write to a closed connection shows in the next read.
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes);
    }

    /// The next frame, or `None` once the connection has ended. Panics if neither comes.
    pub(crate) fn read(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.unread).unwrap() {
                return Some(frame);
            }
            let mut buffer = [0; 16 * 1024];
            match self.stream.read(&mut buffer) {
                Ok(0) => return None,
                Ok(count) => self.unread = Bytes::copy_from_slice(&buffer[..count]),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return None,
                Err(error) => panic!("the peer neither wrote nor closed: {error}"),
            }
        }
    }

    pub(crate) fn call(&mut self, request: &Request) -> Frame {
        self.write(&request.encode());
        loop {
            let frame = self.read().expect("the connection has ended");
            if frame.head.is_response() {
                return frame;
            }
            self.asked.push(frame.request_code());
            self.write(&Frame::new(frame.head.response(ResponseCode::SUCCESS), &()).encode());
        }
    }

    #[track_caller]
    pub(crate) fn succeeds(&mut self, request: &Request) -> Frame {
        let response = self.call(request);
        assert_eq!(response.response_code(), ResponseCode::SUCCESS, "{}", response.remark());
        response
    }

    #[track_caller]
    pub(crate) fn is_refused(&mut self, request: &Request, reason: &str) {
        let response = self.call(request);
        assert_ne!(response.response_code(), ResponseCode::SUCCESS, "expected {reason:?}");
        assert!(response.remark().contains(reason), "expected {reason:?} in {:?}", response.remark());
    }
}

/// The place in the log that a send's response names.
pub(crate) fn log_offset(response: &Frame) -> String {
    u64::from_str_radix(&response.fields.get("msgId").unwrap()[16..], 16).unwrap().to_string()
}
