//! Two neutral ends of the wire, so that a broker or a producer is measured without the cost of the other.
//!
//! They share no code with Ogive. `blast` into `sink` is the limit of loopback.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

const USAGE: &str = "\
usage: wire sink PORT [FILE]
           a name server and broker that acknowledge everything, and append the requests to FILE
       wire blast ADDRESS TOPIC IN_FLIGHT BYTES WARM_S RUN_S
           pre-encoded sends to a broker; prints how many were acknowledged";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sink", port] => sink(port, None),
        ["sink", port, file] => sink(port, Some(file)),
        ["blast", address, topic, in_flight, bytes, warm, run] => blast(address, topic, [in_flight, bytes, warm, run]),
        _ => Err(USAGE.into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn sink(port: &str, file: Option<&str>) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?))?;
    let address = listener.local_addr()?;
    println!("listening on {address}");
    loop {
        let (stream, _) = listener.accept()?;
        let log = file.map(|path| File::options().create(true).append(true).open(path)).transpose()?;
        thread::spawn(move || acknowledge(stream, address, log));
    }
}

/// Serves one connection until it fails or closes.
fn acknowledge(mut stream: TcpStream, address: SocketAddr, mut log: Option<File>) -> io::Result<()> {
    const ROUTE_REQUEST: u32 = 105;
    const ONEWAY_FLAG: u32 = 2;

    let route = format!(
        concat!(
            r#"{{"brokerDatas":[{{"brokerAddrs":{{"0":"{}"}},"brokerName":"sink","cluster":"c","#,
            r#""enableActingMaster":false}}],"filterServerTable":{{}},"queueDatas":[{{"brokerName":"sink","#,
            r#""perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}}]}}"#,
        ),
        address
    );
    stream.set_nodelay(true)?;
    let (mut input, mut output, mut header) = (Input::new(), Vec::new(), Vec::new());
    loop {
        let requests = input.read_frames(&mut stream)?;
        for frame in frames(requests) {
            let request = Head::parse(frame)?;
            if request.flag & ONEWAY_FLAG != 0 {
                continue;
            }
            header.clear();
            write!(
                header,
                concat!(
                    r#"{{"code":0,"extFields":{{"queueId":"0","TRACE_ON":"true","MSG_REGION":"DefaultRegion","#,
                    r#""msgId":"7F00000100002A9F0000000000000000","queueOffset":"0"}},"flag":1,"language":"JAVA","#,
                    r#""opaque":{},"serializeTypeCurrentRPC":"JSON","version":409}}"#,
                ),
                request.opaque.cast_signed()
            )?;
            put_frame(&mut output, &header, if request.code == ROUTE_REQUEST { route.as_bytes() } else { b"" });
        }
        if let Some(log) = &mut log {
            log.write_all(requests)?;
        }
        stream.write_all(&output)?;
        output.clear();
    }
}

fn blast(address: &str, topic: &str, numbers: [&str; 4]) -> Result<(), Box<dyn Error>> {
    let [in_flight, bytes, warm, run] = numbers.map(str::parse::<u64>);
    let (in_flight, bytes, warm, run) = (in_flight?, bytes?, warm?, run?);
    if in_flight == 0 || run == 0 {
        return Err("IN_FLIGHT and RUN_S must be at least 1".into());
    }
    let mut random = fastrand::Rng::with_seed(1);
    let body: Vec<u8> = (0..bytes).map(|_| random.u8(..)).collect();
    let mut requests = [0, 1, 2, 3].map(|queue| SendRequest::new(topic, queue, &body));

    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (mut input, mut output) = (Input::new(), Vec::new());
    let (mut sent, mut answered) = (0, 0);
    let mut load = |seconds| -> io::Result<(u64, u64)> {
        let (mut ok, mut failed) = (0, 0);
        let end = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < end {
            while sent - answered < in_flight {
                output.extend_from_slice(requests[(sent % 4) as usize].numbered(sent)?);
                sent += 1;
            }
            stream.write_all(&output)?;
            output.clear();
            for frame in frames(input.read_frames(&mut stream)?) {
                answered += 1;
                *(if Head::parse(frame)?.code == 0 { &mut ok } else { &mut failed }) += 1;
            }
        }
        Ok((ok, failed))
    };

    load(warm)?;
    println!("counting");
    let (ok, failed) = load(run)?;
    println!("ok={ok} failed={failed} per_s={}", ok / run);
    Ok(())
}

