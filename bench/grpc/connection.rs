//! gRPC calls on one HTTP/2 connection.
//!
//! The headers of responses are not decoded, since RocketMQ gives each result in the body. A call that fails at the
//! level of gRPC ends with an empty body.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{iter, mem, process};

use crate::Result;
use crate::requests::hex;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const INPUT_BYTES: usize = 1 << 20;
const FRAME_HEAD_BYTES: usize = 9;
/// Each message of gRPC starts with a flag and its length.
const PREFIX_BYTES: usize = 5;
const DEFAULT_WINDOW: usize = 65_535;
/// So large that the server never waits for it.
const RECEIVE_WINDOW: u32 = 1 << 30;

// The types of frames.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

// Their flags.
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

// Settings.
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Method {
    QueryRoute,
    /// Its stream stays open, and the call counts as ended with the first answer.
    Telemetry,
    SendMessage,
    ReceiveMessage,
    AckMessage,
}

impl Method {
    fn path(self) -> &'static str {
        match self {
            Self::QueryRoute => "/apache.rocketmq.v2.MessagingService/QueryRoute",
            Self::Telemetry => "/apache.rocketmq.v2.MessagingService/Telemetry",
            Self::SendMessage => "/apache.rocketmq.v2.MessagingService/SendMessage",
            Self::ReceiveMessage => "/apache.rocketmq.v2.MessagingService/ReceiveMessage",
            Self::AckMessage => "/apache.rocketmq.v2.MessagingService/AckMessage",
        }
    }
}

pub(crate) struct Call {
    pub(crate) method: Method,
    body: Vec<u8>,
}

impl Call {
    /// The messages that the server has answered with.
    pub(crate) fn responses(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.body[..];
        iter::from_fn(move || {
            let length = u32::from_be_bytes(*rest.split_off(..PREFIX_BYTES)?.last_chunk()?);
            rest.split_off(..length as usize)
        })
    }
}

pub(crate) struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    input_length: usize,
    output: Vec<u8>,
    headers: Headers,
    calls: BTreeMap<u32, Call>,
    next_stream_id: u32,
    max_streams: usize,
    /// How many more bytes the server takes on this connection. One request always fits the window of its stream.
    send_window: usize,
    /// The bytes that have come since the receive window was last topped up.
    received_bytes: u32,
}

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).map_err(|error| format!("cannot connect to {address}: {error}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.set_write_timeout(Some(TIME_LIMIT))?;
        let mut connection = Self {
            stream,
            input: vec![0; INPUT_BYTES],
            input_length: 0,
            output: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
            headers: Headers::new(address),
            calls: BTreeMap::new(),
            next_stream_id: 1,
            max_streams: usize::MAX,
            send_window: DEFAULT_WINDOW,
            received_bytes: 0,
        };
        connection.put_frame(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE.to_be_bytes(), &RECEIVE_WINDOW.to_be_bytes()]);
        connection.put_frame(WINDOW_UPDATE, 0, 0, &[&RECEIVE_WINDOW.to_be_bytes()]);
        Ok(connection)
    }

    /// Makes one call while no other is under way.
    pub(crate) fn call(&mut self, method: Method, request: &[u8]) -> Result<Call> {
        self.start(method, request);
        loop {
            if let Some(call) = self.exchange()?.pop() {
                return Ok(call);
            }
        }
    }

    /// Whether the server's limits allow another call. One stream is kept for telemetry.
    pub(crate) fn has_room(&self, request_bytes: usize) -> bool {
        self.calls.len() + 1 < self.max_streams && PREFIX_BYTES + request_bytes <= self.send_window
    }

    pub(crate) fn start(&mut self, method: Method, request: &[u8]) {
        let stream_id = self.next_stream_id;
        self.next_stream_id += 2;
        self.calls.insert(stream_id, Call { method, body: Vec::new() });
        put_frame(&mut self.output, HEADERS, END_HEADERS, stream_id, &[self.headers.encode(method, stream_id)]);
        let flags = if method == Method::Telemetry { 0 } else { END_STREAM };
        self.put_frame(DATA, flags, stream_id, &[&[0], &(request.len() as u32).to_be_bytes(), request]);
        self.send_window -= PREFIX_BYTES + request.len();
    }

    /// Writes all that waits, reads once, and returns the calls that have ended.
    pub(crate) fn exchange(&mut self) -> Result<Vec<Call>> {
        self.stream.write_all(&self.output)?;
        self.output.clear();
        let mut input = mem::take(&mut self.input);
        let end = match self.stream.read(&mut input[self.input_length..])? {
            0 => return Err("the server has closed the connection".into()),
            count => self.input_length + count,
        };

        let (mut rest, mut ended) = (&input[..end], Vec::new());
        while let Some((&[a, b, c, kind, flags, ref stream_id @ ..], after)) =
            rest.split_first_chunk::<FRAME_HEAD_BYTES>()
            && let Some((payload, after)) = after.split_at_checked(u32::from_be_bytes([0, a, b, c]) as usize)
        {
            ended.extend(self.handle_frame(kind, flags, u32::from_be_bytes(*stream_id), payload)?);
            rest = after;
        }
        self.input_length = rest.len();
        input.copy_within(end - self.input_length..end, 0);
        self.input = input;
        Ok(ended)
    }

    /// Returns the call that the frame ends.
    fn handle_frame(&mut self, kind: u8, flags: u8, stream_id: u32, payload: &[u8]) -> Result<Option<Call>> {
        let mut has_ended = matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
        match kind {
            DATA if flags & PADDED != 0 => return Err("padded frames are not supported".into()),
            DATA => {
                self.count_received(payload.len() as u32);
                if let Some(call) = self.calls.get_mut(&stream_id) {
                    call.body.extend_from_slice(payload);
                    has_ended |= call.method == Method::Telemetry && call.responses().next().is_some();
                }
            }
            RST_STREAM => has_ended = true,
            SETTINGS if flags & ACK == 0 => {
                for &[a, b, ref value @ ..] in payload.as_chunks::<6>().0 {
                    if u16::from_be_bytes([a, b]) == MAX_CONCURRENT_STREAMS {
                        self.max_streams = u32::from_be_bytes(*value) as usize;
                    }
                }
                self.put_frame(SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => self.put_frame(PING, ACK, 0, &[payload]),
            GOAWAY => return Err(format!("the server has sent GOAWAY: {}", payload.escape_ascii()).into()),
            WINDOW_UPDATE if stream_id == 0 => self.send_window += u32::from_be_bytes(payload.try_into()?) as usize,
            _ => {}
        }
        Ok(if has_ended { self.calls.remove(&stream_id) } else { None })
    }

    fn count_received(&mut self, count: u32) {
        self.received_bytes += count;
        if self.received_bytes >= RECEIVE_WINDOW / 2 {
            let increment = mem::take(&mut self.received_bytes);
            self.put_frame(WINDOW_UPDATE, 0, 0, &[&increment.to_be_bytes()]);
        }
    }

    fn put_frame(&mut self, kind: u8, flags: u8, stream_id: u32, parts: &[&[u8]]) {
        put_frame(&mut self.output, kind, flags, stream_id, parts);
    }
}

fn put_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream_id: u32, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    output.extend(&(length as u32).to_be_bytes()[1..]);
    output.extend([kind, flags]);
    output.extend(stream_id.to_be_bytes());
    for part in parts {
        output.extend_from_slice(part);
    }
}

