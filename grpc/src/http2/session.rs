//! The state of one connection: its streams, and how much each side may send on them.

use std::collections::HashMap;
use std::mem;

use rustc_hash::FxBuildHasher;

use super::frame::{Frame, WRONG_SIZE, code, flag, kind, setting, u31};
use super::headers::{FAR_TOO_LARGE, MAX_BLOCK_BYTES, MAX_HEADER_BYTES};
use super::hpack::Decoder;
use super::{Error, Event, Headers, Output, Payload, StreamId};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The most streams that are open at a time. A client holds further ones back.
pub(super) const MAX_STREAMS: usize = 1024;
/// How far a client may send ahead, on each stream and on all of them together.
const WINDOW_BYTES: u32 = 1 << 20;
/// What every window is until a peer says otherwise.
const DEFAULT_WINDOW_BYTES: u32 = 65_535;
const MAX_WINDOW_BYTES: i64 = i32::MAX as i64;
const WINDOW_TOO_LARGE: Error = Error::new(code::FLOW_CONTROL_ERROR, "a window is over 2 GiB");
/// No more data is framed while this much waits for the socket.
const FULL_BYTES: usize = 64 << 10;

pub(crate) struct Session {
    pub(crate) output: Output,
    has_preface: bool,
    decoder: Decoder,
    unfinished: Option<UnfinishedHeaders>,
    streams: HashMap<StreamId, Stream, FxBuildHasher>,
    /// The highest id that the client has used.
    last_stream: StreamId,
    /// The last stream that is served, once the client has been told to open no more.
    closing_after: Option<StreamId>,
    /// How much more the client takes on all streams together.
    send_window: i64,
    /// How much it takes on a new stream.
    initial_send_window: i64,
    received: Received,
}

/// A stream that the server has not ended.
#[derive(Default)]
struct Stream {
    /// How far its send window is from the initial one, which the client may change at any time.
    send_window_change: i64,
    received: Received,
    has_client_ended: bool,
}

/// The bytes that have come since a window was last opened again.
#[derive(Default)]
struct Received(u32);

/// Headers that go on in the next frame.
struct UnfinishedHeaders {
    stream: StreamId,
    is_last: bool,
    block: Vec<u8>,
}

type Handled<'a> = Result<Option<Event<'a>>, Error>;

/// Reading.
impl Session {
    pub(crate) fn new() -> Self {
        let settings = [
            (setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32),
            (setting::INITIAL_WINDOW_SIZE, WINDOW_BYTES),
            (setting::MAX_HEADER_LIST_SIZE, MAX_HEADER_BYTES as u32),
        ];
        let settings = settings.map(|(id, value)| [&id.to_be_bytes()[..], &value.to_be_bytes()].concat());
        let mut output = Output::default();
        output.put(kind::SETTINGS, 0, 0, &settings.concat());
        output.put(kind::WINDOW_UPDATE, 0, 0, &(WINDOW_BYTES - DEFAULT_WINDOW_BYTES).to_be_bytes());
        Self {
            output,
            has_preface: false,
            decoder: Decoder::new(),
            unfinished: None,
            streams: HashMap::default(),
            last_stream: 0,
            closing_after: None,
            send_window: DEFAULT_WINDOW_BYTES.into(),
            initial_send_window: DEFAULT_WINDOW_BYTES.into(),
            received: Received::default(),
        }
    }

    /// Takes frames off `input` until one is an event. What is left after `None` is the start of a frame, and must be given
    /// again with the bytes that follow it. After an error, the output tells the client of it.
    pub(crate) fn next_event<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(StreamId, Event<'a>)>, Error> {
        self.read_frames(input).inspect_err(|error| self.go_away(error.code, error.cause))
    }

