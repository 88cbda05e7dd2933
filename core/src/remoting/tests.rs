use alloc::vec;
use alloc::vec::Vec;
use core::iter;
use core::time::Duration;

use bytes::Bytes;

use super::*;
use crate::wire::{Decoder, Head, RequestCode, ResponseCode};
use crate::{Action, Addresses, Now};

const CODE: RequestCode = RequestCode::HEART_BEAT;

/// An endpoint whose peers the test plays.
struct Rig {
    endpoint: Endpoint<u32>,
    now: Now,
}

impl Rig {
    fn new() -> Self {
        Self { endpoint: Endpoint::new(EndpointConfig::default()), now: Now::new(Duration::ZERO, Duration::ZERO) }
    }

    fn addresses() -> Addresses {
        Addresses { local: ([127, 0, 0, 1], 1).into(), peer: ([127, 0, 0, 1], 2).into() }
    }

    fn dial(&mut self, address: &str) -> ConnectionId {
        let connection = self.endpoint.connect(self.now, address);
        self.endpoint.handle_connected(self.now, connection, Self::addresses());
        self.settled(connection)
    }

    fn accept(&mut self) -> ConnectionId {
        let connection = self.endpoint.handle_accepted(self.now, Self::addresses());
        self.settled(connection)
    }

    fn settled(&mut self, connection: ConnectionId) -> ConnectionId {
        self.actions();
        assert!(matches!(self.incoming()[..], [Incoming::Opened(opened)] if opened == connection));
        connection
    }

    fn ask(&mut self, connection: ConnectionId, token: u32, body_bytes: usize) {
        let request = Request::new(CODE, &()).with_body(vec![7; body_bytes]);
        self.endpoint.request(connection, request, self.now.monotonic + Duration::from_secs(1), token);
    }

    fn asked(&mut self, connection: ConnectionId, head: Head) -> Responder {
        self.receive(connection, head);
        match self.endpoint.poll_incoming() {
            Some(Incoming::Request(request)) => request.responder(),
            other => panic!("{other:?}"),
        }
    }

    fn receive(&mut self, connection: ConnectionId, head: Head) {
        self.endpoint.handle_bytes(self.now, connection, Frame::new(head, &()).encode());
    }

    fn chunks(&mut self, connection: ConnectionId) -> Vec<Bytes> {
        let mut chunks = Vec::new();
        self.endpoint.poll_transmit(self.now, connection, &mut chunks);
        chunks
    }

    fn frames(&mut self, connection: ConnectionId) -> Vec<Frame> {
        let (mut bytes, mut decoder) = (Bytes::from(self.chunks(connection).concat()), Decoder::default());
        iter::from_fn(|| decoder.decode(&mut bytes).unwrap()).collect()
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.endpoint.handle_timeout(self.now);
    }

    fn actions(&mut self) -> Vec<Action> {
        iter::from_fn(|| self.endpoint.poll_action()).collect()
    }

    fn incoming(&mut self) -> Vec<Incoming<u32>> {
        iter::from_fn(|| self.endpoint.poll_incoming()).collect()
    }

    /// Each failed request's token, and whether it was sent.
    fn failures(&mut self) -> Vec<(u32, bool)> {
        let failure = |incoming| match incoming {
            Incoming::Failed { token, failure } => Some((token, failure.sent)),
            _ => None,
        };
        self.incoming().into_iter().filter_map(failure).collect()
    }
}

#[test]
fn responses_find_their_requests_in_any_order_and_only_on_their_connection() {
    let mut rig = Rig::new();
    let (first, second) = (rig.dial("a:1"), rig.dial("b:1"));
    rig.ask(first, 10, 0);
    rig.ask(first, 11, 0);
    assert_eq!(rig.actions(), [Action::Transmit(first)]);
    let answers: Vec<_> = rig.frames(first).iter().map(|frame| frame.head.response(ResponseCode::SUCCESS)).collect();

    rig.receive(second, answers[0]);
    for answer in [answers[1], answers[1], answers[0]] {
        rig.receive(first, answer);
    }
    assert!(matches!(rig.incoming()[..], [Incoming::Response { token: 11, .. }, Incoming::Response { token: 10, .. }]));
    assert_eq!(rig.endpoint.request_count(), 0);
}