/// An encoded send, with room for a serial number in its unique key and in its opaque.
struct SendRequest {
    frame: Vec<u8>,
    slots: Vec<usize>,
}

impl SendRequest {
    const SLOT: &str = "########";

    fn new(topic: &str, queue: u32, body: &[u8]) -> Self {
        let header = format!(
            concat!(
                r#"{{"code":310,"extFields":{{"a":"load","b":"{0}","c":"TBW102","d":"4","e":"{1}","f":"0","#,
                r#""g":"1798194853000","h":"0","#,
                r#""i":"UNIQ_KEY\u00017F00000100000000000000000{2}\u0002WAIT\u0001true\u0002TAGS\u0001tag","#,
                r#""j":"0","k":"false","m":"false"}},"flag":0,"language":"JAVA","opaque":1{2},"#,
                r#""serializeTypeCurrentRPC":"JSON","version":409}}"#,
            ),
            topic,
            queue,
            Self::SLOT
        );
        let mut frame = Vec::new();
        put_frame(&mut frame, header.as_bytes(), body);
        Self { frame, slots: header.match_indices(Self::SLOT).map(|(at, _)| 8 + at).collect() }
    }

    fn numbered(&mut self, serial: u64) -> io::Result<&[u8]> {
        for &at in &self.slots {
            write!(&mut self.frame[at..], "{:08}", serial % 100_000_000)?;
        }
        Ok(&self.frame)
    }
}

/// The bytes read from a connection. A frame may have up to 16 MiB, as with Apache.
struct Input {
    buffer: Vec<u8>,
    filled: usize,
    handed_out: usize,
}

impl Input {
    fn new() -> Self {
        Self { buffer: vec![0; 16 << 20], filled: 0, handed_out: 0 }
    }

    /// Reads once, and returns the bytes of the frames that are now complete.
    fn read_frames(&mut self, stream: &mut TcpStream) -> io::Result<&[u8]> {
        if self.handed_out > 0 {
            self.buffer.copy_within(self.handed_out..self.filled, 0);
            self.filled -= self.handed_out;
        }
        // A bounded read keeps the work in the cache, and answers flowing.
        let end = self.buffer.len().min(self.filled + (256 << 10));
        match stream.read(&mut self.buffer[self.filled..end])? {
            0 => return Err(io::Error::other("the connection closed, or a frame is too long")),
            count => self.filled += count,
        }
        self.handed_out = frames(&self.buffer[..self.filled]).map(<[u8]>::len).sum();
        Ok(&self.buffer[..self.handed_out])
    }
}

/// The complete frames at the start of `bytes`.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..4 + word(bytes, 0)? as usize))
}

fn put_frame(output: &mut Vec<u8>, header: &[u8], body: &[u8]) {
    output.extend(((4 + header.len() + body.len()) as u32).to_be_bytes());
    output.extend((header.len() as u32).to_be_bytes());
    output.extend(header);
    output.extend(body);
}

/// What matters here of a header in either encoding.
struct Head {
    code: u32,
    opaque: u32,
    flag: u32,
}

impl Head {
    fn parse(frame: &[u8]) -> io::Result<Self> {
        Self::find(frame).ok_or_else(|| io::Error::other("a frame has a malformed header"))
    }

    fn find(frame: &[u8]) -> Option<Self> {
        let header = frame.get(8..8 + (word(frame, 4)? & 0xff_ffff) as usize)?;
        if frame[4] == 1 {
            return Some(Self { code: word(header, 0)? >> 16, opaque: word(header, 5)?, flag: word(header, 9)? });
        }
        // Clients put the code first and the others near the end, so neither search crosses the long middle.
        let code = header.strip_prefix(br#"{"code":"#).or_else(|| after_last(header, br#""code":"#))?;
        let (opaque, flag) = (after_last(header, br#""opaque":"#)?, after_last(header, br#""flag":"#)?);
        Some(Self { code: number(code), opaque: number(opaque), flag: number(flag) })
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

fn after_last<'a>(text: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    text.windows(key.len()).rposition(|window| window == key).map(|at| &text[at + key.len()..])
}

/// The 32 bits of the decimal number at the start of `text`.
fn number(text: &[u8]) -> u32 {
    if let Some(magnitude) = text.strip_prefix(b"-") {
        return digits(magnitude).wrapping_neg();
    }
    digits(text)
}

fn digits(text: &[u8]) -> u32 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}
