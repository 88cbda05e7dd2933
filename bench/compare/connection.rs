//! Requests to a broker from this process, with no client in between.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ogive_core::wire::commands::UpdateTopicRequest;
use ogive_core::wire::{Decoder, Encoding, Frame, Head, Permissions, RequestCode, ResponseCode, WriteFields};

use crate::server::Server;

const TIME_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Connection {
    stream: TcpStream,
    buffer: BytesMut,
}

impl Connection {
    pub(crate) fn open(server: &Server) -> Self {
        let stream = TcpStream::connect(server.broker.address()).expect("connect to the broker");
        stream.set_nodelay(true).expect("turn off Nagle's algorithm");
        stream.set_read_timeout(Some(TIME_LIMIT)).expect("set a timeout");
        Self { stream, buffer: BytesMut::new() }
    }

    /// For another thread, so that one can receive while the other sends.
    pub(crate) fn second_handle(&self) -> Self {
        Self { stream: self.stream.try_clone().expect("duplicate a socket"), buffer: BytesMut::new() }
    }

    pub(crate) fn send(&mut self, frames: &[u8]) {
        self.stream.write_all(frames).expect("send a request");
    }

    /// The next response, which must be a success.
    pub(crate) fn receive(&mut self) -> Frame {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).expect("read a response's length");
        self.buffer.extend_from_slice(&length);
        self.buffer.resize(length.len() + u32::from_be_bytes(length) as usize, 0);
        self.stream.read_exact(&mut self.buffer[length.len()..]).expect("read a response");
        let decoded = Decoder::default().decode(&mut self.buffer.split().freeze());
        let response = decoded.expect("a valid response").expect("a whole response");
        assert_eq!(response.response_code(), ResponseCode::SUCCESS, "{}", response.remark());
        response
    }

    pub(crate) fn call(&mut self, request: &[u8]) -> Frame {
        self.send(request);
        self.receive()
    }

    pub(crate) fn make_topic(&mut self, topic: &str, queue_count: usize) {
        let header = UpdateTopicRequest::default()
            .topic(topic)
            .read_count(queue_count as i32)
            .write_count(queue_count as i32)
            .permissions(Permissions::READ | Permissions::WRITE);
        self.call(&request(RequestCode::UPDATE_AND_CREATE_TOPIC, &header, Bytes::new()));
    }
}

pub(crate) fn request(code: RequestCode, header: &dyn WriteFields, body: Bytes) -> Bytes {
    Frame::new(Head::request(Encoding::Json, code, 1), header).with_body(body).encode()
}