#[test]
fn small_frames_share_a_chunk_and_a_large_body_is_not_copied() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    let body = Bytes::from(vec![1; 100_000]);
    rig.ask(connection, 1, 100);
    rig.endpoint.request(
        connection,
        Request::new(CODE, &()).with_body(body.clone()),
        rig.now.monotonic + Duration::MAX,
        2,
    );
    let chunks = rig.chunks(connection);
    assert_eq!((chunks.len(), chunks[1].as_ptr()), (2, body.as_ptr()));
}

#[test]
fn a_request_behind_a_full_socket_fails_unsent_and_never_leaves() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    rig.ask(connection, 1, 1 << 20);
    rig.ask(connection, 2, 1);
    assert_eq!(rig.frames(connection).len(), 1);
    rig.now += Duration::from_secs(1);
    assert_eq!(rig.frames(connection), []);
    assert_eq!(rig.failures(), [(2, false)]);
}

#[test]
fn a_timeout_closes_the_connection_only_if_it_was_silent() {
    let mut rig = Rig::new();
    let (silent, slow) = (rig.dial("a:1"), rig.dial("b:1"));
    for (connection, token) in [(silent, 1), (slow, 2), (slow, 3)] {
        rig.ask(connection, token, 0);
    }
    rig.frames(silent);
    let answer = rig.frames(slow)[1].head.response(ResponseCode::SUCCESS);
    rig.receive(slow, answer);
    rig.actions();
    rig.wait(1);
    assert_eq!(rig.failures(), [(1, true), (2, true)]);
    assert_eq!(rig.actions(), [Action::Close(silent)]);
}

#[test]
fn a_full_socket_that_stays_silent_is_closed_although_no_request_can_leave() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    rig.ask(connection, 0, 0);
    rig.ask(connection, 1, 1 << 20);
    let answer = rig.frames(connection)[0].head.response(ResponseCode::SUCCESS);
    rig.receive(connection, answer);
    rig.ask(connection, 2, 0);
    rig.actions();
    rig.wait(1);
    assert_eq!((rig.failures(), rig.actions()), (vec![(1, true), (2, false)], vec![]));

    rig.ask(connection, 3, 0);
    rig.wait(EndpointConfig::default().connect_timeout.as_secs());
    assert_eq!(rig.failures(), [(3, false)]);
    assert_eq!(rig.actions(), [Action::Close(connection)]);
}

#[test]
fn a_lost_connection_fails_its_requests_in_order_and_is_dialled_anew() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    rig.ask(connection, 0, 0);
    rig.frames(connection);
    (1..50).for_each(|token| rig.ask(connection, token, 0));
    rig.endpoint.handle_closed(connection, "reset");
    rig.ask(connection, 50, 0);
    assert_eq!(rig.failures(), (0..=50).map(|token| (token, token == 0)).collect::<Vec<_>>());
    assert_ne!(rig.endpoint.connect(rig.now, "a:1"), connection);
}

#[test]
fn a_oneway_request_ends_with_its_last_byte() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    rig.endpoint.request(connection, Request::new(CODE, &()).oneway(), rig.now.monotonic + Duration::MAX, 1);
    let length = rig.chunks(connection).concat().len();
    rig.endpoint.handle_written(rig.now, connection, length - 1);
    assert!(rig.incoming().is_empty() && !rig.endpoint.is_flushed());
    rig.endpoint.handle_written(rig.now, connection, 1);
    assert!(matches!(rig.incoming()[..], [Incoming::Written(1)]) && rig.endpoint.is_flushed());
}

#[test]
fn a_response_has_its_requests_encoding_and_a_oneway_request_gets_none() {
    let mut rig = Rig::new();
    let connection = rig.accept();
    for head in [Head::request(Encoding::Binary, CODE, 5), Head::request(Encoding::Json, CODE, 6).oneway()] {
        let responder = rig.asked(connection, head);
        rig.endpoint.respond_unsupported(responder);
    }
    let [response] = &rig.frames(connection)[..] else { panic!("one response") };
    assert_eq!((response.head.encoding, response.head.opaque, response.head.code), (Encoding::Binary, 5, 3));
}