/// The headers that the SDK for Java sends. As there, those that repeat go into HPACK's table, which they never fill.
struct Headers {
    common: Vec<(&'static str, String)>,
    /// What is in the server's table, with the newest first.
    table: Vec<(&'static str, String)>,
    /// For each method, its headers since the table has last changed.
    encoded: Vec<(Method, Vec<u8>)>,
    block: Vec<u8>,
}

impl Headers {
    fn new(address: SocketAddr) -> Self {
        let (authority, client_id) = (address.to_string(), format!("localhost@{}@0@load", process::id()));
        let common = [
            (":authority", &*authority),
            (":method", "POST"),
            (":scheme", "http"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("user-agent", "grpc-load"),
            ("grpc-accept-encoding", "identity"),
            ("x-mq-language", "JAVA"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", "5.2.2"),
            ("x-mq-date-time", "20260101T120000Z"),
            ("x-mq-client-id", &*client_id),
        ];
        let common = common.map(|(name, value)| (name, value.to_owned())).into();
        Self { common, table: Vec::new(), encoded: Vec::new(), block: Vec::new() }
    }

    fn encode(&mut self, method: Method, stream_id: u32) -> &[u8] {
        self.block.clear();
        match self.encoded.iter().find(|(of, _)| *of == method) {
            Some((_, encoded)) => self.block.extend(encoded),
            None => self.encode_anew(method),
        }
        *self.block.last_chunk_mut().expect("it ends in the request's id") = hex(stream_id);
        &self.block
    }

    fn encode_anew(&mut self, method: Method) {
        const INDEXED: u8 = 0x80;
        const ADDED_TO_TABLE: u8 = 0x40;
        const NOT_ADDED: u8 = 0;
        /// HPACK's fixed table comes before it.
        const FIRST_INDEX: u8 = 62;

        let table_length = self.table.len();
        for header in iter::once(&(":path", method.path().to_owned())).chain(&self.common) {
            match self.table.iter().position(|known| known == header) {
                Some(position) => self.block.push(INDEXED | (FIRST_INDEX + position as u8)),
                None => {
                    put_literal(&mut self.block, ADDED_TO_TABLE, header.0, &header.1);
                    self.table.insert(0, header.clone());
                }
            }
        }
        if method != Method::Telemetry {
            put_literal(&mut self.block, NOT_ADDED, "grpc-timeout", "30000000u");
        }
        put_literal(&mut self.block, NOT_ADDED, "x-mq-request-id", "00000000-0000-4000-8000-000000000000");
        if self.table.len() == table_length {
            self.encoded.push((method, self.block.clone()));
        } else {
            self.encoded.clear();
        }
    }
}

/// Each text is shorter than 127 bytes, so its length takes one byte.
fn put_literal(block: &mut Vec<u8>, kind: u8, name: &str, value: &str) {
    block.push(kind);
    for text in [name, value] {
        block.push(text.len() as u8);
        block.extend(text.as_bytes());
    }
}