    /// What is kept of headers that have not wholly arrived.
    pub(crate) fn unfinished_bytes(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |unfinished| unfinished.block.capacity())
    }

    fn read_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(StreamId, Event<'a>)>, Error> {
        if !self.has_preface {
            match input.strip_prefix(PREFACE) {
                Some(rest) => (*input, self.has_preface) = (rest, true),
                None if PREFACE.starts_with(input) => return Ok(None),
                None => return Err(Error::protocol("the client speaks another protocol")),
            }
        }
        while let Some(frame) = Frame::split_off(input)? {
            if let Some(event) = self.handle_frame(frame)? {
                return Ok(Some((frame.stream, event)));
            }
        }
        Ok(None)
    }

    fn handle_frame<'a>(&mut self, frame: Frame<'a>) -> Handled<'a> {
        if let Some(unfinished) = self.unfinished.take() {
            return self.continue_headers(unfinished, frame);
        }
        let is_client_stream = frame.stream % 2 == 1;
        let was_opened = is_client_stream && frame.stream <= self.last_stream;
        match frame.kind {
            kind::HEADERS if is_client_stream => return self.begin_headers(frame),
            kind::DATA if was_opened => return self.handle_data(frame),
            // The RFC forbids resetting a stream before its headers, but gRPC's library for C++ and Python has done so when
            // a call is cancelled early. That must not end the client's other calls.
            kind::RST_STREAM if is_client_stream => {
                frame.fixed::<4>()?;
                self.streams.remove(&frame.stream);
                return Ok(was_opened.then_some(Event::Reset));
            }
            kind::WINDOW_UPDATE if was_opened || frame.stream == 0 => self.handle_window_update(frame)?,
            kind::SETTINGS if frame.stream == 0 => self.handle_settings(frame)?,
            kind::PING if frame.stream == 0 => {
                let payload = frame.fixed::<8>()?;
                if !frame.has(flag::ACK) {
                    self.output.put(kind::PING, flag::ACK, 0, &payload);
                }
            }
            kind::GOAWAY if frame.stream == 0 => self.close(),
            kind::DATA | kind::HEADERS | kind::RST_STREAM | kind::WINDOW_UPDATE => {
                return Err(Error::protocol("a frame is for a stream that the client has not opened"));
            }
            kind::SETTINGS | kind::PING | kind::GOAWAY | kind::PUSH_PROMISE | kind::CONTINUATION => {
                return Err(Error::protocol("a frame is out of place"));
            }
            // Priorities and extensions.
            _ => {}
        }
        Ok(None)
    }

    fn begin_headers<'a>(&mut self, frame: Frame<'a>) -> Handled<'a> {
        let (block, is_last) = (frame.content()?, frame.has(flag::END_STREAM));
        if frame.has(flag::END_HEADERS) {
            return self.handle_headers(frame.stream, block, is_last);
        }
        self.unfinished = Some(UnfinishedHeaders { stream: frame.stream, is_last, block: block.to_vec() });
        Ok(None)
    }

    fn continue_headers<'a>(&mut self, mut unfinished: UnfinishedHeaders, frame: Frame<'a>) -> Handled<'a> {
        if frame.kind != kind::CONTINUATION || frame.stream != unfinished.stream {
            return Err(Error::protocol("another frame comes in the middle of a request's headers"));
        }
        if unfinished.block.len() + frame.payload.len() > MAX_BLOCK_BYTES {
            return Err(FAR_TOO_LARGE);
        }
        unfinished.block.extend_from_slice(frame.payload);
        if frame.has(flag::END_HEADERS) {
            return self.handle_headers(unfinished.stream, &unfinished.block, unfinished.is_last);
        }
        self.unfinished = Some(unfinished);
        Ok(None)
    }

    fn handle_headers<'a>(&mut self, id: StreamId, block: &[u8], is_last: bool) -> Handled<'a> {
        let headers = Headers::decode(&mut self.decoder, block)?;
        if id <= self.last_stream {
            if !is_last {
                return Err(Error::protocol("a stream is opened twice, or out of order"));
            }
            // These are trailers, of which only the end matters.
            return self.handle_stream_data(id, &[], 0, true);
        }
        self.last_stream = id;
        if self.closing_after.is_some() || self.streams.len() == MAX_STREAMS {
            self.output.put(kind::RST_STREAM, 0, id, &code::REFUSED_STREAM.to_be_bytes());
            return Ok(None);
        }
        self.streams.insert(id, Stream { has_client_ended: is_last, ..Stream::default() });
        if headers.is_none() {
            self.end(id, &[(b":status", b"431")]);
        }
        Ok(headers.map(|headers| Event::Opened { headers, is_last }))
    }

    fn handle_data<'a>(&mut self, frame: Frame<'a>) -> Handled<'a> {
        self.received.add(frame.payload.len(), 0, &mut self.output);
        self.handle_stream_data(frame.stream, frame.content()?, frame.payload.len(), frame.has(flag::END_STREAM))
    }

    /// `window_bytes` includes the padding.
    fn handle_stream_data<'a>(
        &mut self,
        id: StreamId,
        bytes: &'a [u8],
        window_bytes: usize,
        is_last: bool,
    ) -> Handled<'a> {
        // The client may have sent it before it learnt that the server has ended the stream.
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(None) };
        if mem::replace(&mut stream.has_client_ended, is_last) {
            return Err(Error::new(code::STREAM_CLOSED, "a request goes on after its end"));
        }
        if !is_last {
            stream.received.add(window_bytes, id, &mut self.output);
        }
        Ok(Some(Event::Data { bytes, is_last }))
    }

    fn handle_window_update(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        let increment = i64::from(u31(frame.fixed()?));
        if increment == 0 {
            return Err(Error::protocol("a window grows by nothing"));
        }
        let window = if frame.stream == 0 {
            self.send_window += increment;
            self.send_window
        } else if let Some(stream) = self.streams.get_mut(&frame.stream) {
            stream.send_window_change += increment;
            self.initial_send_window + stream.send_window_change
        } else {
            return Ok(());
        };
        if window > MAX_WINDOW_BYTES { Err(WINDOW_TOO_LARGE) } else { Ok(()) }
    }

    fn handle_settings(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        if frame.has(flag::ACK) {
            return frame.fixed::<0>().map(drop);
        }
        let (settings, []) = frame.payload.as_chunks::<6>() else { return Err(WRONG_SIZE) };
        for &[a, b, ref value @ ..] in settings {
            let value = i64::from(u32::from_be_bytes(*value));
            match u16::from_be_bytes([a, b]) {
                setting::INITIAL_WINDOW_SIZE if value > MAX_WINDOW_BYTES => return Err(WINDOW_TOO_LARGE),
                setting::INITIAL_WINDOW_SIZE => self.initial_send_window = value,
                setting::HEADER_TABLE_SIZE => self.output.owes_table_size = true,
                // The others allow what the server never does.
                _ => {}
            }
        }
        self.output.put(kind::SETTINGS, flag::ACK, 0, &[]);
        Ok(())
    }
}