#[test]
fn a_frame_over_the_limit_is_not_sent_and_the_connection_lives() {
    let mut rig = Rig::new();
    let connection = rig.accept();
    let responder = rig.asked(connection, Head::request(Encoding::Json, CODE, 1));
    rig.endpoint.respond(responder, Response::success().with_body(vec![0; MAX_FRAME_BYTES]));
    rig.ask(connection, 1, MAX_FRAME_BYTES);
    let [response] = &rig.frames(connection)[..] else { panic!("one response") };
    assert_eq!(response.remark(), "the response is over the frame limit of 16777216 bytes");
    assert_eq!(rig.failures(), [(1, false)]);
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let lengths_0_to_3 = (0..4).map(|length| vec![0, 0, 0, length]);
    for bad in lengths_0_to_3.chain([vec![0, 0, 0, 4, 7, 0, 0, 0], vec![1, 0, 0, 0], b"GET / HTTP/1.1".to_vec()]) {
        let mut rig = Rig::new();
        let (broken, healthy) = (rig.accept(), rig.accept());
        rig.endpoint.handle_bytes(rig.now, broken, bad.into());
        assert_eq!(rig.actions(), [Action::Close(broken)]);
        assert!(matches!(rig.incoming()[..], [Incoming::Closed(Closed { cause: CloseCause::Malformed(_), .. })]));
        rig.asked(healthy, Head::request(Encoding::Json, CODE, 1));
    }
}

#[test]
fn a_peer_that_does_not_read_is_not_read_either() {
    let mut rig = Rig::new();
    let connection = rig.accept();
    let responder = rig.asked(connection, Head::request(Encoding::Json, CODE, 1));
    rig.endpoint.respond(responder, Response::success().with_body(vec![0; 5 << 20]));
    assert_eq!(rig.actions(), [Action::Transmit(connection), Action::PauseReading(connection)]);
    rig.chunks(connection);
    rig.endpoint.handle_written(rig.now, connection, 4 << 20);
    assert_eq!(rig.actions(), [Action::ResumeReading(connection)]);
}

#[test]
fn connecting_and_idling_both_have_a_limit() {
    let mut rig = Rig::new();
    let (idle, busy) = (rig.accept(), rig.accept());
    let opening = rig.endpoint.connect(rig.now, "a:1");
    rig.actions();
    rig.wait(3);
    assert_eq!(rig.actions(), [Action::Close(opening)]);
    rig.receive(busy, Head::request(Encoding::Json, CODE, 1));
    rig.wait(117);
    assert_eq!(rig.actions(), [Action::Close(idle)]);
    assert_eq!(rig.endpoint.poll_timeout(), Some(rig.now.monotonic + Duration::from_secs(3)));
}

fn rig_with(change: impl FnOnce(&mut Limits)) -> Rig {
    let mut config = EndpointConfig::default();
    change(&mut config.limits);
    Rig { endpoint: Endpoint::new(config), ..Rig::new() }
}

fn close_causes(rig: &mut Rig) -> Vec<(ConnectionId, CloseCause)> {
    let closed = |incoming| match incoming {
        Incoming::Closed(Closed { connection, cause, .. }) => Some((connection, cause)),
        _ => None,
    };
    rig.incoming().into_iter().filter_map(closed).collect()
}

fn long_frame() -> Bytes {
    Frame::new(Head::request(Encoding::Json, CODE, 1), &()).with_body(vec![0; 1000]).encode()
}

#[test]
fn a_dripping_frame_runs_out_of_time_but_a_steady_stream_does_not() {
    let mut rig = Rig::new();
    let (dripping, steady) = (rig.accept(), rig.accept());
    let frame = long_frame();
    rig.endpoint.handle_bytes(rig.now, steady, frame.slice(..9));
    for index in 0..6 {
        rig.endpoint.handle_bytes(rig.now, dripping, frame.slice(index..=index));
        rig.endpoint.handle_bytes(rig.now, steady, [&frame[9..], &frame[..9]].concat().into());
        rig.wait(10);
    }
    assert_eq!(close_causes(&mut rig), [(dripping, CloseCause::SlowFrame(Duration::from_secs(60)))]);
    assert_eq!(rig.endpoint.limit_closes(), LimitCloses { frame_timeout: 1, ..LimitCloses::default() });
}

#[test]
fn a_connection_past_the_limit_is_refused() {
    let mut rig = rig_with(|limits| limits.max_connections = 1);
    rig.accept();
    let refused = rig.endpoint.handle_accepted(rig.now, Rig::addresses());
    assert_eq!(close_causes(&mut rig), [(refused, CloseCause::TooManyConnections(1))]);
    assert_eq!(rig.endpoint.limit_closes(), LimitCloses { max_connections: 1, ..LimitCloses::default() });
}

