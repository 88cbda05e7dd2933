//! A gRPC client with no more than the tests need.

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use ogive_driver::Runtime;
use prost::Message as Protobuf;
use tokio::task::JoinHandle;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tonic::Code;

use super::*;

/// Dropping it closes its connection.
pub(super) struct Client {
    requests: SendRequest<Bytes>,
    pub(super) headers: Vec<(&'static str, String)>,
    connection: JoinHandle<()>,
}

/// Dropping it cancels the call.
pub(super) struct OpenCall {
    pub(super) request: SendStream<Bytes>,
    head: Option<ResponseFuture>,
    body: Option<RecvStream>,
    unread: BytesMut,
}

impl Client {
    pub(super) async fn connect(address: &str) -> Self {
        // The paused clock waits only for the sockets that the adapter watches.
        let stream = Tokio::watch_stream(Tokio::connect(address).await.unwrap()).unwrap();
        let mut builder = h2::client::Builder::new();
        let handshake = builder.initial_connection_window_size(1 << 30).handshake(stream.compat());
        let (requests, connection) = handshake.await.unwrap();
        let connection = tokio::spawn(async { drop(connection.await) });
        Self { requests, headers: vec![("x-mq-client-id", "shop".into())], connection }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.connection.is_finished()
    }

    pub(super) async fn open(&self, method: &str) -> OpenCall {
        let uri = format!("http://localhost/apache.rocketmq.v2.MessagingService/{method}");
        let head = self
            .headers
            .iter()
            .fold(http::Request::post(uri), |head, (key, value)| head.header(*key, value.as_bytes()));
        let mut requests = self.requests.clone().ready().await.unwrap();
        let (head, request) = requests.send_request(head.body(()).unwrap(), false).unwrap();
        OpenCall { request, head: Some(head), body: None, unread: BytesMut::new() }
    }

    pub(super) async fn begin(&self, method: &str, request: &impl Protobuf) -> OpenCall {
        let mut call = self.open(method).await;
        call.request.send_data(framed(&request.encode_to_vec()), true).unwrap();
        call
    }

    pub(super) async fn call<R: Protobuf + Default>(&self, method: &str, request: &impl Protobuf) -> R {
        self.begin(method, request).await.next().await.unwrap()
    }

    /// The code in the response's status.
    pub(super) async fn code(&self, method: &str, request: &impl Protobuf) -> i32 {
        self.call::<StatusResponse>(method, request).await.status.code
    }

    pub(super) async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> SendMessageResponse {
        self.call("SendMessage", &SendMessageRequest { messages: messages.into_iter().collect() }).await
    }

    pub(super) async fn send(&self, message: Message) -> SendResult {
        let mut response = self.send_all([message]).await;
        assert_eq!(response.status.code, code::OK, "{response:?}");
        response.entries.remove(0)
    }

    pub(super) async fn receive(&self, request: ReceiveMessageRequest) -> Vec<Message> {
        self.begin("ReceiveMessage", &request).await.messages().await
    }

    pub(super) async fn ack(&self, message: &Message) -> i32 {
        let entries = vec![AckEntry { message_id: String::new(), handle: system(message).handle.clone().unwrap() }];
        self.code("AckMessage", &AckMessageRequest { group: named(GROUP), topic: message.topic.clone(), entries }).await
    }

    /// Opens a `Telemetry` stream, and returns it with the broker's answer to `settings`.
    pub(super) async fn join(&self, settings: Settings) -> (OpenCall, Result<Settings, Code>) {
        let mut call = self.open("Telemetry").await;
        let command = TelemetryCommand { settings: Some(settings), ..TelemetryCommand::default() };
        call.request.send_data(framed(&command.encode_to_vec()), false).unwrap();
        let answer = call.next::<TelemetryCommand>().await.map(|answer| answer.settings.unwrap());
        (call, answer)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl OpenCall {
    pub(super) async fn head(mut self) -> http::Response<RecvStream> {
        self.head.take().unwrap().await.unwrap()
    }

    /// The next response, or the gRPC status that has ended the call. A broken connection gives `Unavailable`.
    pub(super) async fn next<R: Protobuf + Default>(&mut self) -> Result<R, Code> {
        let status = |headers| tonic::Status::from_header_map(headers).map(|status| status.code());
        if let Some(head) = self.head.take() {
            let response = head.await.map_err(|_| Code::Unavailable)?;
            status(response.headers()).map_or(Ok(()), Err)?;
            self.body = Some(response.into_body());
        }
        let body = self.body.as_mut().unwrap();
        loop {
            let length = self.unread.get(1..5).map(|mut length| length.get_u32() as usize);
            if let Some(length) = length.filter(|length| self.unread.len() >= 5 + length) {
                return Ok(R::decode(self.unread.split_to(5 + length).split_off(5)).unwrap());
            }
            let Some(bytes) = body.data().await.transpose().map_err(|_| Code::Unavailable)? else {
                let trailers = body.trailers().await.unwrap().unwrap();
                return Err(tonic::Status::from_header_map(&trailers).unwrap().code());
            };
            body.flow_control().release_capacity(bytes.len()).unwrap();
            self.unread.extend_from_slice(&bytes);
        }
    }

    /// What a receive has found.
    pub(super) async fn messages(mut self) -> Vec<Message> {
        let status = self.next::<StatusResponse>().await.unwrap().status;
        let mut messages = Vec::new();
        while let Ok(response) = self.next::<ReceiveMessageResponse>().await {
            messages.extend(response.message);
        }
        assert_eq!(status.code, if messages.is_empty() { code::MESSAGE_NOT_FOUND } else { code::OK }, "{status:?}");
        messages
    }
}

pub(super) fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}