/// Writing. Nothing is written on a stream that is not open.
impl Session {
    /// Whether the client has opened the stream, and neither has it reset it nor has the server ended it.
    pub(crate) fn is_open(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    /// Begins a response.
    pub(crate) fn send_headers(&mut self, id: StreamId, headers: &[(&[u8], &[u8])]) {
        if self.is_open(id) {
            self.output.put_headers(id, 0, headers);
        }
    }

    /// Has `fill` make one frame, if the client's windows and the output have room. Returns whether they had.
    pub(crate) fn send_data(&mut self, id: StreamId, fill: impl FnOnce(Payload<'_>)) -> bool {
        let Some(stream) = self.streams.get_mut(&id) else { return false };
        let window = self.send_window.min(self.initial_send_window + stream.send_window_change);
        if window <= 0 || self.output.unwritten().len() >= FULL_BYTES {
            return false;
        }
        let count = self.output.put_data(id, window as usize, fill) as i64;
        self.send_window -= count;
        stream.send_window_change -= count;
        true
    }

    /// Ends a stream with its trailers, or with the headers of a response that has nothing else.
    pub(crate) fn end(&mut self, id: StreamId, headers: &[(&[u8], &[u8])]) {
        let Some(stream) = self.streams.remove(&id) else { return };
        self.output.put_headers(id, flag::END_STREAM, headers);
        if !stream.has_client_ended {
            self.output.put(kind::RST_STREAM, 0, id, &code::NO_ERROR.to_be_bytes());
        }
    }

    /// Tells the client to open no more streams. Those that are open go on.
    pub(crate) fn close(&mut self) {
        if self.closing_after.is_none() {
            self.go_away(code::NO_ERROR, "");
        }
    }

    /// Whether it is closing, and has nothing left to write.
    pub(crate) fn is_finished(&self) -> bool {
        self.closing_after.is_some() && self.streams.is_empty() && self.output.unwritten().is_empty()
    }

    fn go_away(&mut self, code: u32, cause: &str) {
        // The client may already have made its later calls again elsewhere, so a second `GOAWAY` names the same stream.
        let last_served = *self.closing_after.get_or_insert(self.last_stream);
        let payload = [&last_served.to_be_bytes(), &code.to_be_bytes(), cause.as_bytes()].concat();
        self.output.put(kind::GOAWAY, 0, 0, &payload);
    }
}

impl Received {
    /// Opens the window of `stream` again once half of it is used.
    fn add(&mut self, bytes: usize, stream: StreamId, output: &mut Output) {
        self.0 += bytes as u32;
        if self.0 >= WINDOW_BYTES / 2 {
            output.put(kind::WINDOW_UPDATE, 0, stream, &mem::take(&mut self.0).to_be_bytes());
        }
    }
}
