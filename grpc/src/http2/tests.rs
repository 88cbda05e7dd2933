//! A session that is given frames by hand. The service's tests meet it with the client of the crate `h2`.

use bytes::BufMut;

use super::frame::{Frame, code, flag, head, kind, setting};
use super::hpack::{self, Decoder};
use super::session::{MAX_STREAMS, PREFACE};
use super::*;

const WHOLE: u8 = flag::END_HEADERS | flag::END_STREAM;

fn frame(kind: u8, flags: u8, stream: StreamId, payload: &[u8]) -> Vec<u8> {
    [&head(kind, flags, stream, payload.len()), payload].concat()
}

fn block(name: &str, value: &[u8]) -> Vec<u8> {
    let mut block = Vec::new();
    hpack::encode(&mut block, name.as_bytes(), value);
    block
}

fn open(stream: StreamId) -> Vec<u8> {
    frame(kind::HEADERS, flag::END_HEADERS, stream, &block(":path", b"/a"))
}

fn set(id: u16, value: u32) -> Vec<u8> {
    frame(kind::SETTINGS, 0, 0, &[&id.to_be_bytes()[..], &value.to_be_bytes()].concat())
}

fn widen(stream: StreamId, increment: u32) -> Vec<u8> {
    frame(kind::WINDOW_UPDATE, 0, stream, &increment.to_be_bytes())
}

fn connected() -> Session {
    let mut session = Session::new();
    assert_eq!(feed(&mut session, PREFACE), Ok(vec![]));
    written(&mut session);
    session
}

/// Each event in words.
fn events(session: &mut Session, input: &mut &[u8]) -> Result<Vec<String>, Error> {
    let mut events = Vec::new();
    while let Some((id, event)) = session.next_event(input)? {
        let end = |is_last| if is_last { ", last" } else { "" };
        events.push(match event {
            Event::Opened { headers, is_last } => {
                format!("{id} opens {}{}", headers.path().escape_ascii(), end(is_last))
            }
            Event::Data { bytes, is_last } => format!("{id} has {}{}", bytes.escape_ascii(), end(is_last)),
            Event::Reset => format!("{id} is reset"),
        });
    }
    Ok(events)
}

fn feed(session: &mut Session, mut input: &[u8]) -> Result<Vec<String>, Error> {
    events(session, &mut input).inspect(|_| assert!(input.is_empty()))
}

/// Takes the output, as its frames.
fn written(session: &mut Session) -> Vec<Vec<u8>> {
    let (mut rest, mut frames) = (session.output.unwritten(), Vec::new());
    while let Some(Frame { kind, flags, stream, payload }) = Frame::split_off(&mut rest).unwrap() {
        frames.push(frame(kind, flags, stream, payload));
    }
    session.output.advance(session.output.unwritten().len());
    frames
}

/// Sends on `stream` for as long as there is room, with a socket that takes all, and returns how much that was.
fn send_most(session: &mut Session, stream: StreamId) -> usize {
    let mut sent = 0;
    while session.send_data(stream, |mut payload| {
        sent += payload.remaining_mut();
        payload.put_bytes(7, payload.remaining_mut());
    }) {
        written(session);
    }
    sent
}

