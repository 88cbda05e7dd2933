//! Pre-encoded sends, from one thread. It never blocks on a write, so no window is too large.

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::frame::{Head, Input, frames, put_head};

/// No more frames are added to a write that has this many bytes.
const WRITE_BYTES: usize = 512 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) fn run(address: &str, topic: &str, numbers: [&str; 4], options: &[&str]) -> Result<(), Box<dyn Error>> {
    let [in_flight, bytes, warm, run] = numbers.map(str::parse::<u64>);
    let (in_flight, bytes, warm, run) = (in_flight?, bytes?, warm?, run?);
    let (mut connections, mut queues, mut count) = (1, 4, u64::MAX);
    let (mut topics, mut properties) = (vec![topic.to_owned()], String::new());
    for option in options {
        match option.splitn(3, '=').collect::<Vec<_>>()[..] {
            ["connections", number] => connections = number.parse()?,
            ["topics", number] => topics = (0..number.parse()?).map(|index: u32| format!("{topic}-{index}")).collect(),
            ["queues", number] => queues = number.parse()?,
            ["property", name, value] => properties += &format!(r"\u0002{name}\u0001{value}"),
            ["count", number] => count = number.parse()?,
            _ => return Err(crate::USAGE.into()),
        }
    }
    if [run, connections, queues, count, topics.len() as u64].contains(&0) || in_flight < connections {
        return Err("RUN_S and each N must be at least 1, and IN_FLIGHT at least 1 for each connection".into());
    }

    let mut random = fastrand::Rng::with_seed(1);
    let body: Vec<u8> = (0..bytes).map(|_| random.u8(..)).collect();
    let targets = (0..queues).flat_map(|queue| topics.iter().map(move |topic| (topic, queue)));
    let heads = targets.map(|(topic, queue)| SendHead::new(topic, queue, &properties, body.len())).collect();
    let poll = Poll::new()?;
    let connect = |index| Connection::open(address, (in_flight + index) / connections, &poll, Token(index as usize));
    let connections = (0..connections).map(connect).collect::<io::Result<_>>()?;
    let mut blast = Blast { poll, connections, requests: Requests { heads, body, serial: 0 } };

    blast.load(warm, u64::MAX)?;
    println!("counting");
    let started = Instant::now();
    let Counts { ok, failed, .. } = blast.load(run, count)?;
    println!("ok={ok} failed={failed} per_s={:.1}", ok as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

struct Blast {
    poll: Poll,
    connections: Vec<Connection>,
    requests: Requests,
}

#[derive(Default)]
struct Counts {
    /// How many more sends to start.
    wanted: u64,
    in_flight: u64,
    ok: u64,
    failed: u64,
}

impl Blast {
    /// Keeps the windows full for `seconds` or until `count` sends have succeeded, and then drains them.
    fn load(&mut self, seconds: u64, count: u64) -> io::Result<Counts> {
        let end = Instant::now() + Duration::from_secs(seconds);
        let mut counts = Counts { wanted: if seconds == 0 { 0 } else { count }, ..Counts::default() };
        for connection in &mut self.connections {
            connection.send(&mut self.requests, &mut counts)?;
        }
        let mut events = Events::with_capacity(1024);
        while counts.in_flight > 0 {
            self.poll.poll(&mut events, Some(TIME_LIMIT))?;
            if events.is_empty() {
                return Err(io::Error::other(format!("the broker was silent for {TIME_LIMIT:?}")));
            }
            let is_over = Instant::now() >= end;
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                connection.receive(&mut counts)?;
                counts.wanted = if is_over { 0 } else { count - counts.ok - counts.in_flight };
                connection.send(&mut self.requests, &mut counts)?;
            }
        }
        Ok(counts)
    }
}

struct Connection {
    stream: TcpStream,
    /// How many more sends its window has room for.
    room: u64,
    input: Input,
    output: Vec<u8>,
    written: usize,
}

impl Connection {
    fn open(address: &str, window: u64, poll: &Poll, token: Token) -> io::Result<Self> {
        let stream = std::net::TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { stream, room: window, input: Input::new(), output: Vec::new(), written: 0 })
    }

    /// Writes until the window or the socket is full.
    fn send(&mut self, requests: &mut Requests, counts: &mut Counts) -> io::Result<()> {
        loop {
            if self.written == self.output.len() {
                self.output.clear();
                self.written = 0;
                while self.room > 0 && counts.wanted > 0 && self.output.len() < WRITE_BYTES {
                    requests.put_next(&mut self.output)?;
                    self.room -= 1;
                    counts.wanted -= 1;
                    counts.in_flight += 1;
                }
            }
            if self.output.is_empty() {
                return Ok(());
            }
            let Some(count) = unless_blocked(self.stream.write(&self.output[self.written..]))? else { return Ok(()) };
            self.written += count;
        }
    }

    /// Counts all the answers that have arrived.
    fn receive(&mut self, counts: &mut Counts) -> io::Result<()> {
        while let Some(answers) = unless_blocked(self.input.read_frames(&mut self.stream))? {
            for frame in frames(answers) {
                self.room += 1;
                counts.in_flight -= 1;
                *(if Head::parse(frame)?.code == 0 { &mut counts.ok } else { &mut counts.failed }) += 1;
            }
        }
        Ok(())
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// A send for each queue in turn, all with one body.
struct Requests {
    heads: Vec<SendHead>,
    body: Vec<u8>,
    serial: usize,
}

impl Requests {
    fn put_next(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        let (head, start) = (&self.heads[self.serial % self.heads.len()], output.len());
        output.extend(&head.bytes);
        for at in &head.slots {
            write!(&mut output[start + at..], "{:08}", self.serial % 100_000_000)?;
        }
        output.extend(&self.body);
        self.serial += 1;
        Ok(())
    }
}

/// An encoded send without its body, with room for a serial number in its unique key and in its opaque.
struct SendHead {
    bytes: Vec<u8>,
    slots: Vec<usize>,
}

impl SendHead {
    const SLOT: &str = "########";

    fn new(topic: &str, queue: u64, properties: &str, body_bytes: usize) -> Self {
        let header = format!(
            concat!(
                r#"{{"code":310,"extFields":{{"a":"load","b":"{0}","c":"TBW102","d":"4","e":"{1}","f":"0","#,
                r#""g":"1798194853000","h":"0","#,
                r#""i":"UNIQ_KEY\u00017F00000100000000000000000{2}\u0002WAIT\u0001true\u0002TAGS\u0001tag{3}","#,
                r#""j":"0","k":"false","m":"false"}},"flag":0,"language":"JAVA","opaque":1{2},"#,
                r#""serializeTypeCurrentRPC":"JSON","version":409}}"#,
            ),
            topic,
            queue,
            Self::SLOT,
            properties
        );
        let mut bytes = Vec::new();
        put_head(&mut bytes, header.as_bytes(), body_bytes);
        Self { bytes, slots: header.match_indices(Self::SLOT).map(|(at, _)| 8 + at).collect() }
    }
}
