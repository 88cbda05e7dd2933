//! A session that is given frames by hand. The service's tests meet it with the client of the crate `h2`.

use bytes::BufMut;

use super::frame::{Frame, HEAD_BYTES, MAX_PAYLOAD_BYTES, code, flag, head, kind, setting};
use super::headers::{MAX_BLOCK_BYTES, MAX_HEADER_BYTES};
use super::hpack::{self, Decoder, HEADER_BYTES};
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

#[test]
fn a_call_that_is_cancelled_before_its_headers_leaves_the_others_alone() {
    let mut session = connected();
    let input = [open(1), frame(kind::RST_STREAM, 0, 5, &[0, 0, 0, 8]), open(3), open(7)].concat();
    assert_eq!(feed(&mut session, &input).unwrap(), ["1 opens /a", "3 opens /a", "7 opens /a"]);
    assert!(session.is_open(1) && written(&mut session).is_empty());
}

#[test]
fn a_second_goaway_names_no_later_stream_than_the_first() {
    let mut session = connected();
    feed(&mut session, &open(1)).unwrap();
    session.close();
    feed(&mut session, &[open(3), widen(0, 0)].concat()).unwrap_err();
    let last = written(&mut session).pop().unwrap();
    assert_eq!(last[HEAD_BYTES..][..8], [0, 0, 0, 1, 0, 0, 0, 1]);
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % limit
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// At most `2^max_bits`, and mostly far less.
    fn size(&mut self, max_bits: usize) -> usize {
        let bits = self.below(max_bits + 1);
        self.below((1 << bits) + 1)
    }

    fn bytes(&mut self, max_bits: usize) -> Vec<u8> {
        (0..self.size(max_bits)).map(|_| self.below(256) as u8).collect()
    }
}

/// A block of headers that is well-formed, though it may be far over the limits.
fn random_block(random: &mut Random) -> Vec<u8> {
    let mut headers = if random.one_in(8) { b"\x20\x3f\xe1\x1f".to_vec() } else { Vec::new() };
    for _ in 0..random.size(3) {
        headers.extend(match random.below(40) {
            0 => block("large", &vec![b'v'; random.size(16)]),
            1..8 => {
                let added = block("added", &vec![b'v'; random.size(11)]);
                [&[0x40], &added[1..], &vec![0xbe; random.size(5)]].concat()
            }
            8..16 => b"\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff".to_vec(),
            _ => vec![0x81 + random.below(61) as u8],
        });
    }
    headers
}

/// `block` as `HEADERS` and any number of `CONTINUATION`.
fn random_headers(random: &mut Random, stream: StreamId, mut flags: u8, mut block: &[u8]) -> Vec<u8> {
    let (mut frames, mut kind) = (Vec::new(), kind::HEADERS);
    while let Some(part) = block.split_off(..random.size(14)) {
        frames.extend(frame(kind, flags, stream, part));
        (kind, flags) = (kind::CONTINUATION, 0);
    }
    [frames, frame(kind, flags | flag::END_HEADERS, stream, block)].concat()
}