/// Every kind of frame that a client may send.
fn conversation() -> Vec<u8> {
    let path = block(":path", b"/b");
    let (start, rest) = path.split_at(3);
    [
        PREFACE.to_vec(),
        set(setting::INITIAL_WINDOW_SIZE, 100),
        frame(kind::SETTINGS, flag::ACK, 0, &[]),
        open(1),
        frame(kind::HEADERS, flag::PADDED | flag::PRIORITY, 3, &[&[2, 0, 0, 0, 1, 9], start, &[0, 0]].concat()),
        frame(kind::CONTINUATION, flag::END_HEADERS, 3, rest),
        frame(2, 0, 9, &[0, 0, 0, 1, 9]),
        frame(0xee, 0xff, 1, b"an extension"),
        frame(kind::DATA, flag::PADDED, 1, b"\x01one\0"),
        widen(1, 5),
        frame(kind::PING, 0, 0, b"12345678"),
        frame(kind::HEADERS, WHOLE, 1, &block("trailer", b"x")),
        frame(kind::RST_STREAM, 0, 3, &[0, 0, 0, 8]),
        frame(kind::DATA, flag::END_STREAM, 3, b"late"),
        // The first requests in appendix C.4 of RFC 7541, which use the table and Huffman's code.
        frame(kind::HEADERS, WHOLE, 5, b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff"),
        frame(kind::HEADERS, WHOLE, 7, b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf"),
    ]
    .concat()
}

#[test]
fn the_events_are_the_same_however_the_bytes_are_cut() {
    let expected =
        ["1 opens /a", "3 opens /b", "1 has one", "1 has , last", "3 is reset", "5 opens /, last", "7 opens /, last"];
    let conversation = conversation();
    for read_bytes in 1..=conversation.len() {
        let (mut session, mut buffer, mut seen) = (Session::new(), Vec::new(), Vec::new());
        written(&mut session);
        for read in conversation.chunks(read_bytes) {
            buffer.extend_from_slice(read);
            let mut rest = &buffer[..];
            seen.extend(events(&mut session, &mut rest).unwrap());
            buffer = rest.to_vec();
        }
        assert_eq!(seen, expected);
        let acks = [frame(kind::SETTINGS, flag::ACK, 0, &[]), frame(kind::PING, flag::ACK, 0, b"12345678")];
        assert_eq!(written(&mut session), acks);
    }
}

#[test]
fn any_changed_byte_is_served_or_ends_the_connection_with_its_cause() {
    let conversation = conversation();
    for (position, byte) in (0..conversation.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
        let (mut session, mut changed) = (Session::new(), conversation.clone());
        changed[position] = byte;
        if let Err(error) = events(&mut session, &mut &changed[..]) {
            let last = written(&mut session).pop().unwrap();
            assert!(last[3] == kind::GOAWAY && last.ends_with(error.cause.as_bytes()));
        }
    }
}

#[test]
fn what_breaks_the_protocol_or_a_limit_ends_the_connection() {
    let headers = |block: &[u8]| frame(kind::HEADERS, WHOLE, 5, block);
    let unfinished = frame(kind::HEADERS, 0, 5, &[]);
    let in_table = [&[0x40], &block("x", &[b'y'; 4000])[1..]].concat();
    let cases = [
        (code::FRAME_SIZE_ERROR, head(kind::DATA, 0, 3, (16 << 10) + 1).to_vec()),
        (code::FRAME_SIZE_ERROR, frame(kind::PING, 0, 0, &[0; 7])),
        (code::FRAME_SIZE_ERROR, frame(kind::SETTINGS, 0, 0, &[0; 7])),
        (code::FRAME_SIZE_ERROR, frame(kind::DATA, flag::PADDED, 3, &[])),
        (code::PROTOCOL_ERROR, frame(kind::DATA, flag::PADDED, 3, &[1])),
        (code::PROTOCOL_ERROR, frame(kind::DATA, 0, 5, &[])),
        (code::PROTOCOL_ERROR, frame(kind::CONTINUATION, flag::END_HEADERS, 3, &[])),
        (code::PROTOCOL_ERROR, frame(kind::PUSH_PROMISE, 0, 3, &[0; 4])),
        (code::PROTOCOL_ERROR, open(1)),
        (code::PROTOCOL_ERROR, open(4)),
        (code::PROTOCOL_ERROR, widen(3, 0)),
        (code::PROTOCOL_ERROR, [unfinished.clone(), widen(0, 1)].concat()),
        (code::PROTOCOL_ERROR, headers(&block("x-mq-client-id", b"two\nlines"))),
        (code::STREAM_CLOSED, frame(kind::DATA, flag::END_STREAM, 3, &[]).repeat(2)),
        (code::FLOW_CONTROL_ERROR, widen(0, i32::MAX as u32)),
        (code::FLOW_CONTROL_ERROR, widen(3, i32::MAX as u32)),
        (code::FLOW_CONTROL_ERROR, set(setting::INITIAL_WINDOW_SIZE, 1 << 31)),
        (code::COMPRESSION_ERROR, headers(b"\x80")),
        (code::COMPRESSION_ERROR, headers(b"\xbe")),
        (code::COMPRESSION_ERROR, headers(b"\xff\xff\xff\xff\xff\xff\x01")),
        (code::COMPRESSION_ERROR, headers(b"\x3f\xe2\x1f")),
        (code::COMPRESSION_ERROR, headers(b"\x04\x05abc")),
        // Huffman's code: padding of zeros, a whole byte of padding, and EOS.
        (code::COMPRESSION_ERROR, headers(b"\x04\x81\x18")),
        (code::COMPRESSION_ERROR, headers(b"\x04\x82\x1f\xff")),
        (code::COMPRESSION_ERROR, headers(b"\x04\x84\xff\xff\xff\xff")),
        (code::ENHANCE_YOUR_CALM, [unfinished, frame(kind::CONTINUATION, 0, 5, &[0; 16 << 10]).repeat(5)].concat()),
        (code::ENHANCE_YOUR_CALM, headers(&[&in_table[..], &[0xbe; 20]].concat())),
    ];
    for (index, (code, input)) in cases.into_iter().enumerate() {
        let mut session = connected();
        feed(&mut session, &open(3)).unwrap();
        assert_eq!(feed(&mut session, &input).map_err(|error| error.code), Err(code), "case {index}");
    }
    let error = feed(&mut Session::new(), b"GET").unwrap_err();
    assert_eq!(error.to_string(), "bad HTTP/2: the client speaks another protocol");
}

#[test]
fn the_table_of_headers_forgets_its_oldest() {
    let mut decoder = Decoder::new();
    let mut decode = |block: &[u8]| {
        let mut names = Vec::new();
        let note = |name: &[u8], _: &[u8]| {
            names.extend_from_slice(name);
            Ok(())
        };
        decoder.decode(block, note).ok()?;
        String::from_utf8(names).ok()
    };
    // Each takes a half of the table.
    let added = |name| [&[0x40], &block(name, &[b'v'; 2048 - 33])[1..]].concat();
    assert_eq!(decode(&[added("a"), added("b"), vec![0xbe, 0xbf]].concat()).unwrap(), "abba");
    assert_eq!(decode(&[added("c"), vec![0xbe, 0xbf]].concat()).unwrap(), "ccb");
    assert_eq!(decode(&[0xc0]), None);
    // The size becomes 2,048.
    assert_eq!(decode(b"\x3f\xe1\x0f\xbe").unwrap(), "c");
    assert_eq!(decode(&[0xbf]), None);
}

#[test]
fn no_more_is_sent_than_both_windows_take() {
    let mut session = connected();
    feed(&mut session, &[set(setting::INITIAL_WINDOW_SIZE, 40_000), open(1), open(3)].concat()).unwrap();
    assert_eq!([send_most(&mut session, 1), send_most(&mut session, 3)], [40_000, 25_535]);
    // A smaller initial window takes from those of the open streams, here to below zero.
    feed(&mut session, &[widen(0, 1 << 20), set(setting::INITIAL_WINDOW_SIZE, 30_000), widen(1, 9_000)].concat())
        .unwrap();
    assert_eq!([send_most(&mut session, 1), send_most(&mut session, 3)], [0, 4_465]);
    feed(&mut session, &widen(1, 1_007)).unwrap();
    assert_eq!(send_most(&mut session, 1), 7);
}

#[test]
fn little_is_framed_while_the_socket_takes_nothing() {
    let mut session = connected();
    feed(&mut session, &[set(setting::INITIAL_WINDOW_SIZE, 1 << 30), widen(0, 1 << 30), open(1)].concat()).unwrap();
    while session.send_data(1, |mut payload| payload.put_bytes(7, payload.remaining_mut())) {}
    assert_eq!(session.output.unwritten().len() >> 10, 64);
}

#[test]
fn data_for_an_ended_stream_still_opens_the_connections_window() {
    let mut session = connected();
    feed(&mut session, &open(1)).unwrap();
    session.end(1, &[]);
    let ended = [frame(kind::HEADERS, WHOLE, 1, &[]), frame(kind::RST_STREAM, 0, 1, &[0; 4])];
    assert_eq!(written(&mut session), ended);
    assert_eq!(feed(&mut session, &frame(kind::DATA, 0, 1, &[0; 16 << 10]).repeat(32)), Ok(vec![]));
    assert_eq!(written(&mut session), [widen(0, 512 << 10)]);
}

#[test]
fn a_stream_is_refused_past_the_limit_and_while_closing() {
    let refused = |stream| frame(kind::RST_STREAM, 0, stream, &code::REFUSED_STREAM.to_be_bytes());
    let mut session = connected();
    let streams: Vec<_> = (1..).step_by(2).take(MAX_STREAMS + 1).collect();
    let opened = feed(&mut session, &streams.iter().flat_map(|&id| open(id)).collect::<Vec<_>>()).unwrap();
    assert_eq!((opened.len(), written(&mut session)), (MAX_STREAMS, vec![refused(2049)]));

    let mut session = connected();
    feed(&mut session, &open(1)).unwrap();
    session.close();
    assert_eq!(feed(&mut session, &open(3)), Ok(vec![]));
    assert_eq!(written(&mut session), [frame(kind::GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]), refused(3)]);
    assert!(!session.is_finished());
    session.end(1, &[]);
    written(&mut session);
    assert!(session.is_finished());
}

#[test]
fn a_size_for_the_clients_table_is_confirmed_once_and_long_headers_take_several_frames() {
    let mut session = connected();
    feed(&mut session, &[set(setting::HEADER_TABLE_SIZE, 0), frame(kind::HEADERS, WHOLE, 1, &[])].concat()).unwrap();
    written(&mut session);
    session.send_headers(1, &[]);
    session.end(1, &[(b"long", &[b'v'; 20_000])]);
    let long = block("long", &[b'v'; 20_000]);
    let expected = [
        frame(kind::HEADERS, flag::END_HEADERS, 1, &[hpack::NO_TABLE]),
        frame(kind::HEADERS, flag::END_STREAM, 1, &long[..16 << 10]),
        frame(kind::CONTINUATION, flag::END_HEADERS, 1, &long[16 << 10..]),
    ];
    assert_eq!(written(&mut session), expected);
}