#[test]
fn when_buffers_are_full_the_connection_that_holds_most_goes() {
    let mut rig = rig_with(|limits| (limits.max_buffered_bytes, limits.max_total_buffered_bytes) = (800, 1000));
    // An unfinished frame takes twice the bytes that have arrived.
    let [alone, large, small, later] = [(); 4].map(|()| rig.accept());
    for (connection, bytes) in [(alone, 401), (large, 350), (small, 151), (later, 349)] {
        rig.endpoint.handle_bytes(rig.now, connection, long_frame().slice(..bytes));
    }
    assert_eq!(
        close_causes(&mut rig),
        [(alone, CloseCause::BufferFull(800)), (large, CloseCause::AllBuffersFull(1000))]
    );
    assert_eq!(
        rig.endpoint.limit_closes(),
        LimitCloses { max_buffered_bytes: 1, max_total_buffered_bytes: 1, ..LimitCloses::default() }
    );
}

#[test]
fn a_long_header_is_refused_before_it_arrives() {
    let mut rig = rig_with(|limits| limits.max_header_bytes = 10);
    let connection = rig.accept();
    rig.endpoint.handle_bytes(rig.now, connection, long_frame().slice(..8));
    assert_eq!(
        close_causes(&mut rig),
        [(connection, CloseCause::Malformed(DecodeError::HeaderOverLimit { limit: 10 }))]
    );
    assert_eq!(rig.endpoint.limit_closes(), LimitCloses { max_header_bytes: 1, ..LimitCloses::default() });
}

#[test]
fn a_queued_request_is_signed_with_the_credentials_of_the_moment_it_leaves() {
    let mut rig = Rig::new();
    let connection = rig.dial("a:1");
    rig.ask(connection, 1, 10);
    let credentials = Credentials::new("rotated", "secret");
    rig.endpoint.set_credentials(Some(credentials.clone()));
    let frame = rig.frames(connection).remove(0);
    assert!(credentials.has_signed(&frame.fields, &frame.body));
}

/// A host that decodes each connection's frames itself.
mod with_a_reader {
    use super::*;

    fn read(rig: &mut Rig, connection: ConnectionId, reader: &mut FrameReader, bytes: &[u8]) {
        reader.read(Bytes::copy_from_slice(bytes));
        rig.endpoint.handle_frames(rig.now, connection, reader);
    }

    fn accept(rig: &mut Rig) -> (ConnectionId, FrameReader) {
        (rig.accept(), rig.endpoint.frame_reader())
    }

    #[test]
    fn the_frames_before_a_malformed_one_are_served() {
        let mut rig = Rig::new();
        let (connection, mut reader) = accept(&mut rig);
        let frame = long_frame();
        read(&mut rig, connection, &mut reader, &frame[..9]);
        read(&mut rig, connection, &mut reader, &[&frame[9..], &frame, &[0; 4], &frame].concat());
        let malformed = CloseCause::Malformed(DecodeError::TooShort { length: 4 });
        assert!(matches!(
            &rig.incoming()[..],
            [Incoming::Request(_), Incoming::Request(_), Incoming::Closed(closed)] if closed.cause == malformed
        ));
    }

    #[test]
    fn an_unfinished_frame_counts_against_the_limits_on_memory_and_time() {
        let mut rig = rig_with(|limits| limits.max_buffered_bytes = 800);
        let [mut large, mut slow, mut finished] = [(); 3].map(|()| accept(&mut rig));
        let frame = long_frame();
        read(&mut rig, large.0, &mut large.1, &frame[..401]);
        read(&mut rig, slow.0, &mut slow.1, &frame[..100]);
        read(&mut rig, finished.0, &mut finished.1, &frame[..100]);
        read(&mut rig, finished.0, &mut finished.1, &frame[100..]);
        assert_eq!(rig.endpoint.buffered_bytes(), 200);
        rig.wait(60);
        let too_slow = CloseCause::SlowFrame(Duration::from_secs(60));
        assert_eq!(close_causes(&mut rig), [(large.0, CloseCause::BufferFull(800)), (slow.0, too_slow)]);
        assert_eq!(rig.endpoint.buffered_bytes(), 0);
    }

    #[test]
    fn nothing_is_served_or_kept_once_the_endpoint_takes_no_more_requests() {
        let mut rig = Rig::new();
        let (connection, mut reader) = accept(&mut rig);
        rig.endpoint.stop_taking_requests(rig.now);
        let frame = long_frame();
        read(&mut rig, connection, &mut reader, &[&frame, &frame[..100]].concat());
        read(&mut rig, connection, &mut reader, &frame[100..200]);
        assert!(rig.incoming().is_empty());
        assert_eq!(reader.held_bytes(), 0);
    }
}