/// What a client sends on one connection. Some clients make many mistakes, and some next to none.
fn random_conversation(random: &mut Random) -> Vec<u8> {
    let steps_per_mistake = 4 << random.below(10);
    let (mut input, mut last) = ([PREFACE, &open(1)].concat(), 1);
    for _ in 0..random.size(8) {
        let stream = last - 2 * random.size(2).min(last as usize / 2) as StreamId;
        let end = if random.one_in(8) { flag::END_STREAM } else { 0 };
        let mut frames = match random.below(1000) {
            0 => (0..=MAX_STREAMS).flat_map(|_| open(next_stream(&mut last))).collect(),
            1..4 => frame(kind::GOAWAY, 0, 0, &[0; 8]),
            4..350 => {
                let block = if random.one_in(steps_per_mistake) { random.bytes(6) } else { random_block(random) };
                random_headers(random, next_stream(&mut last), end, &block)
            }
            350..360 => random_headers(random, stream, flag::END_STREAM, &block("trailer", b"x")),
            360..550 => frame(kind::DATA, end, stream, &vec![7; random.size(14)]),
            550..600 => frame(kind::DATA, flag::PADDED, stream, b"\x02data\0\0"),
            600..700 => frame(kind::RST_STREAM, 0, stream, &[0, 0, 0, 8]),
            700..850 => widen(if random.one_in(2) { 0 } else { stream }, 1 + random.size(27) as u32),
            850..930 => set(random.below(8) as u16, random.size(30) as u32),
            _ => frame(kind::PING, end, 0, &[0; 8]),
        };
        if random.one_in(steps_per_mistake) {
            let (position, byte) = (random.below(frames.len()), random.below(256) as u8);
            match random.below(3) {
                0 => frames[position] = byte,
                1 => frames.truncate(position),
                _ => frames = frame(random.below(11) as u8, byte, stream * random.below(3) as u32, &random.bytes(4)),
            }
        }
        input.extend(frames);
    }
    input
}

fn next_stream(last: &mut StreamId) -> StreamId {
    *last += 2;
    *last
}

/// Serves `input` with answers that depend only on `seed`, and checks the limits on the way. Returns the output, and the
/// error that has ended the connection.
fn serve_randomly(seed: u64, mut input: &[u8], mut read_bytes: impl FnMut() -> usize) -> (Vec<Vec<u8>>, Option<Error>) {
    let (mut session, mut random) = (Session::new(), Random(seed));
    let (mut buffer, mut opened, mut output) = (Vec::new(), Vec::new(), Vec::new());
    let mut failure = None;
    while failure.is_none() && !input.is_empty() {
        buffer.extend_from_slice(input.split_off(..read_bytes().min(input.len())).unwrap());
        let mut rest = &buffer[..];
        while let Ok(Some((id, event))) = session.next_event(&mut rest).map_err(|error| failure = Some(error)) {
            if let Event::Opened { headers, .. } = event {
                let size: usize = headers.iter().map(|(name, value)| HEADER_BYTES + name.len() + value.len()).sum();
                assert!(size <= MAX_HEADER_BYTES, "seed {seed}");
                opened.push(id);
            }
            match random.below(64) {
                0..8 => session.send_headers(id, &[(b":status", b"200")]),
                8 => session.end(id, &[(b"grpc-status", b"0")]),
                9 => output.extend(written(&mut session)),
                10..14 => {
                    while session.send_data(id, |mut payload| payload.put_bytes(7, payload.remaining_mut())) {
                        assert!(session.output.unwritten().len() < (80 << 10) + HEAD_BYTES, "seed {seed}");
                    }
                }
                _ => {}
            }
        }
        buffer = rest.to_vec();
        assert!(failure.is_some() || buffer.len() < HEAD_BYTES + MAX_PAYLOAD_BYTES, "seed {seed}");
        // This is the capacity of a vector, which doubles.
        assert!(session.unfinished_bytes() < 2 * MAX_BLOCK_BYTES, "seed {seed}");
    }
    assert!(opened.iter().filter(|&&id| session.is_open(id)).count() <= MAX_STREAMS, "seed {seed}");
    output.extend(written(&mut session));
    (output, failure)
}

/// `OGIVE_SEEDS=100000` tries more connections.
#[test]
fn random_frames_are_served_within_the_limits_however_they_are_cut() {
    let seeds = std::env::var("OGIVE_SEEDS").map_or(2000, |count| count.parse().expect("a number of seeds"));
    for seed in 0..seeds {
        let mut random = Random(seed);
        let input = random_conversation(&mut random);
        let (output, failure) = serve_randomly(seed, &input, || 1 + random.size(16));
        if let Some(error) = failure {
            let last = output.last().unwrap();
            assert!(last[3] == kind::GOAWAY && last.ends_with(error.cause.as_bytes()), "seed {seed}");
        }
        assert!((output, failure) == serve_randomly(seed, &input, || usize::MAX), "seed {seed}");
    }
}
